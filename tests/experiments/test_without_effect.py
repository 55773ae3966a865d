"""An option that can have no effect is named, and one that is named has none."""

import logging

import pytest

import jsim

SMALL = {"workload": "arxivqa", "num_requests": 8, "input_len": 3000, "output_len": 20}
POOL = {"kv_cache_memory_bytes": "2GiB"}
LIMITS = {"max_num_seqs": 64, "max_num_batched_tokens": 4096}
FIXED = POOL | {"step_time": 0.01}
LLAMA, GEMMA, JAMBA = ({"model": name} for name in ("llama-3.1-8b", "gemma-2-2b", "jamba-1.5-mini"))
UNCACHED = {"enable_prefix_caching": False}


def named(warnings):
    return [each.split()[0] for each in warnings if " has no effect, as " in each]


def figures(summary):
    return [summary[key] for key in ("makespan_s", "ttft_s", "memory", "prefix_hit_rate", "kv_pool_bytes")]


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        (POOL, "gpu_memory_utilization", 0.5),
        (POOL, "gpu_memory_utilization", 0.9),
        (FIXED | LIMITS, "gpu", "l4"),
        (FIXED | LIMITS, "gpu_memory", "40GiB"),
        (FIXED, "enforce_eager", True),
        (LLAMA, "enable_extensible_kv_cache", True),
        (FIXED, "quantization", "fp8"),
        (LLAMA, "split_state", True),
        (GEMMA, "mamba_ssm_cache_dtype", "float32"),
        ({"enable_chunked_prefill": False}, "long_prefill_token_threshold", 64),
        ({}, "long_prefill_token_threshold", 10_000),
        ({"scheduler_reserve_full_isl": False}, "scheduler_count_hits", False),
        (UNCACHED, "scheduler_count_hits", False),
        ({}, "max_concurrency", 8),
        ({"workload": "fixed"}, "seed", 7),
        ({"alloc": "ideal"} | POOL, "block_size", 64),
        ({"alloc": "vattention"}, "block_size", 64),
        ({"alloc": "vattention"}, "enable_prefix_caching", False),
        ({"alloc": "reserve"}, "enable_prefix_caching", False),
    ],
)
def test_an_option(case, name, value):
    without, given = (jsim.run(**SMALL | case | more).summary for more in ({}, {name: value}))
    assert (named(without["warnings"]), named(given["warnings"])) == ([], ["--" + name.replace("_", "-")])
    assert figures(given) == figures(without)


@pytest.mark.parametrize(
    ("case", "alloc"),
    [
        (FIXED, "paged:prefill_factor=2"),
        (FIXED, "vattention:decode_factor=2"),
        (LLAMA, "gcd:decode_factor=2"),
        (LLAMA, "jenga:lag=0"),
        (LLAMA, "slab:lag=0"),
        (JAMBA | POOL, "gcd:lag=0"),
        (LLAMA, "jenga:retention=0"),
        (LLAMA, "jenga:retention=likely"),
        (GEMMA | UNCACHED, "jenga:retention=0"),
        (GEMMA, "jenga:checkpoint=64"),
        (JAMBA | POOL | UNCACHED, "gcd:checkpoint=64"),
        (UNCACHED, "jenga:evict=marconi"),
        (LLAMA, "jenga:keep_embeddings=false"),
        (LLAMA, "jenga:reclaim=true"),
        (LLAMA, "max:fill=true"),
        (LLAMA, "paged:share_kv=false"),
        (GEMMA | UNCACHED, "slab:guard=false"),
        (GEMMA, "vattention:lag=0"),
        (GEMMA, "vattention:evict=marconi"),
    ],
    ids=str,
)
def test_an_allocators_setting(case, alloc):
    without, given = (jsim.run(**SMALL | case, alloc=each).summary for each in (alloc.split(":")[0], alloc))
    assert named(given["warnings"]) == [alloc.partition("=")[0]]
    assert figures(given) == figures(without)


@pytest.mark.parametrize(
    "options",
    [
        {"gpu_memory_utilization": 0.5, "gpu": "h200", "quantization": "fp8", "seed": 1, "block_size": 32},
        POOL | {"gpu": "a100", "alloc": "jenga:lag=0,retention=0,evict=marconi,decode_factor=2,reclaim=true"},
        JAMBA
        | POOL
        | {"split_state": True, "mamba_ssm_cache_dtype": "float32", "alloc": "gcd:checkpoint=64"},
        {"workload": "fixed", "request_rate": 1, "seed": 1, "long_prefill_token_threshold": 64},
    ],
    ids=str,
)
def test_what_has_an_effect_is_not_named_nor_what_a_config_spells_out(options):
    summary = jsim.run(**SMALL | options).summary
    assert named(summary["warnings"] + jsim.run(**summary["config"]).summary["warnings"]) == []


def test_the_policies_that_matched_sets_are_not_named():
    for summary in jsim.compare(**SMALL | LLAMA, alloc=["vllm", "slab"], matched=True).summaries:
        assert named(summary["warnings"]) == []


@pytest.mark.parametrize(
    ("command", "options", "flag"),
    [
        (jsim.capacity, {"num_requests": 5, "alloc": "paged"}, "--num-requests"),
        (jsim.capacity, POOL | LIMITS | {"gpu": "a100", "alloc": "paged"}, "--gpu"),
        (jsim.capacity, {"alloc": "paged:decode_factor=2"}, "paged:decode_factor"),
        (jsim.describe_model, {"split_state": True}, "--split-state"),
        (jsim.trace_stats, {"trace": "trace.csv", "max_model_len": 9}, "--max-model-len"),
        (jsim.trace_stats, {"trace": "trace.csv", "model": "gemma-2-2b"}, "--model"),
        (jsim.trace_stats, {"workload": "fixed:weight=2"}, "fixed:weight"),
        (jsim.trace_stats, {"workload": "sharegpt:turns=1,think_time=3"}, "sharegpt:think_time"),
        (jsim.run, SMALL | {"workload": "arxivqa:documents=2,questions=9"}, "arxivqa:questions"),
        (jsim.run, {"trace": "trace.csv", "time_scale": 2}, "--time-scale"),
        (jsim.compare, SMALL | {"split_state": True, "alloc": ["paged", "jenga"]}, "--split-state"),
        (jsim.sweep, SMALL | {"vary": {"split_state": [True]}, "alloc": "paged", "jobs": 1}, "--split-state"),
        (
            jsim.search,
            {"split_state": True, "num_requests": 16, "num_warmups": 0, "ttft_p99": 20, "alloc": "paged"},
            "--split-state",
        ),
        (jsim.study, {"name": "time-per-token", "quick": True, "jobs": 1, "data": "."}, "--data"),
    ],
)
def test_every_command_warns(command, options, flag, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace.csv").write_text("input_len,output_len\n5,5\n")
    command(**options)
    assert named(each.message for each in caplog.records if each.levelno == logging.WARNING) == [flag]
