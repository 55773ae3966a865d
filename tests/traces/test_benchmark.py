import json
import math

import numpy as np
import pytest

import jsim
from jsim.errors import InputError
from jsim.traces.benchmark import read_benchmarks
from tests.benchmark_files import detailed, saved, summary_only


def read(folder, *runs, wanted=()):
    return read_benchmarks(saved(folder, *runs), wanted)[0][-1]


def test_a_detailed_file_gives_each_request_its_time_and_latencies(tmp_path):
    run = read(tmp_path, detailed())
    assert run.arrivals.due_s.tolist() == [0, 0.5, 1.25, 1.5]
    assert run.latencies["e2e_s"] == pytest.approx([0.12, 0.23, 0.04, 0.1])
    assert run.latencies["tpot_s"] == pytest.approx([0.01, 0.01, math.nan, 0.01], nan_ok=True)
    assert (run.failed, list(run.assumptions())) == (0, [])


def test_time_per_token_goes_by_tokens_and_not_by_chunks(tmp_path):
    run = read(tmp_path, detailed(itls=[[0.05, 0.05], [0.005] * 40, [], [0.05]]))
    assert run.latencies["tpot_s"][[0, 1, 3]] == pytest.approx(0.01)


def test_a_first_gap_that_is_the_ttft_again_is_not_counted_twice(tmp_path):
    run = detailed()
    run["itls"] = [[ttft - 1e-6, *gaps] for ttft, gaps in zip(run["ttfts"], run["itls"], strict=True)]
    assert read(tmp_path, run).latencies["e2e_s"] == pytest.approx([0.12, 0.23, 0.04, 0.1])


def test_replies_that_were_not_streamed_have_only_a_whole_latency(tmp_path):
    latencies = read(tmp_path, detailed(itls=[[]] * 4)).latencies
    assert {name: each.tolist() for name, each in latencies.items()} == {"e2e_s": [0.02, 0.03, 0.04, 0.05]}


@pytest.mark.parametrize(
    "failure",
    [
        {"errors": ["Bad Request", "", "", ""]},
        {"output_lens": [0, 21, 1, 6]},  # with a TTFT, gaps and no error
        {"output_lens": [1, 21, 1, 6], "ttfts": [0.0, 0.03, 0.04, 0.05]},
        {"output_lens": [0, 21, 1, 6], "start_times": [0.0, 900.5, 901.25, 901.5]},
    ],
)
def test_a_failed_request_is_left_out_and_counted(tmp_path, failure):
    run = read(tmp_path, detailed(**failure))
    assert (run.input_len.tolist(), run.failed) == ([200, 300, 400], 1)
    assert run.arrivals.due_s.tolist() == [0, 0.75, 1]
    assert "1 of 4 requests failed" in next(run.assumptions())


@pytest.mark.parametrize(
    "run", [detailed(output_lens=[0] * 4), summary_only(completed=0, total_output_tokens=0, mean_ttft_ms=0.0)]
)
def test_a_run_in_which_all_failed_is_refused(tmp_path, run):
    with pytest.raises(InputError, match="all 4 requests failed"):
        read(tmp_path, run)


@pytest.mark.parametrize(
    ("load", "due_s", "is_assumed"),
    [
        ({"request_rate": "inf"}, [0, 0, 0, 0], False),
        ({"queue_times": [0, 0, 0, 0.05]}, [0, 0.01, 0.02, 0.03], False),
        ({"queue_times": [0, 0.00998, 0.01996, 0.07994], "request_rate": "inf"}, [0, 0, 0, 0], False),
        ({"burstiness": math.inf}, [0.5, 1, 1.5, 2], True),
    ],
)
def test_the_wait_for_a_client_is_no_part_of_the_load(tmp_path, load, due_s, is_assumed):
    run = read(tmp_path, detailed(max_concurrency=3, start_times=[5, 5.01, 5.02, 5.08], **load))
    assert run.arrivals.due_s == pytest.approx(due_s)
    assert (run.clients, bool(run.arrivals.assumed)) == (3, is_assumed)


def test_a_cap_that_was_never_reached_leaves_the_times_as_recorded(tmp_path):
    assert read(tmp_path, detailed(max_concurrency=2)).arrivals.due_s.tolist() == [0, 0.5, 1.25, 1.5]


@pytest.mark.parametrize("rate", ["inf", 2.0])
def test_a_failed_request_may_have_held_the_last_client(tmp_path, rate):
    run = read(tmp_path, detailed(max_concurrency=2, request_rate=rate, errors=["timed out", "", "", ""]))
    assert "recorded" not in run.load


def test_missing_times_are_drawn_as_vllm_draws_them(tmp_path):
    gaps = np.random.RandomState(0).gamma(0.5, 1, 4).cumsum()
    run = read(tmp_path, detailed(start_times=..., burstiness=0.5))
    assert run.arrivals.due_s == pytest.approx(gaps / gaps[-1] * 2)
    assert "assumed to arrive at random with burstiness 0.5, at 2 requests/s" in next(run.assumptions())


@pytest.mark.parametrize(
    ("load", "last_s"),
    [
        ({"request_rate": math.inf}, 0),
        ({"request_rate": "trace", "duration": 8}, 8),
        (
            {"ramp_up_strategy": "linear", "ramp_up_start_rps": 1, "ramp_up_end_rps": 4},
            1 + 1 / 2 + 1 / 3 + 1 / 4,
        ),
        ({"ramp_up_strategy": "exponential", "ramp_up_start_rps": 1, "ramp_up_end_rps": 8}, 1.875),
    ],
)
def test_other_loads(tmp_path, load, last_s):
    run = read(tmp_path, detailed(start_times=..., burstiness=math.inf, **load))
    assert run.arrivals.due_s[-1] == pytest.approx(last_s)


@pytest.mark.parametrize(
    ("more", "spread"), [({}, 0), ({"dataset_name": "random", "random_range_ratio": 0.5}, 600)]
)
def test_a_summary_keeps_its_totals(tmp_path, more, spread):
    totals = {
        "num_prompts": 102,
        "completed": 100,
        "total_input_tokens": 100_000,
        "total_output_tokens": 1234,
    }
    run = read(tmp_path, summary_only(latencies=[1.0] * 102, **totals, **more))
    assert (run.input_len.sum(), run.output_len.sum(), run.failed) == (100_000, 1234, 2)
    assert np.ptp(run.input_len) == pytest.approx(spread, rel=0.15)
    assert not run.is_detailed
    assert run.saved.statistics_s()["ttft_s"] == {"mean": 0.035, "p50": 0.034, "p90": None, "p99": 0.05}


@pytest.mark.parametrize(
    "told",
    [
        {"num_prompts": 200},
        {"num_prompts": ...},  # as SGLang leaves it out
        {"num_prompts": ..., "request_rate": "inf"},  # as when a data set has its own times
    ],
)
def test_the_requests_of_a_summary_take_as_long_to_come_as_they_did(tmp_path, told):
    run = read(tmp_path, summary_only(completed=100, total_output_tokens=1000, duration=100.0, **told))
    assert run.arrivals.due_s.max() == pytest.approx(100, rel=0.02)
    assert run.arrivals.assumed


def test_metadata_does_not_hide_the_benchmarks_own_fields(tmp_path):
    run = read(
        tmp_path, detailed(request_rate="inf", max_concurrency=2) | {"max-concurrency": "8", "gpu": "x"}
    )
    assert run.clients == 2


def test_a_run_says_if_its_model_is_not_the_benchmarks(tmp_path):
    path = saved(tmp_path, detailed(model_id="Qwen/Qwen3-32B"))
    assert "measured on Qwen/Qwen3-32B" in " ".join(jsim.run(trace=path).summary["warnings"])
    assert not jsim.run(trace=path, model="qwen3-32b", tensor_parallel_size=2).summary["warnings"]


def test_of_appended_runs_the_last_is_taken_unless_told(tmp_path):
    runs = [detailed(input_lens=[n] * 4) for n in (10, 20, 30)]
    runs.insert(1, detailed(output_lens=[0] * 4))
    path = saved(tmp_path, *runs)
    assert jsim.trace_stats(trace=path)["input_tokens"] == 120
    assert jsim.trace_stats(trace=path, trace_run=1, num_requests=3)["input_tokens"] == 30
    chosen, passed_over = read_benchmarks(path, ["all"])
    assert ([each.run for each in chosen], len(passed_over)) == ([1, 3, 4], 1)
    with pytest.raises(InputError, match=r"has no run 5\. They count from 1, and it has 4"):
        jsim.trace_stats(trace=path, trace_run=5)


def test_nine_summaries_are_not_nine_requests(tmp_path):
    stats = jsim.trace_stats(trace=saved(tmp_path, *[summary_only()] * 9))
    assert (stats["requests"], stats["input_tokens"], stats["source"]["stand_in"]) == (4, 1000, True)


@pytest.mark.parametrize(
    "text", [json.dumps(detailed(), indent=2), "\ufeff" + json.dumps([summary_only(), detailed()])]
)
def test_a_file_that_was_saved_again_reads_the_same(tmp_path, text):
    (path := tmp_path / "again.txt").write_text(text, encoding="utf-8", newline="\r\n")
    assert read_benchmarks(path, ())[0][0].arrivals.due_s.tolist() == [0, 0.5, 1.25, 1.5]


def test_a_closed_loop_stays_one_as_a_trace_until_a_rate_is_given(tmp_path):
    path = saved(tmp_path, detailed(request_rate="inf", max_concurrency=1, start_times=...))
    jsim.write_trace(trace=path, out=tmp_path / "own.jsonl")
    for trace in (path, tmp_path / "own.jsonl"):
        assert jsim.run(trace=trace).summary["peak_running"] == 1
    assert jsim.run(trace=path, request_rate=1e6).summary["peak_running"] > 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"ttfts": [0.1]}, "ttfts has 1 entries and input_lens has 4"),
        ({"input_lens": [1, 2, -3, 4]}, "entry 3 of input_lens must be a whole number"),
        ({"ttfts": [0.1, math.nan, 0.1, 0.1]}, "entry 2 of ttfts must be a time in seconds"),
        ({"request_rate": "fast"}, "request_rate must be a number above 0"),
        ({"server_info": {"tp_size": "two"}}, "server_info: tp_size must be"),
        ({"output_lens": ..., "total_output_tokens": ...}, "it has no total_output_tokens"),
    ],
)
def test_a_damaged_run_is_refused_with_its_cause(tmp_path, fault, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, detailed(**fault))


def test_a_table_of_runs_is_not_taken_for_requests(tmp_path):
    (path := tmp_path / "runs.csv").write_text(
        "request_rate,duration,completed,total_input_tokens,total_output_tokens\n1,60,60,6000,600\n"
    )
    with pytest.raises(InputError, match="a row for each run of a benchmark"):
        jsim.trace_stats(trace=path, trace_columns="input=total_input_tokens,output=total_output_tokens")
