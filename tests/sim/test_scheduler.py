"""Asynchronous scheduling and the scheduling policies, in runs small enough to work out by hand."""

import pickle
from dataclasses import replace

import pytest

from jsim.sim.admission import Refusal
from jsim.sim.batch import Bottleneck
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.sim.invariants.check import starts
from jsim.sim.invariants.content_audit import ContentAudit
from jsim.sim.invariants.random_cases import FAMILIES, random_case
from jsim.sim.invariants.stepper import Stepper
from jsim.sim.invariants.suite import skipping_is_exact
from jsim.sim.scheduling_policies import PrefillFirst, Priority, SchedulingPolicy
from jsim.timing.predictors import FixedTime

ASYNC = {"max_concurrent_batches": 2}


def case(rows, pool_bytes=1000, groups=None, alloc="jenga:lag=0", **limits):
    return Case(rows, groups or (full(),), pool_bytes, alloc, limits=limits)


def run(*arguments, **limits):
    return case(*arguments, **limits).build(FixedTime(1))[0].run()


def batches(*arguments, **limits):
    stepper = Stepper(case(*arguments, **limits))
    stepper.run()
    return stepper.batches


def test_under_async_scheduling_an_arrival_waits_a_step_longer_unless_the_server_is_idle():
    rows = [Row(0, 1, 9), Row(3, 1, 1), Row(50, 1, 1)]
    assert run(rows).ttft_s == [1, 1, 1]
    assert run(rows, **ASYNC).ttft_s == [1, 2, 1]


def test_a_request_whose_last_token_is_in_flight_keeps_its_place():
    rows = [Row(0, 2, 2), Row(0, 2, 1), Row(0, 2, 1)]
    assert batches(rows, max_num_seqs=2) == [[(0, 0, 2), (1, 0, 2)], [(0, 2, 3), (2, 0, 2)]]
    assert batches(rows, max_num_seqs=2, **ASYNC) == [[(0, 0, 2), (1, 0, 2)], [(0, 2, 3)], [(2, 0, 2)]]


def test_a_victim_whose_last_token_is_in_flight_finishes_from_the_queue():
    record = run([Row(0, 4, 3), Row(0, 4, 1)], 8, **ASYNC)
    assert (record.preemptions, record.e2e_s, record.num_steps) == ([0, 1], [3, 1], 3)


@pytest.mark.parametrize(("limits", "pages"), [({}, 3 + 10 + 1), (ASYNC, 3 + 20 + 1)])
def test_a_window_needs_room_for_every_token_in_flight(limits, pages):
    def refusals(pool_bytes):
        return run([Row(0, 90, 1)], pool_bytes, (sliding(4),), max_num_batched_tokens=10, **limits).refusals

    assert (refusals(pages), refusals(pages - 1)) == ({}, {0: Refusal.POOL})


def test_a_draft_has_the_same_luck_with_two_steps_in_flight():
    drafts = {"num_speculative_tokens": 3, "acceptance_rate": 0.5}
    alone = batches([Row(0, 5, 40)], **drafts)
    assert 10 < len(alone) < 40
    assert batches([Row(0, 5, 40)], **drafts, **ASYNC) == alone


def test_the_lowest_priority_starts_first_and_preempts_nobody():
    rows = [Row(0, 1, 3, priority=9), Row(1, 1, 1, priority=5), Row(2, 1, 1, priority=-1)]
    assert run(rows, max_num_seqs=1).e2e_s == [3, 3, 3]
    assert run(rows, max_num_seqs=1, policy=Priority).e2e_s == [3, 4, 2]


def test_the_highest_priority_is_the_victim_wherever_it_stands():
    rows = [Row(0, 4, 6, priority=1), Row(1, 4, 5)]
    assert run(rows, 12).preemptions == [0, 1]
    assert run(rows, 12, policy=Priority).preemptions == [1, 0]


def test_a_victim_hits_nothing_of_the_chunk_that_it_lost():
    """Request 0 has been given tokens 8 to 12 when request 1 finds no room."""
    rows = [Row(0, 20, 1, range(20), priority=1), Row(1, 4, 3)]
    limits = {"long_prefill_token_threshold": 4, "max_num_batched_tokens": 8, "reserve_full_isl": False}
    audit = ContentAudit(case(rows, 20, policy=Priority, **limits))
    assert audit.run().preemptions == [1, 0]


def test_decodes_wait_for_prefills_under_prefill_first():
    rows = [Row(0, 2, 3), Row(1, 2, 1)]
    assert batches(rows, policy=PrefillFirst) == [[(0, 0, 2)], [(1, 0, 2)], [(0, 2, 3)], [(0, 3, 4)]]


class Picky(SchedulingPolicy):
    """Each answer depends on counts that fast-forward does not keep up to date by itself."""

    def order(self, request):
        return request.num_tokens

    def admits(self, request, running):
        return sum(each.num_tokens for each in running) % 3 > 0

    def victim(self, running):
        return min(running, key=lambda request: (request.num_computed, request.id))


def test_a_policy_can_hold_the_queue_and_the_result_says_so():
    record = run([Row(0, 3, 4), Row(0, 4, 1)], policy=Picky)
    assert record.ttft_s == [1, 2]
    assert record.meter.bottlenecks[Bottleneck.POLICY] == 1 / 4


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_fast_forward_is_exact_under_a_policy_that_reads_the_running_requests(family):
    for seed in range(15):
        drawn = random_case(seed, "jenga:lag=1,checkpoint=4", family)
        skipping_is_exact(replace(drawn, limits=drawn.limits | {"policy": Picky}))


@pytest.mark.parametrize("alloc", ["vllm", "jenga:lag=0,checkpoint=4", "slab:lag=2"])
def test_the_admission_check_changes_nothing(alloc):
    """Not in the cache, the allocator or the request, whether there is a hit, a branch point or neither."""

    class Probe(Stepper):
        seen = frozenset()

        def ran(self, span):
            for *_, request in self.scheduler.waiting:
                before = _state(self.cache), repr(request)
                hit = self.cache.lookup(request)
                end = self.cache.clip(request, hit.tokens, request.num_tokens, hit)
                self.cache.can_prefill(request, hit, 0.1)
                self.cache.can_admit(request, hit, max(end, hit.tokens + 1), 0.1)
                self.cache.must_wait(hit)
                assert (_state(self.cache), repr(request)) == before
                self.seen |= {(hit.tokens > 0, hit.junction > 0)}

    prompts = [range(24), [*range(9), *"abcdefgh"], range(24), [*range(14), *"xyz"], range(24), "other"]
    rows = [Row(n // 2, len(ids), 2, ids) for n, ids in enumerate(prompts * 2)]
    probed = case(rows, 90, (full(), state(4)), alloc, max_num_seqs=1)
    assert starts(probed)
    (probe := Probe(probed)).run()
    assert {(False, False), (False, True)} < probe.seen


def _state(cache):
    groups = [(group.index._entries, group.points._points, group.holders._counts) for group in cache.groups]
    return pickle.dumps((cache.allocator.keys, cache.allocator.usage(), cache.slot_bytes, groups))
