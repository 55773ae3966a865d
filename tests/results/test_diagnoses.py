"""A remedy is a claim, so each is followed here as it is printed."""

import re
from pathlib import Path

import pytest

import jsim
from jsim.plugin import Router, SchedulingPolicy
from jsim.results.diagnoses import diagnose
from jsim.results.diagnoses.limits import slow_replies
from jsim.results.diagnoses.settings import Settings

SETTING = re.compile(r"(a larger|a smaller|more)? ?--(no-)?([a-z-]+)(?: (?!or |--)(\S+))?")

DOCUMENTS = {
    "workload": "arxivqa",
    "num_requests": 16,
    "input_len": 3000,
    "output_len": 10,
    "max_model_len": 30_000,
    "max_concurrency": 2,
    "max_num_seqs": 16,
    "model": "llama-3.1-8b",
    "alloc": "vllm",
}
WINDOWS, STATES = DOCUMENTS | {"model": "gemma-3-12b"}, DOCUMENTS | {"model": "qwen3.5-27b"}
CHATS = {"workload": "sharegpt", "num_requests": 16, "output_len": 50, "max_concurrency": 4}
CHATS |= {"warmup": 0, "model": "llama-3.1-8b", "alloc": "vllm"}
JOB = {"workload": "fixed", "num_requests": 16, "input_len": 1000, "output_len": 10, "max_model_len": 4000}
JOB |= {"model": "llama-3.1-8b", "alloc": "vllm"}


def pool(size):
    return {"kv_cache_memory_bytes": size}


def tier(size, **settings):
    return {"kv_offloading_size": size} | {f"kv_offloading_{key}": each for key, each in settings.items()}


class First(Router):
    def route(self, request):
        return 0


class Alone(SchedulingPolicy):
    def admits(self, request, running):
        return False


SMALL = DOCUMENTS | pool("600MiB")
CASES = [
    ("evicted", SMALL, "--kv-offloading-size 2,"),
    (
        "evicted",
        DOCUMENTS | {"gpu_memory_utilization": 0.215},
        "--gpu-memory-utilization 0.95; or a larger --tp",
    ),
    ("evicted", SMALL | tier(9, block_size=2048), "a smaller --kv-offloading-block-size"),
    ("evicted", CHATS | pool("600MiB") | tier(9) | {"output_len": 400}, "--no-kv-offloading-prompt-only"),
    ("evicted_from_host", SMALL | tier("700MiB"), "a larger --kv-offloading-size"),
    ("alignment", DOCUMENTS | {"block_size": 1024}, "--block-size 16"),
    ("alignment", STATES | {"kv_cache_dtype": "fp8"}, "; or --kv-cache-dtype bfloat16"),
    (
        "alignment",
        DOCUMENTS | {"model": "granite-4.0-h-tiny", "alloc": "max:fill=true"},
        "--alloc max:fill=false",
    ),
    ("no_window_or_state", WINDOWS, "--prefix-cache-retention-interval None"),
    ("no_window_or_state", WINDOWS | pool("12GiB") | {"input_len": 12_000}, "retention-interval 4096"),
    ("no_window_or_state", STATES | {"alloc": "gcd:checkpoint=2048"}, "--alloc gcd:checkpoint=512"),
    ("no_window_or_state", STATES | {"alloc": "marconi"}, "retention=likely"),
    (
        "no_window_or_state",
        STATES | {"max_num_batched_tokens": 1024, "workload": "arxivqa:question_len=1000"},
        "interval None",
    ),
    (
        "no_window_or_state",
        DOCUMENTS
        | {"model": "granite-4.0-h-tiny", "input_len": 6000}
        | pool("300MiB")
        | tier(99, block_size=4096),
        "--kv-offloading-block-size",
    ),
    ("no_prefix_cache", STATES | {"engine": "vllm:0.19"}, "--enable-prefix-caching"),
    ("no_prefix_cache", DOCUMENTS | {"alloc": "vattention"}, "--alloc vattention:alias=true"),
    ("no_prefix_cache", DOCUMENTS | {"alloc": "reserve", "enable_prefix_caching": False}, "--alloc slab"),
    ("other_replica", CHATS | {"replicas": 3}, "--router session"),
    ("memory", JOB | pool("512MiB"), "--kv-cache-dtype fp8"),
    ("memory", JOB | pool("2GiB") | {"model": "qwen3.5-27b"}, "--mamba-ssm-cache-dtype bfloat16"),
    ("token_budget", JOB | {"max_num_batched_tokens": 128, "max_num_seqs": 16}, "batched-tokens 2048"),
    ("token_budget", JOB | {"long_prefill_token_threshold": 64}, "--long-prefill-token-threshold 0"),
    ("scheduling_policy", JOB | {"scheduling_policy": Alone}, "--scheduling-policy fcfs"),
    ("sequence_cap", JOB | {"max_num_seqs": 4}, "--max-num-seqs 16"),
    ("transfer", JOB | {"prefill_replicas": 1, "link_bandwidth": 4, "request_rate": 15}, "--link-bandwidth"),
    ("transfer", SMALL | tier(9, bandwidth=2), "--kv-offloading-bandwidth"),
    ("front_end", JOB | {"model": "llama-3.2-1b", "output_len": 1, "input_len": 50}, "--api-server-count 2"),
    (
        "checkpoint",
        JOB | {"model": "jamba-1.5-mini", "quantization": "fp8", "alloc": "gcd:checkpoint=256"},
        "=1024",
    ),
    ("preemptions", JOB | pool("512MiB") | {"input_len": 100, "output_len": 400}, "--max-num-seqs"),
    (
        "preemptions",
        JOB
        | pool("600MiB")
        | {"engine": "vllm:0.14", "output_len": 40, "max_num_batched_tokens": 256, "max_num_seqs": 16},
        "full-isl",
    ),
    ("overloaded", JOB | {"num_requests": 60, "request_rate": 60}, "more --replicas"),
    (
        "overloaded",
        JOB | {"num_requests": 60, "request_rate": 60, "prefill_replicas": 1},
        "--prefill-replicas",
    ),
    ("imbalance", JOB | {"replicas": 4, "router": First}, "--router least-loaded"),
    ("dead", JOB | pool("2GiB") | {"model": "gemma-3-12b", "alloc": "paged", "input_len": 3000}, "slab"),
    (
        "dead",
        JOB | pool("4GiB") | {"model": "gemma-3-12b", "alloc": "vattention", "input_len": 3000},
        "unmap",
    ),
    (
        "dead",
        JOB
        | pool("2GiB")
        | {"model": "gemma-3-12b", "alloc": "jenga:lag=2000", "input_len": 3000, "output_len": 99},
        "lag=0",
    ),
    ("dead", JOB | pool("2GiB") | {"model": "qwen3.5-27b", "alloc": "gcd:checkpoint=256"}, "likely"),
    ("padding", JOB | pool("2GiB") | {"model": "ministral-8b", "alloc": "max"}, "--alloc slab"),
    ("partial", JOB | pool("1GiB") | {"block_size": 512, "input_len": 600}, "--block-size 16"),
    ("partial", JOB | pool("1GiB") | {"alloc": "vattention", "input_len": 300}, "page=262144"),
    ("reserved", JOB | pool("2GiB") | {"alloc": "reserve"}, "--alloc paged"),
    (
        "stranded",
        JOB | pool("2GiB") | {"model": "gemma-3-12b", "alloc": "static:split=9:1", "input_len": 300},
        "--alloc slab",
    ),
]


def followed(remedy, config):
    """The options that it asks for. Where it gives only a direction, that is followed by a factor of 2."""
    options = {}
    for way, is_off, flag, value in SETTING.findall(re.split(r", | \(", remedy)[0]):
        name = "tensor_parallel_size" if flag == "tp" else flag.replace("-", "_")
        if way:
            options[name] = config[name] // 2 if way == "a smaller" else config[name] * 2
        elif re.fullmatch(r"[\d.]+", value):
            options[name] = float(value) if "." in value else int(value)
        else:
            options[name] = value or not is_off
    return options


def size_of(cause, summary):
    return (summary | summary["lost_hits"] | summary["memory"] | summary["limited_by"])[cause]


def words(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize(("cause", "options", "named"), CASES, ids=[f"{x}: {y}" for x, _, y in CASES])
def test_following_the_advice_helps(cause, options, named):
    before = jsim.run(**options).summary
    diagnosis = {each.cause: each for each in diagnose(before)}[cause]
    assert named in diagnosis.advice
    for remedy in diagnosis.remedies:
        after = jsim.run(**options | followed(remedy, before["config"])).summary
        assert size_of(cause, after) < size_of(cause, before), remedy
        assert cause not in before["lost_hits"] or after["prefix_hit_rate"] > before["prefix_hit_rate"], (
            remedy
        )
        assert not [
            each for each in after["warnings"] if "has no effect" in each and each not in before["warnings"]
        ]


@pytest.mark.parametrize(
    ("options", "what"), [({"input_len": 3000}, "also compute prompts"), ({"input_len": 50}, "too slowly")]
)
def test_the_advice_for_slow_replies_helps(options, what):
    before = jsim.run(**JOB | options).summary
    diagnosis = slow_replies(Settings(before))
    assert what in diagnosis.what
    for remedy in diagnosis.remedies:
        after = jsim.run(**JOB | options | followed(remedy, before["config"])).summary
        assert after["tpot_s"]["p99"] < before["tpot_s"]["p99"], remedy


def test_nothing_is_said_when_all_is_well():
    assert "What to try" not in words(jsim.run(**DOCUMENTS))


def test_waste_is_no_fault_while_there_is_room():
    summary = jsim.run(**JOB | {"alloc": "reserve", "max_model_len": 20_000}).summary
    assert summary["memory"]["reserved"] > 0.1
    assert not diagnose(summary)


def test_a_setting_that_is_on_is_not_advised():
    told = words(jsim.run(**SMALL | pool("300MiB") | {"kv_cache_dtype": "fp8"}))
    assert "Try --kv-offloading-size" in told
    assert "--kv-cache-dtype" not in told
    assert "--gpu-memory-utilization" not in told


def test_the_words_and_the_flag_fit_the_model_and_the_release():
    assert "(sliding window not kept)" in words(jsim.run(**WINDOWS))
    assert "(recurrent state not kept)" in words(jsim.run(**STATES | {"alloc": "marconi"}))
    old = words(jsim.run(**WINDOWS | {"engine": "vllm:0.19", "alloc": "vllm:retention=0,evict=queue"}))
    assert "--alloc vllm:evict=queue,retention=all, which" in old


def test_a_comparison_says_whose_fault_it_is():
    told = words(jsim.compare(**WINDOWS | {"alloc": ["vllm:label=mine", "jenga"]}, matched=False))
    assert "Under mine, a prefix was cached, but not the sliding window" in told
    assert "Under jenga" not in told


def test_a_result_of_the_first_release_gets_advice_too():
    summary = jsim.load(Path(__file__).parents[1] / "data/format-1/run").summary
    worst = {key: dict.fromkeys(summary[key], 0.3) for key in ("lost_hits", "limited_by", "memory")}
    causes = {each.cause for each in diagnose(summary | worst | {"preemptions": 3})}
    assert causes >= {"evicted", "no_window_or_state", "memory", "sequence_cap", "preemptions"}
