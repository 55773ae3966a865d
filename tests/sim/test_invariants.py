"""The invariants of docs/internals.md, on every allocator and every kind of layer.

`pytest tests/sim/test_invariants.py --hypothesis-profile thorough` draws many more cases, unseeded.
"""

from itertools import islice, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jsim.allocators.registry import ALLOCATORS
from jsim.sim.invariants.case import Case, Row, full
from jsim.sim.invariants.check import starts
from jsim.sim.invariants.random_cases import FAMILIES, random_case, unit_for
from jsim.sim.invariants.stepper import VaryingTime
from jsim.sim.invariants.suite import INVARIANTS, repeatability, skipping_is_exact
from jsim.sim.routers.registry import RouterSpec
from tests.sim.variations import with_random_fleet, with_random_models, with_random_rules, with_random_tier

# The defaults' lag and checkpoints are longer than any request here.
VARIANTS = [
    "jenga:lag=0,checkpoint=4",
    "jenga:lag=3,reclaim=true,checkpoint=9,retention=18,keep_embeddings=false",
    "jenga:lag=2,evict=marconi,checkpoint=marconi",
    "jenga:lag=0,evict=marconi,checkpoint=4,alpha=1",
    "paged:evict=marconi",
    "gcd:lag=0,checkpoint=vllm,retention=0",
    "max:lag=1,fill=true,checkpoint=6",
    "vattention:unmap=true,alias=true,lag=2,checkpoint=4,keep_embeddings=true",
    "vattention:unmap=true,lag=0,eager=9,sliced=true,overlap=false",
    "vattention:unmap=true,alias=true,lag=0,eager=5,checkpoint=0",
    "vattention:defer=false,page=64KB",
    "marconi:lag=1,alpha=0.5",
    "vllm:retention=all,lag=3",
    "vllm:retention=8,checkpoint=8,evict=marconi",
    "static:lag=0,checkpoint=4,split=sglang",
    "reserve:length=known",
    "reserve:length=pow2,buddy=true",
    "slab:lag=3,evict=queue",
    "slab:lag=0,evict=marconi",
    "slab:lag=2,retention=all,checkpoint=4",
    "jenga:lag=3,retention=likely,checkpoint=4,evict=queue",
    "vllm:lag=3,retention=likely,guard=true,evict=queue",
    "ideal:checkpoint=3",
]


# `skipping_is_exact` also requires two runs of a case to agree, so beside it `repeatability` adds little.
@pytest.mark.parametrize(
    ("alloc", "invariant"),
    [
        *product(ALLOCATORS.built_in, INVARIANTS),
        *(
            pytest.param(alloc, invariant, marks=pytest.mark.slow)
            for alloc, invariant in product(VARIANTS, INVARIANTS)
            if invariant is not repeatability
        ),
    ],
)
def test_invariant(alloc, invariant):
    unit_bytes = unit_for(alloc)

    seldom = alloc in VARIANTS and invariant is not skipping_is_exact

    # Drawn from one seed, because Hypothesis's own small examples seldom fill a pool.
    @settings(max_examples=settings().max_examples // (50 if seldom else 30))
    @given(st.integers(0, 2**32))
    def holds(seed):
        for family in FAMILIES:
            if starts(case := random_case(f"{seed} {alloc} {invariant.__name__}", alloc, family, unit_bytes)):
                invariant(case)

    holds()


def check_in_turn(case, turn):
    """Fast-forward, and the invariant whose turn it is."""
    skipping_is_exact(case)
    if (invariant := INVARIANTS[turn % len(INVARIANTS)]) not in (repeatability, skipping_is_exact):
        invariant(case)


@pytest.mark.parametrize(
    ("vary", "alloc"),
    [
        *product([with_random_rules], ["jenga", "vllm", "slab", "paged", "vattention:unmap=true,alias=true"]),
        *product([with_random_fleet], [*ALLOCATORS.built_in, "jenga:lag=0,checkpoint=4,hit_margin=6"]),
    ],
)
def test_the_invariants_hold_under_drawn_policies_and_on_drawn_fleets(vary, alloc):
    unit_bytes = unit_for(alloc)

    @settings(max_examples=settings().max_examples // 50)
    @given(st.integers(0, 2**32))
    def holds(seed):
        for number, family in enumerate(FAMILIES):
            name = f"{seed} {alloc} {family}"
            if starts(case := vary(random_case(name, alloc, family, unit_bytes), name)):
                check_in_turn(case, seed + number)

    holds()


SHARING = ["jenga:lag=0,checkpoint=4", "slab", "max", "static", "vattention:unmap=true,alias=true"]


@pytest.mark.parametrize(
    ("variations", "alloc"),
    [
        *product([[with_random_tier]], ["vllm", "paged", "gcd", "marconi", "ideal", *SHARING]),
        *product([[with_random_models]], SHARING),
        ([with_random_rules, with_random_tier], "jenga"),
        ([with_random_models, with_random_tier, with_random_fleet], SHARING[0]),
    ],
)
def test_the_invariants_hold_with_a_tier_and_with_several_models(variations, alloc):
    unit_bytes = unit_for(alloc)

    @settings(max_examples=settings().max_examples // 50)
    @given(st.integers(0, 2**32))
    def holds(seed):
        for number, family in enumerate(FAMILIES):
            case = random_case(name := f"{seed} {alloc} {family}", alloc, family, unit_bytes)
            for vary in variations:
                case = vary(case, f"{name} {vary.__name__}")
            if starts(case):
                check_in_turn(case, seed + number)

    holds()


def test_a_look_at_a_replica_in_a_decode_run_leaves_its_ledger_alone():
    rows, router = [Row(0, 4, 60), Row(20.5, 4, 1)], RouterSpec.parse("prefix")
    limits = {"max_concurrent_batches": 2}
    skipping_is_exact(Case(rows, (full(),), 900, block_size=4, limits=limits, replicas=2, router=router))


def records(alloc, families, count):
    for family in families:
        for seed in range(count):
            if starts(case := random_case(seed, alloc, family, unit_for(alloc))):
                engine, cache = case.build(VaryingTime(case.groups))
                yield engine.run(), cache.allocator


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_cases_reach_the_hard_paths(family):
    """Or the tests above would hold of nothing much."""
    runs = list(records(VARIANTS[0], [family], 50))
    reports = [jenga.report(record.accounts.mean_usage) for record, jenga in runs if record.accounts]
    assert np.sum([list(report["allocation_steps"].values()) for report in reports], axis=0).min() > 0
    assert sum(any(record.preemptions) for record, _ in runs) > 4
    assert sum(any(record.cached_tokens) for record, _ in runs) > 4
    assert sum(bool(record.refusals) for record, _ in runs) > 4


@pytest.mark.parametrize("alloc", ALLOCATORS.built_in)
def test_every_allocator_serves_many_of_the_cases(alloc):
    served = (record for record, _ in records(alloc, FAMILIES, 5) if record.accounts is not None)
    assert len(list(islice(served, 10))) == 10
