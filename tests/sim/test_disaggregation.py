"""Prefill and decode on separate replicas, in runs small enough to work out by hand.

A step takes 1 s, a token has 1 byte in a layer, and a link carries 10 bytes a second.
"""

import json

import pytest

import jsim
from jsim.sim.admission import Refusal
from jsim.sim.batch import Bottleneck
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.timing.predictors import FixedTime
from jsim.units import PS_PER_S


def run(rows, groups=None, pool_bytes=1000, alloc="paged", **settings):
    settings = {"prefill_replicas": 1, "link_bytes_per_s": 10} | settings
    return Case(rows, groups or (full(),), pool_bytes, alloc, **settings).build(FixedTime(1))[0].run()


def sent_bytes(record):
    return [each.size_bytes for each in record.prefill.requests]


def test_the_first_token_follows_the_prefill_the_transfer_and_one_more_step():
    record = run([Row(0, 30, 5)])
    assert (record.ttft_s, record.e2e_s, sent_bytes(record)) == ([1 + 3 + 1], [9], [30])
    assert (record.gaps.count, record.gaps.mean_s) == (4, 1)
    assert record.replica_meters[0].limited_ps[Bottleneck.TRANSFER] == 3 * PS_PER_S


def test_a_busy_decode_replica_goes_on_and_takes_the_request_in_at_its_steps():
    record = run([Row(0, 10, 20), Row(3.5, 15, 1)])
    # Prefilled at 4.5, given pages at 5, loaded at 6.5, and in the step from 7.
    assert (record.ttft_s, record.e2e_s) == ([3, 8 - 3.5], [22, 4.5])


def test_a_loaded_request_keeps_its_cache_when_the_only_running_one_preempts_itself():
    record = run([Row(0, 4, 7), Row(0, 6, 2)], pool_bytes=12, alloc="jenga", link_bytes_per_s=2)
    assert (record.preemptions, record.num_deadlocks) == ([1, 0], 0)


def test_transfers_queue_on_a_link_and_not_across_links():
    rows = [Row(0, 20, 1), Row(0, 20, 1)]
    assert run(rows).ttft_s == run(rows, replicas=2).ttft_s == run(rows, prefill_replicas=2).ttft_s == [4, 6]
    assert run(rows, replicas=2, prefill_replicas=2).ttft_s == [4, 4]


@pytest.mark.parametrize(
    ("groups", "alloc", "size_bytes"),
    [
        ((full(), sliding(8)), "jenga", 42 + 10),  # the window's 8 tokens lie in the pages from token 32 on
        ((full(), sliding(8)), "paged", 42 + 42),  # which keeps every token
        ((full(), state(64)), "jenga:checkpoint=8", 42 + 64),
        ((full(), state(4)), "vllm", 42 + 4),
    ],
)
def test_a_layer_sends_only_what_it_keeps(groups, alloc, size_bytes):
    assert sent_bytes(run([Row(0, 42, 3)], groups, 4096, alloc, block_size=4)) == [size_bytes]


def test_a_state_is_sent_as_it_was_before_the_last_token():
    assert run([Row(0, 9, 1)], (full(), state())).prefill.requests[0].request.prompt_len == 8


def test_a_hit_saves_the_prefill_on_one_side_and_the_transfer_on_the_other():
    rows = [Row(0, 20, 1, "A" * 20), Row(50, 30, 1, "A" * 30)]
    assert (record := run(rows)).cached_tokens == [0, 20]
    assert sent_bytes(record) == [20, 10]
    assert (record := run(rows, replicas=2)).cached_tokens == [0, 20]
    assert sent_bytes(record) == [20, 30]
    assert (record := run(rows, prefill_replicas=2)).cached_tokens == [0, 0]
    assert (sent_bytes(record), record.lost_hits[1].other_replica) == ([20, 10], 20)


def test_pages_that_are_being_loaded_cannot_be_hit():
    assert sent_bytes(run([Row(0, 40, 1, "A" * 40), Row(1, 40, 1, "A" * 40)])) == [40, 40]


def test_a_full_decode_replica_holds_the_prefill_replica_up():
    """Each pool has room for one request. The second is prefilled once the first has been sent, at 5, and
    stays there until the first has ended, at 25. The third can start once it has been sent too, at 29."""
    record = run([Row(0, 40, 20)] * 3, pool_bytes=70)
    prefilled = [each.request.finish_ps / PS_PER_S for each in record.prefill.requests]
    assert (prefilled, record.ttft_s) == ([1, 6, 30], [6, 30, 54])
    assert record.prefill.meters[0].limited_ps[Bottleneck.MEMORY] == 29 * PS_PER_S
    timeline = record.prefill.accounts[0].timeline
    assert timeline["needed_bytes"] @ timeline["duration_s"] == pytest.approx(40 * 53)
    assert not record.num_cache_resets


def test_a_request_that_is_preempted_while_it_decodes_is_computed_again_there():
    record = run([Row(0, 10, 30)] * 2, pool_bytes=50, prefix_caching=False)
    assert (record.preemptions, sent_bytes(record)) == ([0, 1], [10, 10])
    assert record.replica_meters[0].recomputed_tokens > 10


def test_a_request_that_is_refused_reaches_neither_side():
    record = run([Row(0, 10, 100), Row(0, 10, 1)], pool_bytes=50)
    assert (record.refusals, sent_bytes(record)) == ({0: Refusal.POOL}, [0, 10])


@pytest.mark.parametrize(("tp", "prefill_tp", "slower_side"), [(1, 1, 1), (4, 4, 4), (4, 2, 2), (2, 4, 2)])
def test_a_transfer_takes_its_bytes_over_the_links_of_the_side_with_fewer_gpus(tp, prefill_tp, slower_side):
    server = {"tensor_parallel_size": tp, "kv_cache_memory_bytes": "1GiB", "max_model_len": 4096}
    fleet = {"prefill_replicas": 1, "prefill_tp": prefill_tp, "link_bandwidth": 0.5}
    request = {"workload": "fixed", "num_requests": 1, "input_len": 4000, "output_len": 2}
    summary = jsim.run(step_time=1, **server, **fleet, **request).summary
    assert summary["ttft_s"]["mean"] == pytest.approx(2 + 4000 * 128 * 1024 / 0.5e9 / slower_side)
    assert summary["fleet"]["gpus"] == tp + prefill_tp


def test_a_chrome_trace_shows_the_transfer(tmp_path):
    options = {"workload": "fixed", "num_requests": 1, "input_len": 100, "output_len": 3, "step_time": 1}
    jsim.run(prefill_replicas=1, chrome_trace=tmp_path / "trace.json", **options)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    phases = [each["name"] for each in events if each["ph"] == "X" and each["pid"] == 1]
    assert phases == ["prefill", "transfer", "prefill", "decode"]


def test_an_oracle_of_later_requests_is_refused():
    with pytest.raises(jsim.InputError, match="--prefill-replicas"):
        jsim.run(workload="fixed", num_requests=2, prefill_replicas=1, alloc="jenga:evict=belady")


def test_an_error_of_the_prefill_replicas_names_their_own_option():
    with pytest.raises(jsim.InputError, match=r"on the prefill replicas, .* --prefill-tp 2"):
        jsim.run(model="llama-3.1-70b", tensor_parallel_size=4, prefill_replicas=1, prefill_tp=1)
