"""The highest rate that meets latency targets."""

import json

import pytest
from typer.testing import CliRunner

import jsim
from jsim.cli import app

CASE = {"workload": "fixed", "model": "gemma-2-9b", "num_requests": 300, "output_len": 16, "window": 128}


def test_the_rate_meets_the_targets_and_one_a_little_higher_does_not():
    search = jsim.search(ttft_p99=0.4, tpot_p99=0.05, alloc=["paged", "jenga"], burstiness=0.5, **CASE)
    for answer in search.summaries:
        rate = answer["request_rate"]
        above = min(probe["request_rate"] for probe in answer["probes"] if probe["request_rate"] > rate)
        at, over = (
            jsim.run(request_rate=each, alloc=answer["alloc"], burstiness=0.5, **CASE).summary
            for each in (rate, above)
        )
        assert above <= 1.01 * rate
        assert at == answer["summary"]
        assert at["ttft_s"]["p99"] <= 0.4
        assert at["tpot_s"]["p99"] <= 0.05
        assert over["ttft_s"]["p99"] > 0.4 or over["tpot_s"]["p99"] > 0.05
    table = search.table
    assert table["speedup"].tolist() == (table["request_rate"] / table["request_rate"][0]).tolist()
    assert "the highest rate with p99 TTFT 400.0 ms and TPOT 50.0 ms" in str(search)


def write_trace(path, rows):
    path.write_text("arrival_s,input_len,output_len\n" + "".join(f"{t},{i},{o}\n" for t, i, o in rows))
    return path


ONE_AT_A_TIME = {"alloc": "paged", "max_num_seqs": 1, "step_time": 0.1, "max_model_len": 100}
"""It serves 10 requests a second."""


def test_a_traces_own_times_are_scaled(tmp_path):
    """At a scale of x, the last of a burst of 20 has its first token after 2 - 0.19 x seconds."""
    rows = [(60 * (n // 20) + 0.01 * (n % 20), 16, 1) for n in range(200)]
    options = ONE_AT_A_TIME | {"trace": write_trace(tmp_path / "bursts.csv", rows)}
    search = jsim.search(**options, ttft_p99=1.5)
    (answer,) = search.summaries
    assert answer["time_scale"] == pytest.approx(0.5 / 0.19, rel=0.011)
    assert answer["request_rate"] == pytest.approx(200 / 540.19 / answer["time_scale"])
    assert jsim.run(**options, time_scale=answer["time_scale"]).summary == answer["summary"]
    assert search.table["time_scale"].tolist() == [answer["time_scale"]]
    assert "time scale" in str(search)

    (poisson,) = jsim.search(**options, ttft_p99=1.5, burstiness=1).summaries
    assert "time_scale" not in poisson
    assert poisson["request_rate"] > 7


def test_azures_code_trace_meets_its_target_at_about_one_request_a_second(reference_data):
    """By a run on either side, since the search itself is tested above and would take many."""
    requests = {
        "trace": reference_data / "traces/azure/AzureLLMInferenceTrace_code.csv",
        "num_requests": 3000,
    }
    recorded = jsim.trace_stats(**requests)["requests_per_s"]
    slower, faster = (jsim.run(**requests, alloc="paged", time_scale=recorded / rate) for rate in (0.7, 1.6))
    assert slower.summary["ttft_s"]["p99"] < 2 < faster.summary["ttft_s"]["p99"]


@pytest.mark.parametrize("target", [{"ttft_p99": 1}, {"tpot_p99": 1}], ids=str)
def test_a_rejected_request_misses_every_target(tmp_path, target):
    def search(num_long):
        rows = [(n, 500 if n < num_long else 16, 2) for n in range(400)]
        return jsim.search(trace=write_trace(tmp_path / "trace.csv", rows), **ONE_AT_A_TIME, **target)

    assert search(2).summaries[0]["summary"]["rejected"] == 2, "which is within the percent that may miss"
    with pytest.raises(jsim.InputError, match=r"a rejected request misses them\. Rejected 8 of 400"):
        search(8)


@pytest.mark.parametrize("count", [100, 2000])
def test_a_loose_target_gives_what_the_server_can_keep_up_with_however_long_the_run(count):
    options = ONE_AT_A_TIME | {"workload": "fixed", "input_len": 16, "output_len": 1, "num_requests": count}
    (answer,) = jsim.search(**options, ttft_p99=1000).summaries
    assert (answer["request_rate"], answer["missed_above"]) == (pytest.approx(10, rel=0.03), ["overloaded"])


def test_conversations_are_searched_as_a_steady_stream():
    options = {"workload": "sharegpt", "input_len": 2, "output_len": 1, "num_requests": 300}
    (answer,) = jsim.search(**ONE_AT_A_TIME | options, ttft_p99=0.5).summaries
    assert 3 < answer["request_rate"] < 9
    assert answer["served_per_s"] == pytest.approx(answer["request_rate"], rel=0.1)
    assert "a longer run can give a lower one" in answer["warnings"][-1]


def test_a_search_takes_a_warm_up():
    options = ONE_AT_A_TIME | {"workload": "fixed", "input_len": 16, "output_len": 1, "num_requests": 500}
    (answer,) = jsim.search(**options, ttft_p99=0.5, warmup=10).summaries
    assert answer["summary"]["left_out"] == pytest.approx(10 * answer["request_rate"], rel=0.3)
    (late,) = jsim.search(**options, ttft_p99=0.3, warmup=80).summaries  # at 10 a second they span 50 s
    assert late["summary"]["warmup_s"] == 80
    with pytest.raises(jsim.InputError, match="all arrive within the --warmup"):
        jsim.search(**options, ttft_p99=100, warmup=80)


def test_a_search_warms_a_prefix_cache_by_itself():
    """A miss takes ten steps and a hit one, and only the first request misses."""
    options = ONE_AT_A_TIME | {"workload": "arxivqa:documents=1", "num_requests": 50, "output_len": 1}
    options |= {"input_len": 2000, "max_model_len": 8000, "max_num_batched_tokens": 200}
    (answer,) = jsim.search(**options, ttft_p99=0.5).summaries
    assert answer["num_warmups"] == answer["summary"]["left_out"] == 10
    assert (
        jsim.run(**options, request_rate=answer["request_rate"], num_warmups=10).summary == answer["summary"]
    )
    with pytest.raises(jsim.InputError, match="no rate meets the targets"):
        jsim.search(**options, ttft_p99=0.5, num_warmups=0)


def test_an_allocator_that_cannot_serve_is_a_row():
    flags = "--workload fixed --num-requests 200 --output-len 8 --ttft-p99 0.2 --jobs 1"
    flags += " --kv-cache-memory-bytes 2GiB"
    result = CliRunner().invoke(app, ["search", *flags.split(), "--alloc=reserve", "--alloc=paged", "--json"])
    reserve, paged = json.loads(result.stdout)
    assert reserve["error"].startswith("reserve needs")
    assert (paged["speedup"], paged["missed_above"]) == (None, ["ttft_s"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a target"),
        ({"ttft_p99": 1, "request_rate": 3}, "sets the load"),
        ({"ttft_p99": 1000, "num_requests": 1}, "even when all requests come at once"),
        ({"ttft_p99": 8, "num_requests": 20, "output_len": 100}, "too short to show"),
        ({"tpot_p99": 1e-4, "num_requests": 40}, "no rate meets the targets"),
    ],
)
def test_a_search_with_no_answer_says_why(options, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.search(alloc="jenga", **CASE | options)
