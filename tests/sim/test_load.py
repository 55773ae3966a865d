"""A rate is sent, a warm-up is left out, and a server that cannot keep up is called overloaded."""

import numpy as np
import pytest

import jsim
from jsim.allocators.paged import Paged
from jsim.cache.manager import KVCacheManager
from jsim.config.commands import Options
from jsim.experiments.scenario import prepare
from jsim.sim.cluster import Cluster
from jsim.sim.replica_set import Replicas
from jsim.timing.predictors import FixedTime

pytestmark = pytest.mark.slow

CHAT = {"workload": "sharegpt", "model": "llama-3.2-1b", "alloc": "paged", "output_len": 8}
ONE_AT_A_TIME = {"workload": "fixed", "input_len": 16, "output_len": 1, "max_num_seqs": 1, "step_time": 0.1}
"""It serves 10 requests a second."""


def rate_of(requests):
    return (len(requests) - 1) / np.ptp(requests["arrival_s"])


def write_trace(path, rows):
    path.write_text("arrival_s,input_len,output_len\n" + "".join(f"{t},{i},{o}\n" for t, i, o in rows))
    return path


@pytest.mark.parametrize("burstiness", [0.001, 0.1, 1])
def test_single_turns_have_the_rate_exactly(burstiness):
    requests = jsim.run(**ONE_AT_A_TIME, num_requests=30, request_rate=3, burstiness=burstiness).requests
    assert rate_of(requests) == pytest.approx(3)


@pytest.mark.parametrize(
    "options",
    [
        {"request_rate": 0.1},
        {"request_rate": 4},
        {"request_rate": 4, "workload": "sharegpt:think_time=0"},
        {"request_rate": 2, "workload": "sharegpt:think_time=40"},
        {"request_rate": 4, "step_time": 1.5},
        {"request_rate": 4, "workload": "sharegpt+fixed"},
    ],
    ids=str,
)
def test_conversations_have_the_rate_however_long_a_turn_takes(options):
    result = jsim.run(**CHAT | options, num_requests=400)
    assert len(result.requests) == result.summary["completed"] == 400
    assert rate_of(result.requests) == pytest.approx(options["request_rate"], rel=0.1)
    assert result.summary["requests_per_s"] == pytest.approx(options["request_rate"], rel=0.1)
    assert not result.summary["overloaded"]


@pytest.mark.parametrize("load", [{"request_rate": 8}, {"max_concurrency": 80}, {}], ids=str)
def test_conversations_are_of_every_age_and_cached_when_measuring_begins(load):
    options = CHAT | {"num_requests": 1200, "output_len": 100, "input_len": 5}
    whole = jsim.trace_stats(**{key: each for key, each in options.items() if key != "alloc"})
    first = jsim.run(**options, **load).requests[:200]
    assert first["input_len"].mean() == pytest.approx(whole["input_len"]["mean"], rel=0.3)
    assert first["cached_tokens"].sum() > 0.9 * whole["ideal_hit_rate"] * first["input_len"].sum()


def test_conversations_from_one_sample_share_only_what_the_samples_do(tmp_path):
    lines = ['{"jsim_trace": 1}']
    for number, user in enumerate(("alice", "bob")):
        prefix = f'"prefix": [["system", 32], ["{user}", 64]]'
        lines.append(f'{{"input_len": 90, "output_len": 6, {prefix}}}')
        lines.append(f'{{"after": {2 * number}, "input_len": 100, "output_len": 6, {prefix}}}')
    (trace := tmp_path / "trace.jsonl").write_text("\n".join(lines))
    requests = jsim.run(trace=trace, request_rate=1, warmup=100, block_size=1).requests[10:]
    assert set(zip(requests["input_len"], requests["cached_tokens"], strict=True)) >= {(90, 32), (100, 95)}
    assert set(requests["cached_tokens"]) == {32, 95}


def test_a_closed_loop_of_conversations_keeps_its_clients_busy():
    """By Little's law, as a turn takes 8 steps and all but a last one are followed by a pause of 1 s."""
    options = CHAT | {"workload": "sharegpt:think_time=1", "input_len": 10, "num_requests": 1500}
    summary = jsim.run(**options, step_time=0.1, async_scheduling=False, max_concurrency=20).summary
    assert summary["requests_per_s"] == pytest.approx(20 / (0.85 + 7.2 / 8.2), rel=0.05)


def test_many_conversations_get_128_clients_and_a_few_begin_at_once():
    few, many = (jsim.run(**CHAT, num_requests=count) for count in (100, 1200))
    assert (few.summary["source"]["clients"], few.summary["warmup_s"]) == (None, 0)
    assert "all conversations begin at once" in str(few)
    assert "128 clients, measured after a warm-up" in str(many)


def test_too_few_clients_for_a_rate_are_pointed_out():
    summary = jsim.run(**ONE_AT_A_TIME, num_requests=200, request_rate=50, max_concurrency=2).summary
    assert summary["warnings"] == [
        "only 10.1 requests/s were sent, not 50, as all 2 clients were busy. Raise --max-concurrency, or "
        "leave it out."
    ]


@pytest.mark.parametrize("load", [{"request_rate": 3, "burstiness": 0.5}, {}], ids=str)
def test_a_saved_chat_repeats_its_run(load, tmp_path):
    drawn = {"workload": "sharegpt", "output_len": 8, "num_requests": 1100, "seed": 3, **load}
    jsim.write_trace(**drawn, model="llama-3.2-1b", out=tmp_path / "chat.jsonl")
    made = jsim.run(**CHAT | drawn)
    assert jsim.run(trace=tmp_path / "chat.jsonl", model="llama-3.2-1b", alloc="paged").requests.equals(
        made.requests
    )


def test_a_warm_up_is_served_and_left_out(tmp_path):
    rows = [(0, 5000, 4), (0, 5000, 4), (0, 999_999, 1), (100, 64, 2), (102, 64, 4)]
    trace = write_trace(tmp_path / "trace.csv", rows)
    result = jsim.run(trace=trace, step_time=1, warmup=50, out=tmp_path / "out")
    alone = jsim.run(trace=write_trace(tmp_path / "late.csv", rows[3:]), step_time=1, alloc="jenga").summary
    summary = result.summary
    assert result.requests["measured"].tolist() == [False, False, False, True, True]
    assert result.requests["status"].tolist().count("completed") == 4
    assert (summary["completed"], summary["rejected"], summary["left_out"]) == (2, 0, 3)
    assert (summary["measured_s"], summary["makespan_s"], summary["requests_per_s"]) == (6, 106, 2 / 6)
    for name in ("ttft_s", "e2e_s", "mean_decode_batch", "peak_running", "limited_by", "waste"):
        assert summary[name] == pytest.approx(alone[name])
    assert summary["memory"]["needed"] == pytest.approx(alone["memory"]["needed"])
    assert jsim.load(tmp_path / "out").requests["measured"].equals(result.requests["measured"])


@pytest.mark.parametrize(("rate", "count", "most"), [(25, 500, 25), (25, 3000, 25), (50, 3000, 30)])
def test_what_a_warm_up_left_under_way_does_not_raise_the_throughput(rate, count, most):
    """All at once, the server completes just under 30 a second. A part of a run has its rate only nearly."""
    served = jsim.run(workload="fixed", request_rate=rate, num_requests=count, warmup=15).summary[
        "requests_per_s"
    ]
    assert (0.9 if count > 1000 else 0.5) * most < served <= 1.01 * most


@pytest.mark.parametrize("step_time", [0.005, 0.045])
def test_a_stream_has_the_samples_prompts_on_a_fast_server_and_on_a_slow_one(step_time):
    options = {"enable_prefix_caching": False, "block_size": 1024, "kv_cache_memory_bytes": "900GiB"}
    requests = jsim.run(**CHAT | options | {"output_len": None}, step_time=step_time, request_rate=4).requests
    sample = jsim.trace_stats(workload="sharegpt")["input_len"]["mean"]
    assert requests["input_len"].mean() == pytest.approx(sample, rel=0.1)


def test_a_warm_up_sets_the_moment_for_conversations_too():
    result = jsim.run(**CHAT, num_requests=100, request_rate=2, warmup=300)
    measured = result.requests["arrival_s"] >= 300
    assert (measured.sum(), result.summary["left_out"]) == (100, pytest.approx(600, rel=0.1))
    assert measured.equals(result.requests["measured"])


def test_a_warm_up_that_leaves_nothing_is_refused():
    with pytest.raises(jsim.InputError, match="--warmup 5 leaves nothing to measure"):
        jsim.run(**ONE_AT_A_TIME, num_requests=10, warmup=5)


def test_conversations_that_are_all_rejected_end():
    with pytest.raises(jsim.InputError, match="no request can be served"):
        jsim.run(**CHAT, num_requests=50, max_concurrency=2, warmup=10, kv_cache_memory_bytes=1 << 19)


class EveryStep:
    """No `Predictor`, so nothing is skipped."""

    execute = FixedTime(0.02).execute


@pytest.mark.parametrize("load", [{"request_rate": 3}, {"max_concurrency": 9, "warmup": 20}], ids=str)
def test_skipping_steps_changes_nothing_that_is_measured(load):

    scenario = prepare(Options(workload="sharegpt", output_len=30, num_requests=80, **load))
    fast, slow = (
        Cluster(
            scenario.source.trace,
            scenario.load,
            Replicas([[KVCacheManager(Paged(scenario.server.setup))]], [scenario.scheduler], executor),
        ).run()
        for executor in (FixedTime(0.02), EveryStep())
    )
    assert (fast.rows, fast.arrival_s, fast.e2e_s, fast.meter) == (
        slow.rows,
        slow.arrival_s,
        slow.e2e_s,
        slow.meter,
    )
    assert fast.accounts.mean_bytes == pytest.approx(slow.accounts.mean_bytes)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("rate", "is_overloaded"), [(1, False), (9, False), (11.5, True), (1000, True)])
def test_a_server_is_overloaded_above_its_rate(rate, is_overloaded, seed):
    result = jsim.run(**ONE_AT_A_TIME, num_requests=2000, request_rate=rate, seed=seed)
    assert result.summary["overloaded"] is is_overloaded
    assert ("overloaded" in str(result).partition("\n")[0]) is is_overloaded


def test_conversations_overload_a_server_too():
    server = {"step_time": 0.1, "max_num_seqs": 8, "async_scheduling": False}
    summary = jsim.run(**CHAT, **server, num_requests=300, request_rate=20).summary
    assert (summary["overloaded"], summary["requests_per_s"]) == (True, pytest.approx(10, rel=0.1))


def test_a_burst_a_batch_and_a_closed_loop_are_no_overload(tmp_path):
    bursts = write_trace(tmp_path / "bursts.csv", [(100 * (n // 300), 16, 1) for n in range(900)])
    assert not jsim.run(trace=bursts, max_num_seqs=1, step_time=0.1).summary["overloaded"]
    assert jsim.run(trace=bursts, max_num_seqs=1, step_time=0.1, time_scale=0.1).summary["overloaded"]
    for load in ({}, {"max_concurrency": 200}):
        assert not jsim.run(**ONE_AT_A_TIME, num_requests=500, **load).summary["overloaded"]


def test_neither_a_straggler_nor_a_limit_that_is_not_reached_hides_an_overload(tmp_path):
    trace = write_trace(tmp_path / "late.csv", [*((n / 50, 16, 1) for n in range(500)), (900, 16, 1)])
    for limit in (None, 450):
        assert jsim.run(trace=trace, max_num_seqs=1, step_time=0.1, max_concurrency=limit).summary[
            "overloaded"
        ]


def test_a_comparison_and_a_sweep_open_with_their_overload():
    options = ONE_AT_A_TIME | {"num_requests": 300, "alloc": "paged"}
    assert str(jsim.compare(**options, request_rate=30)).startswith("The server is overloaded under")
    first, *rest = str(jsim.sweep(**options, vary={"request_rate": [1, 30]}, jobs=1)).splitlines()
    assert first.endswith("the server is overloaded in 1")
    assert [line.split()[2] == "overloaded" for line in rest if " paged " in line[:30]][:2] == [False, True]


@pytest.mark.parametrize(("workload", "longer"), [("fixed", 10_000), ("mmmupro", 5000), ("mmlupro", 20_000)])
def test_a_longer_run_than_the_default_gives_the_same_throughput(workload, longer):
    usual, long = (jsim.run(workload=workload, num_requests=n).summary for n in (None, longer))
    assert usual["requests_per_s"] == pytest.approx(long["requests_per_s"], rel=0.03)


def test_a_run_whose_stranded_memory_keeps_growing_says_so():
    options = {
        "workload": "sharegpt",
        "request_rate": 1,
        "num_requests": 500,
        "kv_cache_memory_bytes": "12GiB",
    }
    for alloc, is_unsettled in (("jenga", True), ("jenga:reclaim=true", False)):
        warnings = jsim.run(**options, max_model_len=16384, alloc=alloc).summary["warnings"]
        assert any("has not settled" in each for each in warnings) is is_unsettled


def test_the_default_chats_are_like_many_more_whatever_the_seed():
    def mean_prompt(**options):
        return jsim.trace_stats(workload="sharegpt", **options)["input_len"]["mean"]

    many = mean_prompt(num_requests=40_000)
    assert [mean_prompt(seed=seed) for seed in range(5)] == pytest.approx([many] * 5, rel=0.1)
