"""The offload tier's copies in time. A step takes a second, and a token's page is one byte."""

from dataclasses import replace

import pytest

from jsim.cache.offload.copies import Copy
from jsim.cache.offload.tier import TierConfig
from jsim.cache.token_table import TokenTable
from jsim.errors import InputError
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.sim.invariants.suite import INVARIANTS, nothing_lost
from jsim.sim.offloading import Offloader, Offloading
from jsim.timing.predictors import FixedTime
from jsim.units import PS_PER_S

A, B, C = "abcdefgh", "ijklmnop", "qrstuvwx"


def offloading(size_bytes=100, bytes_per_s=4, copy_s=0, **tier):
    return Offloading(
        tier=TierConfig(size_bytes=size_bytes, alignment_bytes=1, **tier),
        load_bytes_per_s=bytes_per_s,
        store_bytes_per_s=bytes_per_s,
        load_copy_ps=copy_s * PS_PER_S,
    )


def case(rows, tier=None, groups=None, pool_bytes=10, **more):
    return Case(
        rows,
        groups or (full(),),
        pool_bytes,
        "jenga:lag=0,checkpoint=4",
        offloading=tier or offloading(),
        **more,
    )


def run(case):
    return case.build(FixedTime(1))[0].run()


THERE_AND_BACK = [Row(0, 9, 1, A), Row(10, 10, 1, B), Row(20, 9, 1, A)]


def test_an_evicted_prefix_is_loaded_in_the_time_of_its_bytes():
    record = run(case(THERE_AND_BACK))
    assert (record.cached_tokens, record.loaded_tokens) == ([0, 0, 8], [0, 0, 8])
    assert (record.load_wait_s[2], record.ttft_s[2]) == (2, 3)
    traffic = record.tiers[0].traffic
    assert (traffic.loaded_bytes, traffic.load_ps, traffic.stored_bytes) == (8, 2 * PS_PER_S, 9 + 10 + 1)


def test_many_small_pages_cost_more_than_a_few_large_ones():
    def wait_s(block_size):
        tier = offloading(copy_s=1)
        return run(
            case(THERE_AND_BACK, tier, pool_bytes=12, block_size=block_size, prefix_caching=False)
        ).load_wait_s[2]

    assert (wait_s(1), wait_s(4)) == (8 + 2, 2 + 2)


def test_loads_share_the_link_and_steps_go_on_beside_them():
    rows = [Row(0, 9, 1, A), Row(5, 9, 1, B), Row(20, 9, 9, A), Row(20, 9, 9, B), Row(20, 1, 9)]
    record = run(case(rows, pool_bytes=60, prefix_caching=False))
    assert record.load_wait_s[2:] == [2, 4, 0]
    assert (record.ttft_s[2:], record.e2e_s[4]) == ([3, 5, 1], 9)


def test_a_request_that_waits_for_a_store_is_overtaken():
    rows = [Row(0, 9, 30, A), Row(1, 9, 1, A), Row(1, 2, 30)]
    record = run(case(rows, offloading(bytes_per_s=1), pool_bytes=99, prefix_caching=False))
    assert record.ttft_s[1:] == [9 + 8 + 1, 1]


def test_the_tier_has_a_ledger():
    record = run(case([Row(0, 8, 5, A)], pool_bytes=20))
    # Blocks are set aside as the step is scheduled, and filled from 1 s to 3 s.
    expected = {"storing": 8 * 3 / 5, "loading": 0, "cached": 8 * 2 / 5, "padding": 0, "free": 92}
    assert record.tiers[0].mean_bytes == pytest.approx(expected)


OVERWRITTEN = case([Row(0, 9, 1, A), Row(1, 10, 1, B), Row(30, 9, 1, A)], offloading(bytes_per_s=1))


def test_a_step_waits_for_a_store_whose_pages_it_takes():
    record = run(OVERWRITTEN)
    assert record.ttft_s[1] == 9 + 1
    assert record.tiers[0].traffic.stall_ps >= 9 * PS_PER_S
    assert run(replace(OVERWRITTEN, pool_bytes=20)).ttft_s[1] == 1
    nothing_lost(OVERWRITTEN)


def test_the_audit_sees_a_step_that_does_not_wait(monkeypatch):
    monkeypatch.setattr(Copy, "has_lost_pages", False)
    with pytest.raises(AssertionError, match="still being stored"):
        nothing_lost(OVERWRITTEN)


def test_the_audit_sees_a_request_that_runs_before_its_load_has_ended(monkeypatch):
    begin = Offloader._begin

    def begin_and_go_on(self, model, copy, ready_ps):
        begin(self, model, copy, ready_ps)
        if copy.is_load:
            model.scheduler.transfers.end_load(copy.request)

    monkeypatch.setattr(Offloader, "_begin", begin_and_go_on)
    with pytest.raises(AssertionError, match="never computed"):
        nothing_lost(case(THERE_AND_BACK))


def test_lost_hits_say_which_tier_lost_them():
    lost = run(case(THERE_AND_BACK, offloading(size_bytes=10))).lost_hits[2]
    assert (lost.evicted, lost.evicted_from_host) == (0, 8)

    reply_repeated = [Row(0, 4, 5, A, shared_output=4), Row(10, 10, 1, B), Row(20, 9, 1, A)]
    record = run(case(reply_repeated))
    assert (record.loaded_tokens[2], record.lost_hits[2].evicted, record.lost_hits[2].evicted_from_host) == (
        4,
        4,
        0,
    )
    assert run(case(reply_repeated, offloading(prompt_only=False))).loaded_tokens[2] == 8


def test_a_prefix_that_lacks_only_its_state_was_not_evicted_from_the_host():
    rows = [Row(0, 9, 1, A), Row(20, 12, 1, B), Row(40, 12, 1, C), Row(60, 8, 1, A[:7])]
    record = run(case(rows, groups=(full(), state(2)), pool_bytes=24))
    assert (record.cached_tokens[3], record.lost_hits[3].no_window_or_state) == (4, 3)
    assert record.lost_hits[3].evicted == record.lost_hits[3].evicted_from_host == 0


def test_time_that_passes_idle_during_a_load_is_put_down_to_it():
    record = run(case([*THERE_AND_BACK, Row(20, 9, 1, C)]))
    assert record.meter.limited_ps["transfer"] >= 2 * PS_PER_S


@pytest.mark.parametrize(("other", "loaded_bytes"), [(sliding(3), 8 + 2), (state(2), 8 + 2)])
def test_of_a_window_or_a_state_only_the_end_is_loaded(other, loaded_bytes):
    rows = [Row(0, 9, 1, A), Row(20, 12, 1, B), Row(40, 12, 1, C), Row(60, 9, 1, A)]
    hybrid = case(rows, groups=(full(), other), pool_bytes=24)
    record = run(hybrid)
    assert (record.loaded_tokens[3], record.tiers[0].traffic.loaded_bytes) == (8, loaded_bytes)
    for invariant in INVARIANTS:
        invariant(hybrid)


def test_what_one_request_has_loaded_the_next_finds_on_the_gpu():
    rows = [Row(0, 9, 1, A), Row(20, 12, 1, B), Row(40, 12, 1, C), Row(60, 9, 1, A), Row(60, 9, 1, A)]
    record = run(case(rows, groups=(full(), state(2)), pool_bytes=24))
    assert (record.cached_tokens[3:], record.loaded_tokens[3:]) == ([8, 8], [8, 0])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"groups": (full(), state()), "pool_bytes": 80, "prefix_caching": False},
            "needs --enable-prefix-caching",
        ),
        ({"alloc": "paged", "groups": (full(), state())}, "paged caches no prefixes"),
        ({"offloading": offloading(size_bytes=3, block_size=4)}, "cannot hold one block"),
        (
            {"alloc": "paged", "offloading": offloading(block_size="large-page")},
            "an allocator with large pages",
        ),
    ],
)
def test_a_tier_that_cannot_work_says_why(changes, cause):
    with pytest.raises(InputError, match=cause):
        run(replace(case(THERE_AND_BACK), **changes))


def test_a_load_does_not_visit_those_that_are_under_way(monkeypatch):
    visits, remaining = [], TokenTable.remaining
    monkeypatch.setattr(TokenTable, "remaining", lambda *args: visits.append(1) or remaining(*args))
    prompts = [letter * 2 for letter in A + B + C]
    stores, loads = ([Row(time_s, 3, 1, prompt) for prompt in prompts] for time_s in (0, 100))
    record = run(case(stores + loads, pool_bytes=200, prefix_caching=False))
    assert record.loaded_tokens[len(prompts) :] == [2] * len(prompts)
    assert len(visits) <= 2 * len(prompts)
