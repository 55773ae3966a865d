"""The invariants of docs/architecture.md, on every registered allocator and every kind of layer.

`pytest tests/test_invariants.py --hypothesis-profile thorough` draws many more cases, unseeded.
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from jsim.allocators.base import USAGE
from jsim.allocators.registry import ALLOCATORS
from tests.audit import Clock, ContentAudit, LedgerAudit, OverlapAudit, Stepper, log_pages
from tests.cases import FAMILIES, cases, random_case

VARIANTS = ["jenga:lag=0,checkpoint=4", "jenga:lag=3,reclaim=true,checkpoint=9,keep_embeddings=false"]


def on_every_allocator(test):
    test = settings(max_examples=settings().max_examples // 6)(test)

    @pytest.mark.parametrize("family", FAMILIES)
    @pytest.mark.parametrize("alloc", [*ALLOCATORS, *VARIANTS])
    def wrapper(alloc, family):
        given(cases(alloc, family))(test)()

    return wrapper


def run_fast(case):
    engine, cache = case.build(Clock(case.groups))
    log = log_pages(cache.allocator)
    return engine.run(), log


def outcome(record):
    """Everything but the ledger, in a form in which NaN equals NaN."""
    return repr(replace(record, accounts=None))


@on_every_allocator
def test_conservation(case):
    audit = LedgerAudit(case)
    accounts = audit.run().accounts
    assert audit.allocator.usage()[USAGE.index("held")] == 0
    assert audit.cache.counters() == (0, 0)
    if accounts:
        assert accounts.mean_bytes == pytest.approx(audit.mean_bytes(), abs=1e-6)
        assert sum(accounts.mean_bytes.values()) == pytest.approx(case.pool_bytes)


@on_every_allocator
def test_no_overlap(case):
    OverlapAudit(case).run()


@on_every_allocator
def test_nothing_lost(case):
    ContentAudit(case).run()


@on_every_allocator
def test_no_peeking(case):
    """Longer outputs change nothing until a request ends, and a later request nothing until it arrives."""

    def batches(rows):
        stepper = Stepper(replace(case, rows=rows))
        return stepper.batches, stepper.run().refusals

    seen, refused = batches(case.rows)
    longer, refused_longer = batches([row._replace(output_len=row.output_len + 2) for row in case.rows])
    if refused == refused_longer:  # the door alone looks at an output's length, as it does at max_tokens
        last_steps = {who: n for n, batch in enumerate(seen) for who, _, _ in batch}
        shared = min(last_steps.values(), default=-1) + 1
        assert longer[:shared] == seen[:shared]

    late = case.rows[0]._replace(arrival_s=10**6)
    assert batches([*case.rows, late])[0][: len(seen)] == seen


@on_every_allocator
def test_progress(case):
    stepper = Stepper(case)
    record = stepper.run()
    reached = {who: end for batch in stepper.batches for who, _, end in batch}
    for n, row in enumerate(case.rows):
        if n in record.refusals:
            assert math.isnan(record.e2e_s[n])
        else:
            assert 0 < record.ttft_s[n] <= record.e2e_s[n]
            padding = (
                sum(-tokens % case.block_size for tokens in row.images)
                if stepper.cache.image_alignment
                else 0
            )
            drafted = reached[n] - (padding + row.input_len + row.output_len - 1)
            assert 0 <= drafted <= case.limits["num_speculative_tokens"]


@on_every_allocator
def test_repeatability(case):
    (first, first_pages), (second, second_pages) = run_fast(case), run_fast(case)
    assert outcome(first) == outcome(second)
    assert first_pages == second_pages
    if first.accounts:
        assert first.accounts.mean_bytes == second.accounts.mean_bytes


@on_every_allocator
def test_skipping_is_exact(case):
    stepper = Stepper(case)
    slow_pages = log_pages(stepper.allocator)
    slow, (fast, fast_pages) = stepper.run(), run_fast(case)
    assert fast_pages == slow_pages
    assert outcome(fast) == outcome(slow)
    if slow.accounts:
        assert fast.accounts.mean_bytes == pytest.approx(slow.accounts.mean_bytes, abs=1e-6)
        assert fast.accounts.mean_usage == pytest.approx(slow.accounts.mean_usage, abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cases_reach_the_hard_paths(family):
    """Or the tests above would hold of nothing much."""
    steps, records = np.zeros(5), []
    for seed in range(60):
        case = random_case(seed, VARIANTS[0], family)
        engine, cache = case.build(Clock(case.groups))
        records.append(record := engine.run())
        if record.accounts:
            steps += list(cache.allocator.report(record.accounts.mean_usage)["allocation_steps"].values())
    assert steps.min() > 0
    assert sum(any(record.preemptions) for record in records) > 4
    assert sum(any(record.cached_tokens) for record in records) > 4
    assert sum(bool(record.refusals) for record in records) > 4
