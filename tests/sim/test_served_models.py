"""Several models in one engine. A step takes a second, and a token's page is one byte."""

from dataclasses import replace

import pytest

from jsim.cache.offload.tier import TierConfig
from jsim.sim.invariants.case import Case, Row, full, sliding
from jsim.sim.invariants.suite import INVARIANTS, nothing_lost
from jsim.sim.offloading import Offloading
from jsim.sim.record import Watcher
from jsim.sim.scheduling_policies import SchedulingPolicy
from jsim.timing.predictors import FixedTime


class Turns(Watcher):
    def __init__(self):
        self.models, self.num_spans = [], 0

    def ran(self, span):
        self.models += [span.step.model] * span.steps
        self.num_spans += 1


def case(rows, pool_bytes=100, alloc="jenga", **limits):
    return Case(rows, (full(),), pool_bytes, alloc, limits=limits, other_models=[(full(),)])


def run(case, *watchers):
    return case.build(FixedTime(1), *watchers)[0].run()


@pytest.mark.parametrize("in_flight", [1, 2])
def test_models_take_turns_by_step(in_flight):
    run(case([Row(0, 2, 9), Row(2.5, 2, 4, model=1)], max_concurrent_batches=in_flight), turns := Turns())
    first = turns.models.index(1)
    assert turns.models[first : first + 7] == [1, 0, 1, 0, 1, 0, 1]


def test_each_model_has_its_own_gaps_and_share_of_the_time():
    record = run(case([Row(0, 2, 5), Row(0, 2, 3, model=1)]))
    assert record.e2e_s == [8, 6]
    assert [each / record.model_ps[1] for each in record.model_ps] == [5 / 3, 1]
    assert len(record.model_gaps) == 2


def test_a_model_that_is_left_alone_is_fast_forwarded():
    run(case([Row(0, 2, 2), Row(0, 2, 90, model=1)]), turns := Turns())
    assert len(turns.models) == 92
    assert turns.num_spans < 10


def test_models_share_no_prefix():
    rows = [Row(0, 5, 1, "abcde"), Row(5, 5, 1, "abcde", model=1), Row(9, 5, 1, "abcde", model=1)]
    assert run(case(rows)).cached_tokens == [0, 0, 4]


def test_small_requests_do_not_starve_another_models_large_one():
    stream = [Row(arrival_s, 4, 4) for arrival_s in range(0, 200, 2)]
    record = run(case([*stream, Row(10.5, 28, 1, model=1)], pool_bytes=30))
    assert record.ttft_s[-1] < 8


def test_in_a_fixed_split_no_model_waits_for_another_ones_memory():
    rows = [Row(0, 10, 5), Row(0.5, 10, 5), Row(1, 4, 1, model=1)]
    assert run(case(rows, pool_bytes=30, alloc="static")).ttft_s[2] <= 2


@pytest.mark.parametrize("in_flight", [1, 2])
@pytest.mark.parametrize("first", [0, 1])
def test_the_latest_request_of_all_is_preempted(first, in_flight):
    rows = [Row(0, 8, 12, model=first), Row(0.5, 9, 12, model=1 - first)]
    crowded = replace(
        case(rows, pool_bytes=24, max_concurrent_batches=in_flight), other_models=[(sliding(99),)]
    )
    record = run(crowded)
    assert record.preemptions[0] == 0 < record.preemptions[1]
    for invariant in INVARIANTS:
        invariant(crowded)


def test_a_policy_that_ages_requests_does_so_across_models():
    class Ageing(SchedulingPolicy):
        reorders = True

        def order(self, request):
            return (0, request.arrival_s) if self.now_s - request.arrival_s > 10 else (1, request.prompt_len)

    stream = [Row(arrival_s, 4, 4) for arrival_s in range(0, 200, 2)]
    assert run(case([*stream, Row(10.5, 28, 1, model=1)], pool_bytes=30, policy=Ageing)).ttft_s[-1] < 20


def test_in_a_fixed_split_a_stuck_request_is_dropped_while_another_model_is_busy():
    busy = [Row(arrival_s, 1, 6, model=1) for arrival_s in range(0, 200, 4)]
    rows = [Row(0, 8, 12), Row(1, 8, 12), Row(40, 2, 1), *busy]
    unchunked = case(rows, 48, "static", enable_chunked_prefill=False, max_num_batched_tokens=9)
    record = run(replace(unchunked, prefix_caching=False))
    assert list(record.refusals) == [1]
    assert record.ttft_s[2] <= 2


def test_a_prefill_that_finishes_owes_no_victim():
    rows = [Row(0, 27, 1), Row(2.5, 7, 1, model=1), Row(100, 2, 1, model=1)]
    record = run(
        replace(case(rows, 33, max_num_batched_tokens=4, max_concurrent_batches=2), prefill_replicas=1)
    )
    assert not record.refusals
    assert record.preemptions[2] == 0


def test_a_finished_request_is_stored_before_another_model_takes_its_pages():
    """With two steps in flight, a reply's last block is offered only once it has finished."""
    tier = TierConfig(size_bytes=100, alignment_bytes=1, prompt_only=False)
    crowded = case([Row(0, 4, 2), Row(0, 8, 1, model=1)], 9, "max", max_concurrent_batches=2)
    nothing_lost(replace(crowded, offloading=Offloading(tier=tier, load_bytes_per_s=1, store_bytes_per_s=1)))
