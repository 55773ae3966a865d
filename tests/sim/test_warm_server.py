"""A warm-up of so many requests, and the requests that meet latency targets."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import jsim
from jsim.cli import app

FIXED = {"workload": "fixed", "model": "llama-3.2-1b", "alloc": "paged", "kv_cache_memory_bytes": "1GiB"}
SECOND_EACH = FIXED | {"input_len": 16, "output_len": 10, "step_time": 0.1, "async_scheduling": False}


def test_a_job_is_sent_once_its_warm_up_has_ended():
    result = jsim.run(**SECOND_EACH, num_requests=11, num_warmups=3, max_num_seqs=4)
    assert result.requests["measured"].tolist() == [False] * 3 + [True] * 8
    assert result.requests["arrival_s"].tolist() == [0] * 3 + [1] * 8
    assert (result.summary["left_out"], result.summary["requests_per_s"]) == (3, 4)


def test_at_a_rate_it_is_a_warm_up_until_the_next_arrival():
    options = SECOND_EACH | {"num_requests": 40, "request_rate": 3}
    counted = jsim.run(**options, num_warmups=10).summary
    timed = jsim.run(**options, warmup=counted["warmup_s"]).summary
    assert counted["left_out"] == 10
    assert counted | {"config": None} == timed | {"config": None}


@pytest.mark.parametrize(("count", "warmups"), [(25, 1), (32, 8), (33, 11), (45, 15)])
@pytest.mark.parametrize("batch", [4, 8])
def test_a_closed_loop_has_its_lasting_rate_wherever_the_waves_are_cut(count, warmups, batch):
    load = {"num_requests": count, "num_warmups": warmups, "max_concurrency": 8}
    summary = jsim.run(**SECOND_EACH, **load, max_num_seqs=batch).summary
    assert (summary["completed"], summary["left_out"]) == (count - warmups, warmups)
    assert (summary["requests_per_s"], summary["mean_decode_batch"]) == pytest.approx((batch, batch))


def test_a_few_long_replies_do_not_make_a_closed_loop_look_fast():
    """With fixed steps, the lasting rate is the clients over the mean latency: 8 over 2 s."""
    trace = pd.DataFrame({"input_len": 16, "output_len": [5, 5, 5, 65] * 12})
    options = {"step_time": 0.1, "async_scheduling": False, "max_concurrency": 8, "num_warmups": 16}
    assert jsim.run(trace=trace, alloc="paged", **options).summary["requests_per_s"] == pytest.approx(
        4, rel=0.1
    )


def test_at_a_rate_the_drain_is_left_out_once_the_server_has_settled():
    long = SECOND_EACH | {"output_len": 100, "num_requests": 200, "num_warmups": 60}
    assert jsim.run(**long, request_rate=5).summary["requests_per_s"] == pytest.approx(5, rel=0.1)
    rushed = jsim.run(**long, request_rate=1000).summary
    assert rushed["measured_s"] == pytest.approx(rushed["makespan_s"] - rushed["warmup_s"], abs=0.1)


def test_a_warm_up_fills_the_cache_and_is_an_axis():
    options = FIXED | {
        "workload": "arxivqa:documents=1",
        "input_len": 2000,
        "num_requests": 8,
        "output_len": 2,
    }
    cold, warm = jsim.sweep(**options, vary="num-warmups=0,1", jobs=1).summaries
    assert cold["prefix_hit_rate"] < 7 / 8 < 0.95 < warm["prefix_hit_rate"]
    assert cold["requests_per_s"] < warm["requests_per_s"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_warmups": 20}, "leaves none of the 20"),
        ({"num_warmups": 12, "max_concurrency": 8}, "leaves too little"),
        ({"num_warmups": 2, "warmup": 1}, "cannot be used with --warmup"),
        ({"goodput": "500"}, "NAME:MILLISECONDS"),
        ({"goodput": "itl:5"}, "itl"),
        ({"goodput": "ttft:2s"}, "ttft, in milliseconds, must be a number"),
        ({"goodput": ["ttft:1", "ttft:2"]}, "twice"),
    ],
)
def test_what_cannot_be_measured_is_refused(options, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.run(**SECOND_EACH, num_requests=20, **options)


@pytest.mark.parametrize(
    ("goodput", "good"),
    [
        ("ttft:400", 2),
        ("TTFT: 399", 1),
        (["tpot:100"], 3),
        ({"tpot": 99}, 1),
        ("ttft:400,tpot:99", 1),
        ("e2el:700 ttft:1000", 3),
    ],
    ids=str,
)
def test_goodput_counts_those_that_meet_every_target(tmp_path, goodput, good):
    """In turn, the first tokens come at 0.1, 0.4 and 0.5 s, and the last at 0.3, 0.4 and 0.7 s."""
    (trace := tmp_path / "trace.csv").write_text("input_len,output_len\n16,3\n16,1\n999,1\n16,3\n")
    options = {"step_time": 0.1, "max_num_seqs": 1, "max_model_len": 100, "async_scheduling": False}
    summary = jsim.run(trace=trace, alloc="paged", goodput=goodput, **options).summary
    assert (summary["slo_attainment"], summary["goodput_per_s"]) == pytest.approx((good / 4, good / 0.7))


def test_goodput_is_an_axis_and_null_without_targets():
    sweep = jsim.sweep(
        **SECOND_EACH, num_requests=2, vary="goodput=default,e2el:999,e2el:1000 ttft:100", jobs=1
    )
    assert [each["slo_attainment"] for each in sweep.summaries] == [None, 0, 1]


def test_goodput_is_typed_as_for_vllm():
    line = "run --workload fixed --goodput ttft:500 tpot:50 e2el:9000 --num-requests 1 --json"
    summary = json.loads(CliRunner().invoke(app, line.split()).stdout)
    assert summary["config"]["goodput"] == "ttft:500 tpot:50 e2el:9000"


@pytest.mark.parametrize("load", [{"request_rate": 3}, {"max_concurrency": 4}], ids=str)
def test_conversations_take_it_in_place_of_their_own_warm_up(load):
    chat = SECOND_EACH | {"workload": "sharegpt", "num_requests": 30, "num_warmups": 7}
    assert jsim.run(**chat, **load).requests["measured"].tolist() == [False] * 7 + [True] * 30
