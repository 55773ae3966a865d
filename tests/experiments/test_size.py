"""The fewest replicas that meet latency targets."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import jsim
from jsim.cli import app
from jsim.experiments.size import counts
from jsim.plugin import Router

SERVER = {"alloc": "paged", "step_time": 0.1, "max_model_len": 1000, "kv_cache_memory_bytes": "1GiB"}
SERVER |= {"model": "llama-3.1-8b", "async_scheduling": False}
ONE_AT_A_TIME = SERVER | {"max_num_seqs": 1}
"""It serves 10 requests of one token a second."""


def trace_of(times, input_len=16, output_len=1):
    return pd.DataFrame({"arrival_s": times, "input_len": input_len, "output_len": output_len})


def bursts(size, number=4):
    """With n replicas, the last of each has its token after ceil(size / n) steps."""
    return trace_of([60.0 * (n // size) for n in range(size * number)])


def size(**options):
    return jsim.size(**options, jobs=1).summaries


@pytest.fixture
def simulated(monkeypatch):
    """The count of each run, and whether it came to its end."""
    runs, simulate = [], counts.simulate

    def recording(scenario, *args, **kwargs):
        runs.append([scenario.fleet.decode.count, False])
        result = simulate(scenario, *args, **kwargs)
        runs[-1][1] = True
        return result

    monkeypatch.setattr(counts, "simulate", recording)
    return runs


@pytest.mark.parametrize(("burst", "ttft_p99", "fewest"), [(4, 0.45, 1), (12, 0.45, 3), (22, 0.25, 11)])
def test_run_repeats_the_count_and_the_one_below(burst, ttft_p99, fewest):
    options = ONE_AT_A_TIME | {"trace": bursts(burst), "router": "least-loaded"}
    (entry,) = size(**options, ttft_p99=ttft_p99)
    assert (entry["replicas"], entry["gpus"], entry["reason"]) == (fewest, fewest, None)
    assert entry["summary"] == jsim.run(**options, replicas=fewest).summary
    if fewest == 1:
        assert entry["one_short"] is None
    else:
        assert entry["one_short"]["summary"] == jsim.run(**options, replicas=fewest - 1).summary
        assert entry["one_short"]["missed"] == ["ttft_s"]


def test_runs_that_fail_are_cut_short_but_the_one_that_is_shown(simulated):
    size(**ONE_AT_A_TIME, trace=bursts(12), ttft_p99=0.45)
    assert simulated == [[1, False], [2, False], [3, True], [2, True]]


@pytest.mark.parametrize("warmup", [{"num_warmups": 12}, {"warmup": 1}])
def test_late_requests_in_the_warm_up_end_no_run(warmup):
    trace = trace_of([0.0] * 12 + [10.0 * n for n in range(1, 9)])
    assert size(**ONE_AT_A_TIME, **warmup, trace=trace, ttft_p99=0.15)[0]["replicas"] == 1


def test_a_generated_workload_is_the_one_that_run_makes():
    options = ONE_AT_A_TIME | {"workload": "arxivqa:questions=1", "input_len": 16, "output_len": 1}
    options |= {"request_rate": 12}
    (entry,) = size(**options, ttft_p99=0.5)
    assert entry["replicas"] == 2
    assert entry["summary"] == jsim.run(**options, replicas=2).summary


def test_a_launch_line_is_read_as_run_reads_it():
    options = {"serve": "vllm serve x --max-num-seqs 1 --max-model-len 1000", "model": "llama-3.1-8b"}
    options |= {"trace": bursts(6), "step_time": 0.1, "kv_cache_memory_bytes": "1GiB"}
    (entry,) = size(**options, ttft_p99=0.65)
    assert entry["alloc"] == "vllm"
    assert entry["summary"] == jsim.run(**options, replicas=entry["replicas"]).summary


@pytest.mark.parametrize(("rate", "is_overloaded"), [(11, False), (18, True)])
def test_a_count_that_meets_the_targets_only_because_the_trace_ends_is_marked(rate, is_overloaded):
    """Each replica serves 10 a second."""
    sizing = jsim.size(**ONE_AT_A_TIME, trace=trace_of([n / rate for n in range(40)]), ttft_p99=5, jobs=1)
    (entry,) = sizing.summaries
    assert (entry["replicas"], entry["sustained"]["replicas"]) == (1, 2)
    assert entry["summary"]["overloaded"] is is_overloaded
    assert "For traffic that goes on, it takes 2 replicas." in " ".join(str(sizing).split())


def test_a_closed_loop_is_sized_for_its_clients():
    options = ONE_AT_A_TIME | {"trace": trace_of([0] * 24), "max_concurrency": 6, "router": "least-loaded"}
    assert size(**options, ttft_p99=0.25)[0]["replicas"] == 3


def test_sessions_are_sized_as_clients_are():
    turns = trace_of([0, 0.1, 0, 0.1]).assign(session_id=["a", "a", "b", "b"])
    options = ONE_AT_A_TIME | {"trace": turns, "sessions": 4, "time_scale": 0, "router": "least-loaded"}
    (entry,) = size(**options, ttft_p99=0.25)
    assert entry["replicas"] == 2
    assert entry["summary"] == jsim.run(**options, replicas=2).summary


CHUNKED = SERVER | {"max_num_batched_tokens": 64, "max_num_seqs": 8}
"""A prompt of 640 tokens takes a second."""


def test_long_prompts_that_are_late_alone_end_the_search_at_once(simulated):
    (entry,) = size(**CHUNKED, trace=trace_of(range(50), [16] * 48 + [640] * 2), ttft_p99=0.5)
    assert (entry["replicas"], entry["gpus"], entry["summary"]) == (None, None, None)
    assert "a prompt of 640 tokens takes 1.00 s" in entry["reason"]
    assert [count for count, _ in simulated] == [1]


def test_one_long_prompt_beyond_the_percentile_does_not():
    trace = trace_of([10.0 * (n // 2) for n in range(120)], [64] * 119 + [640])
    assert size(**CHUNKED, trace=trace, ttft_p99=0.15)[0]["replicas"] == 2


def shared_prompts(path, times):
    """Each has 624 tokens in common with the others, and 16 of its own."""
    rows = (
        {"timestamp": 1000 * time, "input_length": 640, "output_length": 1, "hash_ids": [*range(39), 99 + n]}
        for n, time in enumerate(times)
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    return {"trace": path, "trace_block_size": 16}


def test_nor_do_long_prompts_that_would_be_hits(tmp_path):
    trace = shared_prompts(tmp_path / "t.jsonl", [10 * (n // 2) for n in range(12)])
    options = CHUNKED | trace | {"max_num_seqs": 1, "num_warmups": 2}
    assert size(**options, ttft_p99=0.15)[0]["replicas"] == 2


def test_a_lone_decode_step_may_be_over_the_target():
    (entry,) = size(**SERVER, trace=trace_of([0, 10], output_len=3), tpot_p99=0.05)
    assert "takes 100.0 ms a token" in entry["reason"]


def test_a_rejection_fails_every_count(simulated):
    (entry,) = size(**SERVER, trace=trace_of(range(3), [16, 2000, 16]), ttft_p99=9)
    assert "Rejected 1 of 3 requests: longer than 1,000 tokens" in entry["reason"]
    assert simulated == [[1, True]]


def test_a_router_that_sends_all_to_one_replica_is_named(simulated):
    class First(Router):
        def route(self, request):
            return 0

    (entry,) = size(**ONE_AT_A_TIME, trace=bursts(20, 2), router=First, ttft_p99=0.5)
    assert "The router sends 100% of the requests to one replica" in entry["reason"]
    assert max(simulated)[0] == 16


def test_the_search_ends_once_replicas_outnumber_the_requests(tmp_path):
    """In turn, more replicas only have more cold caches."""
    trace = shared_prompts(tmp_path / "t.jsonl", [0] + [10 * (1 + n // 2) for n in range(20)])
    (entry,) = size(**CHUNKED | trace | {"max_num_seqs": 1, "num_warmups": 1}, ttft_p99=0.15)
    assert "With 16 replicas, p99 TTFT is 1.00 s" in entry["reason"]
    assert "while another had their prefix" in entry["reason"]


def test_the_search_ends_once_the_router_loses_the_hits_that_the_target_needs(tmp_path):
    """Each replica computes the prefix once. A burst keeps the replicas from outnumbering the requests."""
    trace = shared_prompts(tmp_path / "t.jsonl", [0] + [10 * n for n in range(1, 20)] + [500] * 20)
    (entry,) = size(**CHUNKED | trace | {"num_warmups": 1}, ttft_p99=0.15)
    assert "at least 1.00 s even if none waited. More replicas only lower the hits" in entry["reason"]


def test_a_plug_in_that_fails_costs_only_its_own_candidate():
    class Faulty(Router):
        def route(self, request):
            raise KeyError(7)

    good, bad = size(
        **ONE_AT_A_TIME, trace=bursts(2), vary={"router": [Faulty, "round-robin"]}, ttft_p99=0.15
    )
    assert good["replicas"] == 2
    assert "KeyError: 7 (test_size.py" in bad["reason"]


def test_prefill_replicas_count_among_the_gpus_and_may_fall_short():
    options = ONE_AT_A_TIME | {"trace": bursts(6, 2), "vary": "prefill-replicas=1,6"}
    enough, few = size(**options, ttft_p99=0.45)
    assert (enough["prefill_replicas"], enough["gpus"]) == (6, 6 + enough["replicas"])
    assert (few["prefill_replicas"], few["replicas"]) == (1, None)
    assert few["reason"].startswith("The prefill side falls short")


def test_candidates_are_ordered_by_cost_and_one_that_cannot_run_is_last():
    options = ONE_AT_A_TIME | {"trace": bursts(4), "model": "qwen3-32b", "kv_cache_memory_bytes": None}
    prices = {"l4": 0.5, "h100": 3, "H200": 2}
    sizing = jsim.size(
        **options, ttft_p99=0.25, vary={"gpu": ["l4", "h100", "h200"]}, gpu_price=prices, jobs=1
    )
    rows = [(each["gpu"], each["replicas"], each["usd_per_hour"]) for each in sizing.summaries]
    assert rows == [("h200", 2, 4), ("h100", 2, 6), ("l4", None, None)]
    assert "for its weights" in sizing.summaries[-1]["reason"]
    assert sizing.table["gpu"].tolist() == ["h200", "h100", "l4"]
    assert "the cheapest first" in " ".join(str(sizing).split())
    assert (
        sizing.summaries[0]["summary"]
        == jsim.run(**options, gpu="h200", gpu_price=prices, replicas=2).summary
    )


@pytest.mark.parametrize("gpu_price", [None, 2.5])
def test_different_gpus_without_a_price_each_are_not_ranked_by_cost(gpu_price):
    options = ONE_AT_A_TIME | {"trace": bursts(1), "gpu_price": gpu_price, "jobs": 1}
    sizing = jsim.size(**options, ttft_p99=1, vary=["tp=2,1", "gpu=h100,h200"])
    assert [(each["gpus"], each["usd_per_hour"]) for each in sizing.summaries] == [
        (n, None) for n in (1, 1, 2, 2)
    ]
    assert "this is no order of cost" in " ".join(str(sizing).split())


def test_allocators_their_settings_and_seeds_are_candidates():
    options = ONE_AT_A_TIME | {"trace": bursts(1), "alloc": None}
    entries = size(**options, ttft_p99=1, vary=["alloc=paged,jenga", "jenga:lag=0", "seed=1,2"])
    assert {(each["alloc"], each["summary"]["config"]["seed"]) for each in entries} == {
        (alloc, seed) for alloc in ("paged", "jenga:lag=0") for seed in (1, 2)
    }


def test_costs_are_of_all_gpus_over_the_measured_time():
    """Two replicas of two GPUs take 0.4 s over 8 output tokens and 32 of prompts."""
    options = SERVER | {"trace": trace_of([0, 0], output_len=4), "replicas": 2, "tensor_parallel_size": 2}
    summary = jsim.run(**options, gpu_price=9).summary
    assert summary["usd_per_hour"] == 36
    assert summary["usd_per_million_output_tokens"] == pytest.approx(1e6 * 0.004 / 8)
    assert summary["usd_per_million_tokens"] == pytest.approx(1e6 * 0.004 / 40)


def test_a_sweep_prices_each_gpu(tmp_path):
    options = SERVER | {"trace": bursts(1), "vary": "gpu=h100,h200", "gpu_price": "h100=2, h200=3"}
    jsim.sweep(**options, jobs=1, out=tmp_path / "grid")
    assert jsim.load(tmp_path / "grid").results["usd_per_hour"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ttft_p99": None}, "give a target"),
        ({"replicas": 2}, "jsim size finds --replicas"),
        ({"vary": "replicas=1,2"}, "jsim size finds --replicas"),
        ({"vary": "alloc=jenga"}, "--alloc is both given and varied"),
        ({"vary": "gpu=h100,h2000"}, "unknown GPU"),
        ({"time_scale": 0}, "no load to size for"),
        ({"max_concurrency": 2}, "add --time-scale 0"),
        ({"gpu_price": "h200=3"}, "no price for h100"),
        ({"gpu_price": "h100=2,h100=3"}, "two prices"),
        ({"gpu_price": "h100=free"}, "the price of h100 must be a number"),
        ({"gpu_price": "2,3"}, "one for each GPU"),
        ({"gpu_price": "nan"}, "must be a number"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(jsim.InputError, match=message):
        size(**SERVER | {"trace": bursts(2), "ttft_p99": 1} | options)


def test_the_command_prints_a_list(tmp_path):
    bursts(4).to_csv(tmp_path / "t.csv", index=False)
    flags = "--step-time 0.1 --max-num-seqs 1 --no-async-scheduling --ttft-p99 0.25 --gpu-price 2 --json"
    result = CliRunner().invoke(app, ["size", "--trace", str(tmp_path / "t.csv"), *flags.split()])
    (entry,) = json.loads(result.stdout)
    assert (entry["replicas"], entry["alloc"], entry["usd_per_hour"]) == (2, "jenga", 4)


def test_a_repeated_router_gives_candidates_and_one_that_draws_is_not_given_up_on():
    options = ONE_AT_A_TIME | {
        "trace": bursts(4, 10),
        "router": ["round-robin", "random"],
        "max_model_len": 32,
    }
    in_turn, at_random = size(**options | {"kv_cache_memory_bytes": "16MiB"}, ttft_p99=0.15)
    assert (in_turn["router"], in_turn["replicas"], at_random["router"]) == ("round-robin", 4, "random")
    assert at_random["replicas"] > 4


def test_a_candidate_with_no_count_keeps_its_warnings():
    (entry,) = size(**ONE_AT_A_TIME, trace=bursts(4, 8), router="prefix", ttft_p99=0.01)
    assert entry["replicas"] is None
    assert any("--spread-ticks" in warning for warning in entry["warnings"])
