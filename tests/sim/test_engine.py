"""Runs small enough to work out by hand."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsim.sim.admission import Refusal
from jsim.sim.invariants.case import Case, Row, full, sliding
from jsim.sim.ledger import STATES
from jsim.sim.span import Span
from jsim.sim.timeline import MAX_ROWS, Timeline
from jsim.timing.predictors import FixedTime


def run(rows, groups=None, pool_bytes=1000, step_s=1, **settings):
    return Case(rows, groups or (full(),), pool_bytes, **settings).build(FixedTime(step_s))[0].run()


def test_an_arrival_on_a_step_boundary_is_in_that_step():
    record = run([Row(0, 1, 9), Row(0.3, 1, 1), Row(0.300000001, 1, 1)], step_s=0.1)
    assert record.ttft_s == pytest.approx([0.1, 0.1, 0.199999999], abs=1e-12)


def test_rows_need_not_be_in_order_of_time():
    record = run([Row(7, 1, 1), Row(5, 1, 3)], limits={"max_num_seqs": 1})
    assert (record.e2e_s, record.makespan_s) == ([2, 3], 4)


@pytest.mark.parametrize(
    ("row", "limits", "refusal"),
    [
        (Row(0, 10, 11), {"max_model_len": 20}, Refusal.TOO_LONG),
        (Row(0, 50, 51), {}, Refusal.POOL),
        (Row(0, 9, 1), {"max_num_batched_tokens": 8, "enable_chunked_prefill": False}, Refusal.BUDGET),
    ],
)
def test_a_request_that_can_never_fit_is_rejected_and_one_token_less_is_served(row, limits, refusal):
    record = run([row, row._replace(input_len=row.input_len - 1)], pool_bytes=100, limits=limits)
    assert record.refusals == {0: refusal}
    assert math.isnan(record.e2e_s[0])
    assert record.e2e_s[1] == row.output_len


def test_a_preempted_request_that_outgrew_the_unchunked_budget_is_rejected():
    limits = {"max_num_batched_tokens": 8, "enable_chunked_prefill": False}
    record = run([Row(0, 4, 20), Row(0, 4, 20)], pool_bytes=30, limits=limits, prefix_caching=False)
    assert record.refusals == {1: Refusal.STUCK}
    assert (record.e2e_s[0], record.num_cache_resets) == (20, 0)


def test_a_long_output_needs_room_for_its_window_and_not_for_a_chunk():
    record = run([Row(0, 5, 500)], (sliding(10),), pool_bytes=12, alloc="jenga:lag=0")
    assert record.e2e_s == [500]


def test_a_repeated_prompt_hits_its_oldest_surviving_duplicate():
    """Each repeat computes the last page again. A longer prompt then finds one, though the first is gone."""
    rows = [*(Row(n, 4, 1, "ab") for n in range(30)), Row(40, 5, 1, "abc")]
    record = run(rows, pool_bytes=12, block_size=2, trace_block_size=2)
    assert record.cached_tokens == [0, *[2] * 29, 4]


def test_mean_decode_batch_leaves_out_steps_without_decodes():
    record = run([Row(0, 30, 4), Row(0, 1, 2)], limits={"max_num_batched_tokens": 10})
    assert record.meter.mean_decode_batch == pytest.approx((1 + 2 + 1) / 3)


def test_the_ledger_of_one_request():
    """Pages of 4 tokens, a window of 2; two steps, which end at 6 and 7 tokens."""
    record = run([Row(0, 6, 2)], (full(), sliding(2)), pool_bytes=35, block_size=4)
    assert record.accounts.mean_bytes == pytest.approx(
        {
            "needed": (6 + 6 + 7 + 2) / 2,
            "dead": (0 + 5) / 2,
            "padding": 0,
            "partial": (4 + 2) / 2,
            "reserved": 8,
            "stranded": 3,
            "cached": 0,
            "free": 8,
        }
    )


def test_a_shared_page_is_needed_once():
    record = run([Row(0, 5, 1, "abcdx"), Row(0, 5, 1, "abcdy")])
    assert (record.cached_tokens, record.accounts.mean_bytes["needed"]) == ([0, 4], 6)


def test_idle_time_is_in_the_timeline_and_not_in_the_averages():
    accounts = run([Row(0, 10, 1), Row(99, 10, 1)], prefix_caching=False).accounts
    timeline = accounts.timeline
    assert accounts.mean_bytes["needed"] == 10
    assert timeline["duration_s"].sum() == pytest.approx(100)
    assert timeline["busy"] @ timeline["duration_s"] == pytest.approx(2)
    assert timeline["needed_bytes"] @ timeline["duration_s"] == pytest.approx(20)
    assert sum(timeline[f"{state}_bytes"] for state in STATES) == pytest.approx(1000)


def test_a_long_timeline_is_bounded_and_keeps_its_integral():
    timeline = Timeline(1)
    for level in range(50):
        timeline.extend(np.full(10, 7.3), np.full((10, 1), 7.3 * level))
    durations, means = np.diff(timeline.edges()), timeline.means(timeline.edges())
    assert MAX_ROWS / 2 <= len(durations) <= MAX_ROWS
    assert durations @ means[:, 0] == pytest.approx(73 * sum(range(50)))
    assert (means[0, 0], means[-1, 0]) == pytest.approx((0, 49))


@given(st.integers(0, 10**12), st.integers(1, 10**10), st.integers(0, 10**9))
def test_steps_until_counts_the_steps_that_begin_before_a_time(gap_ps, first_ps, slowdown_ps):
    starts = 7 + np.cumsum([0, *(first_ps + n * slowdown_ps for n in range(49))])
    (span := Span(0, None, None, 7, 7, first_ps, slowdown_ps=slowdown_ps)).resize(50)
    for time_ps in (7 + gap_ps, *starts[:5].tolist()):
        assert span.steps_until(time_ps) == np.count_nonzero(starts < time_ps)
