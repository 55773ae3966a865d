"""That work is saved. The invariant suite holds that no result changes by it."""

from collections import Counter
from dataclasses import replace

import pytest

from jsim.cache.token_table import TokenTable
from jsim.sim.invariants.case import Case, Row, full, sliding
from jsim.sim.invariants.stepper import Stepper, VaryingTime
from jsim.sim.invariants.suite import skipping_is_exact
from jsim.sim.record import Watcher
from jsim.sim.routers.round_robin import RoundRobin

TWO_STEPS_IN_FLIGHT = {"max_concurrent_batches": 2}


def counting(monkeypatch, owner, *names):
    calls = Counter()

    def counted(name, method):
        def call(*arguments):
            calls[name] += 1
            return method(*arguments)

        return call

    for name in names:
        monkeypatch.setattr(owner, name, counted(name, getattr(owner, name)))
    return calls


class Chunks(Watcher):
    def __init__(self):
        self.listed = []

    def ran(self, span):
        self.listed += [(start, end) for _, start, end in span.step.chunks]


@pytest.mark.parametrize("limits", [{}, TWO_STEPS_IN_FLIGHT], ids=str)
@pytest.mark.parametrize("alloc", ["paged", "vllm", "jenga", "gcd", "ideal"])
def test_a_long_decode_takes_its_pages_in_a_few_calls(alloc, limits, monkeypatch):
    """The last request first takes the empty pages, and then evicts those of the others."""
    rows = [Row(0, 3, 150), Row(0, 4, 140), Row(5000, 2, 380)]
    case = Case(rows, (full(), full()), 800, alloc, block_size=2, limits=limits)
    cluster, cache = case.build(VaryingTime(case.groups))
    calls = counting(monkeypatch, cache.allocator, "take", "take_one_each", "take_in_bulk")
    cluster.run()
    assert calls["take_in_bulk"]
    assert calls.total() < 20
    skipping_is_exact(case)


@pytest.mark.parametrize("alloc", ["jenga:lag=3", "vllm:retention=all", "gcd:lag=0"])
def test_a_sliding_window_frees_single_pages_without_arrays(alloc, monkeypatch):
    case = Case([Row(0, 30, 200, "ab" * 15)], (full(2), sliding(9, 3)), 900, alloc, block_size=2)
    cluster, cache = case.build(VaryingTime(case.groups))
    calls = counting(monkeypatch, cache.allocator, "give_back", "give_back_one_each")
    cluster.run()
    assert calls["give_back"] <= 2
    assert calls["give_back_one_each"] >= 95
    skipping_is_exact(case)


@pytest.mark.parametrize("limits", [{}, TWO_STEPS_IN_FLIGHT], ids=str)
def test_a_reply_is_published_when_another_request_could_hit_it(limits, monkeypatch):
    reply = Row(0, 4, 100, range(104), shared_output=100)
    case = Case([reply, Row(97.5, 104, 1, range(104))], (full(),), 400, limits=limits)
    hit = Stepper(case).run().cached_tokens[1]
    assert 80 < hit < 103  # the reply is still under way
    calls = counting(monkeypatch, TokenTable, "publish")
    assert case.build(VaryingTime(case.groups))[0].run().cached_tokens[1] == hit
    assert calls["publish"] < 20


class LooksAndGoesOn(RoundRobin):
    def start(self):
        self.index = self.replicas.precise_index()

    def route(self, request):
        self.index.hits(request)
        return super().route(request)


def test_an_engine_that_is_looked_into_while_it_sleeps_goes_on_publishing():
    reply = Row(0, 4, 100, range(104), shared_output=100)
    rows = [reply, Row(20.5, 104, 1, range(104)), Row(70.5, 104, 1, range(104))]
    case = Case(rows, (full(),), 900, block_size=4, replicas=2, router=LooksAndGoesOn)
    fast, slow = case.build(VaryingTime(case.groups))[0].run(), Stepper(case).run()
    assert fast.cached_tokens == slow.cached_tokens
    assert fast.cached_tokens[2] > 60
    assert fast.accounts.mean_bytes == pytest.approx(slow.accounts.mean_bytes)


def test_an_allocator_sees_the_counts_of_a_request_whose_window_frees_a_page():
    case = Case([Row(0, 5, 60)], (sliding(4),), 200, "static:lag=0", limits=TWO_STEPS_IN_FLIGHT)
    cluster, cache = case.build(VaryingTime(case.groups))
    seen, give_back = [], cache.allocator.give_back
    cache.allocator.give_back = lambda request, pages: (
        seen.append(request.num_tokens - request.num_computed),
        give_back(request, pages),
    )
    cluster.run()
    assert len(seen) > 50
    assert set(seen) == {1}


@pytest.mark.parametrize("drafts", [0, 3])
def test_no_decode_is_listed(drafts):
    limits = TWO_STEPS_IN_FLIGHT | {"num_speculative_tokens": drafts}
    case = Case([Row(0, 5, 40), Row(3, 7, 40)], (full(), sliding(4)), 900, "jenga", limits=limits)
    case.build(VaryingTime(case.groups), chunks := Chunks())[0].run()
    assert chunks.listed == [(0, 5), (0, 7)]


def test_a_request_that_ends_in_the_step_after_its_prefill_holds_that_window_meanwhile():
    case = Case([Row(0, 20, 2), Row(0, 3, 9)], (full(), sliding(4)), 200, "jenga:lag=0")
    skipping_is_exact(replace(case, limits=TWO_STEPS_IN_FLIGHT))
