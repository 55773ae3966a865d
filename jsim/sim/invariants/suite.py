"""The invariants by name. Each takes a case, and raises if it does not hold."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jsim.allocators.base import USAGE, Allocator
from jsim.sim.cluster import Cluster
from jsim.sim.invariants.case import Case, Row
from jsim.sim.invariants.copy_audit import CopyAudit
from jsim.sim.invariants.overlap_audit import OverlapAudit
from jsim.sim.invariants.stepper import Stepper, VaryingTime, require
from jsim.sim.invariants.tier_audit import TierAudit
from jsim.sim.ledger import Accounts
from jsim.sim.record import Record

_LATE_S = 10**6
_CALLS = {
    "take": ("take", "take_one_each", "take_in_bulk"),
    "give back": ("give_back", "give_back_one_each"),
    "pin": ("pin",),
}


def conservation(case: Case) -> None:
    audit = TierAudit(case)
    for replica, accounts in enumerate(_accounts(audit.run())):
        audit.turn_to(replica)
        audit.recount_tier(replica)
        require(audit.allocator.usage()[USAGE.index("held")] == 0, "pages are held after the last request")
        require(
            not any(model.cache.slot_bytes or model.cache.rereads.size_bytes for model in audit.models),
            "the cache counts pages after the last request",
        )
        if accounts.busy_s:
            recount = audit.mean_bytes()
            same = _close(accounts.mean_bytes.values(), map(recount.__getitem__, accounts.mean_bytes), case)
            require(same, f"the ledger has {accounts.mean_bytes}, and a recount {recount}")


def no_overlap(case: Case) -> None:
    OverlapAudit(case).run()


def nothing_lost(case: Case) -> None:
    CopyAudit(case).run()


def no_peeking(case: Case) -> None:
    """Longer outputs change nothing until a request ends, and a later request nothing until it arrives."""

    def run(rows: list[Row]) -> tuple[Stepper, Record]:
        stepper = Stepper(replace(case, rows=rows))
        return stepper, stepper.run()

    plain, record = run(case.rows)
    longer, longer_record = run([row._replace(output_len=row.output_len + 2) for row in case.rows])
    # The admission check looks at an output's length, as it does at max_tokens.
    if record.refusals == longer_record.refusals and not plain.allocator.oracle:
        last_steps = {who: n for n, batch in enumerate(plain.batches) for who, _, _ in batch}
        shared = min(last_steps.values(), default=-1) + 1
        require(longer.batches[:shared] == plain.batches[:shared], "a step depends on an output's length")
    if any(order.oracle for order in plain.allocator.orders):  # it is told of later arrivals
        return
    later, _ = run([*case.rows, case.rows[0]._replace(arrival_s=_LATE_S)])
    require(later.batches[: len(plain.batches)] == plain.batches, "a step depends on a later arrival")


def progress(case: Case) -> None:
    stepper = Stepper(case)
    record, alignment = stepper.run(), stepper.cache.image_alignment or 1
    require(case.offloading or not record.num_deadlocks, "a cache from a prefill replica was given up")
    reached = {who: end for batch in stepper.batches for who, _, end in batch}
    for n, row in enumerate(case.rows):
        if n in record.refusals:
            require(math.isnan(record.e2e_s[n]), f"request {n} was rejected, and completed")
            continue
        require(0 < record.ttft_s[n] <= record.e2e_s[n], f"request {n} neither completed nor was rejected")
        last = sum(-tokens % alignment for tokens in row.images) + row.input_len + row.output_len - 1
        drafted = stepper.allocator.setup.num_speculative_tokens
        require(last <= reached[n] <= last + drafted, f"request {n} ended at {reached[n]}, not {last}")


def repeatability(case: Case) -> None:
    (first, first_pages), (second, second_pages) = _run_fast(case), _run_fast(case)
    require(first_pages == second_pages, "two runs of one case use different pages")
    require(_outcome(first) == _outcome(second) and _means(first) == _means(second), "two runs differ")


def skipping_is_exact(case: Case) -> None:
    stepper = Stepper(case)
    slow_pages = _log_pages(stepper.cluster)
    slow, (fast, fast_pages) = stepper.run(), _run_fast(case)
    require(fast_pages == slow_pages, "the fast path uses other pages than running step by step")
    require(_outcome(fast) == _outcome(slow), "the fast path has other hits or times")
    require(_close(_means(fast), _means(slow), case), "the fast path has another ledger")


INVARIANTS: Sequence[Callable[[Case], None]] = (
    conservation,
    no_overlap,
    nothing_lost,
    no_peeking,
    progress,
    repeatability,
    skipping_is_exact,
)


def _run_fast(case: Case) -> tuple[Record, list[list[object]]]:
    cluster, _ = case.build(VaryingTime(case.groups, *case.other_models))
    log = _log_pages(cluster)
    return cluster.run(), log


def _outcome(record: Record) -> str:
    """Everything but the ledger, with each request's fields."""
    return repr(record)


def _accounts(record: Record) -> list[Accounts]:
    """In the order of the cluster's engines."""
    return record.replica_accounts + (record.prefill.accounts if record.prefill else [])


def _means(record: Record) -> list[float]:
    busy = [each for each in _accounts(record) if each.busy_s]
    return [mean for each in busy for mean in (*each.mean_bytes.values(), *each.mean_usage)]


def _close(these: Iterable[float], those: Iterable[float], case: Case) -> bool:
    return all(abs(this - that) < 1e-6 * case.unit_bytes for this, that in zip(these, those, strict=True))


def _log_pages(cluster: Cluster) -> list[list[object]]:
    return [_log_pages_of(engine.allocator) for engine in cluster.engines]


def _log_pages_of(allocator: Allocator) -> list[object]:
    """Returns a list that gains an entry for each page that the allocator hands out, pins or gets back."""
    log: list[object] = []

    def logged(name: str, event: str) -> Callable[..., Any]:
        method = getattr(allocator, name)

        def call(*arguments: Any) -> Any:
            earlier = len(log)
            result = method(*arguments)
            if (pages := result if event == "take" else arguments[-1]) is not None:
                pages = np.hstack(list(pages.values()) if isinstance(pages, dict) else pages)
                log[earlier:] = [(event, page) for page in pages.tolist()]  # one call may make another
            return result

        return call

    for event, names in _CALLS.items():
        for name in names:
            setattr(allocator, name, logged(name, event))
    return log
