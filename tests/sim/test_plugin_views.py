"""What eviction orders and scheduling policies are given: options, the clock, conversations and the cache."""

from dataclasses import replace

import pytest

import jsim
from jsim.allocators.registry import EVICTION_ORDERS, AllocatorSpec
from jsim.plugin import SchedulingPolicy
from jsim.policies.eviction import EvictionOrder, Lru
from jsim.sim.invariants.case import Case, Row, full
from jsim.sim.invariants.check import starts
from jsim.sim.invariants.random_cases import FAMILIES, random_case
from jsim.sim.invariants.stepper import Stepper, VaryingTime
from jsim.sim.invariants.suite import skipping_is_exact
from jsim.sim.scheduling_policies import PolicySpec
from jsim.timing.predictors import FixedTime
from jsim.traces.trace import Stream
from tests import ROOT

CACHE_AWARE = ROOT / "examples/cache_aware.py"


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(EVICTION_ORDERS, "_classes", {})
    return lambda order: EVICTION_ORDERS.register("mine", order)


def with_policy(case, policy):
    return replace(case, limits={**case.limits, "policy": policy})


def test_an_orders_options_are_keys_of_the_allocator(register):
    class Mine(Lru):
        def __init__(self, num_pages, setup, *, depth: int = 1):
            super().__init__(num_pages, setup)
            self.report = lambda: {"depth": depth}

    register(Mine)
    options = {"workload": "fixed", "num_requests": 1, "output_len": 1, "step_time": 1}
    told = jsim.run(**options, alloc="jenga:depth=3,evict=mine").summary["allocator"]
    assert told["eviction"] == {"depth": 3}
    sweep = jsim.sweep(**options, alloc="jenga:evict=mine", vary={"depth": [2, 5]}, seeds=1, jobs=1)
    assert [each["allocator"]["eviction"]["depth"] for each in sweep.summaries] == [2, 5]

    spec = AllocatorSpec.parse("jenga:evict=mine,depth=3,reclaim=true")
    assert AllocatorSpec.parse("gcd").matched(spec.given_policies).text == "gcd:evict=mine,depth=3"
    assert spec.with_setting("evict", "lru").text == "jenga:evict=lru,reclaim=true"
    with pytest.raises(jsim.InputError, match="depth"):
        AllocatorSpec.parse("jenga:depth=3")


def test_a_clash_of_names_is_refused(register):
    class Mine(Lru):
        def __init__(self, num_pages, setup, *, reclaim: bool = False): ...

    register(Mine)
    with pytest.raises(jsim.InputError, match="option reclaim, and so has jenga"):
        AllocatorSpec.parse("jenga:evict=mine")


def test_the_clock_is_the_same_with_fast_forward_and_without(register):
    times = []

    class Timed(Lru):
        def add(self, pages, keys, request):
            times.extend([self.now_s] * len(pages))
            super().add(pages, keys, request)

        def pop(self, count):
            times.extend([self.now_s] * count)
            return super().pop(count)

        def pop_one(self):
            return self.pop(1).item()

        add_few = EvictionOrder.add_few

    register(Timed)
    seen = 0
    for seed in range(12):
        if starts(case := random_case(seed, "jenga:lag=0,evict=mine", "windows")):
            Stepper(case).run()
            slow, times[:] = times.copy(), []
            case.build(VaryingTime(case.groups))[0].run()
            assert times == slow
            seen, times[:] = seen + len(set(slow)), []
    assert seen > 100


def test_a_policy_may_wait_for_a_time_or_keep_a_time_of_its_own():
    class NotBefore(SchedulingPolicy):
        def admits(self, request, running):
            return self.now_s >= request.arrival_s + 7

    class Own(SchedulingPolicy):
        def order(self, request):
            self.now_s = request.arrival_s
            return self.now_s

    case = Case([Row(0, 2, 30), Row(3, 2, 1)], (full(),), 99)
    assert with_policy(case, NotBefore).build(FixedTime(1))[0].run().ttft_s == [1, 8]
    assert with_policy(case, Own).build(FixedTime(1))[0].run().ttft_s == [1, 1]


def turns_seen(rows, **limits):
    seen = []

    class Watching(SchedulingPolicy):
        def order(self, request):
            seen.append((request.conversation, request.turn))
            return 0

    Case(rows, (full(),), 99, limits={"policy": Watching, **limits}).build(FixedTime(1))[0].run()
    return seen


def test_requests_know_their_conversation_and_turn():
    rows = [Row(0, 2, 1), Row(1, 2, 1), Row(5, 2, 1, parent=0), Row(5, 2, 1, parent=2)]
    assert turns_seen(rows[:2]) == [(None, None)] * 2
    assert turns_seen(rows) == [(0, 0), (1, 0), (0, 1), (0, 2)]
    turns = {}
    for conversation, turn in turns_seen(rows, stream=Stream(), max_concurrency=1):
        turns.setdefault(conversation, []).append(turn)
    assert list(turns.values()).count([0, 1, 2]) > 1
    assert all(each == list(range(each[0], each[-1] + 1)) for each in turns.values())


@pytest.mark.parametrize(("aging", "finishes"), [(0, [1, 3, 2]), (100, [1, 2, 3])])
def test_a_request_moves_up_once_its_prefix_is_cached_unless_another_has_waited_long(aging, finishes):
    """The last one arrives before anything of its prefix is there."""
    rows = [Row(0, 1, 2), Row(0.1, 9, 1, "a" * 8), Row(0.2, 9, 1, "b" * 8), Row(0.9, 9, 1, "a" * 8)]
    policy = PolicySpec.parse(f"{CACHE_AWARE}:tokens_per_second={aging}")
    case = Case(rows, (full(),), 99, limits={"policy": policy, "max_num_seqs": 1})
    requests = case.build(FixedTime(1))[0].run().requests
    assert [each.finish_ps // 10**12 - 2 for each in requests[1:]] == finishes


def test_reordering_is_exact_under_fast_forward():
    policy = PolicySpec.parse(f"{CACHE_AWARE}:tokens_per_second=0.1")
    for seed, family in enumerate(FAMILIES):
        if starts(case := with_policy(random_case(seed, "jenga:lag=1,checkpoint=4", family), policy)):
            skipping_is_exact(case)
