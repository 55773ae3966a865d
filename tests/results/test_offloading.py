"""What a result says of its offload tier."""

import json
from collections import defaultdict
from itertools import pairwise

import pytest

import jsim
from jsim import plots
from jsim.results.offloading import tier_warnings

TOKEN_BYTES, PROMPT = 128 * 1024, 1024
"""Of Llama 3.1 8B. The pool holds one prompt and a half."""
LOADED = PROMPT - 1
"""The last token of a prompt is always computed."""


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """Three prompts, and then the same again, each long after the last."""
    trace = tmp_path_factory.mktemp("offloading") / "twice.jsonl"
    rows = (
        {"timestamp": 1000 * n, "input_length": PROMPT, "output_length": 4, "hash_ids": [n % 3, 10 + n % 3]}
        for n in range(30)
    )
    trace.write_text("".join(json.dumps(row) + "\n" for row in rows))
    server = {"model": "llama-3.1-8b", "kv_cache_memory_bytes": "192MiB", "max_model_len": 1500}
    return server | {"trace": trace, "num_requests": 6, "step_time": 0.01, "kv_offloading_size": 1}


def words(result):
    return " ".join(str(result).split())


def test_the_tiers_figures_are_those_of_its_copies(case):
    result = jsim.run(**case, alloc="jenga", kv_offloading_bandwidth=1)
    summary, tier, requests = result.summary, result.summary["offloading"], result.requests
    assert requests["loaded_tokens"].tolist() == [0, 0, 0, LOADED, LOADED, LOADED]
    assert summary["loaded_hit_rate"] == summary["replicas"][0]["loaded_hit_rate"] == LOADED / PROMPT / 2
    assert tier["loaded_bytes"] == tier["stored_bytes"] == 3 * PROMPT * TOKEN_BYTES
    assert tier["mean_load_copy_bytes"] * tier["load_copies"] == pytest.approx(tier["loaded_bytes"])
    loading_s = tier["loaded_bytes"] / 1e9 + tier["load_copies"] * tier["link"]["load_copy_us"] / 1e6
    assert requests["load_wait_s"].sum() == pytest.approx(loading_s, rel=1e-3)
    assert tier["requests_loaded"] * tier["load_wait_s"]["mean"] == pytest.approx(loading_s, rel=1e-3)
    assert tier["load_busy"] * summary["measured_s"] == pytest.approx(loading_s, rel=1e-3)
    assert sum(tier["memory"].values()) == pytest.approx(1)
    assert "offloading to 1.0 GiB" in words(result)
    assert "0.0% on the GPU, 50.0% loaded" in words(result)


def test_a_warm_up_is_left_out_of_the_traffic(case):
    tier = jsim.run(**case, num_warmups=3).summary["offloading"]
    assert (tier["stored_bytes"], tier["requests_loaded"]) == (0, 3)


def test_lost_hits_name_the_tier_and_the_setting_to_try(case):
    without, small = (jsim.run(**case | {"kv_offloading_size": size}) for size in (None, "192MiB"))
    assert (without.summary["offloading"], without.summary["loaded_hit_rate"]) == (None, 0)
    assert "Try --kv-offloading-size 1," in words(without)
    assert small.summary["lost_hits"]["evicted_from_host"] == without.summary["lost_hits"]["evicted"] > 0.4
    assert small.summary["offloading"]["evicted_bytes"]
    assert "(evicted from the host)" in words(small)
    assert "Try a larger --kv-offloading-size" in words(small)


def test_a_saturated_link_is_the_limit_and_is_warned_of(case):
    summary = jsim.run(**case | {"num_requests": 30}, kv_offloading_bandwidth=0.02).summary
    assert max(summary["limited_by"], key=summary["limited_by"].get) == "transfer"
    assert summary["limited_by"]["memory"] == 0
    assert any("the link to the host carried loads" in each for each in summary["warnings"])


def test_other_block_sizes_than_were_asked_for_and_deadlocks_are_warned_of(case):
    tier = jsim.run(**case, kv_offloading_block_size=64).summary["offloading"]
    assert [(each["block_size"], each["pages_per_block"]) for each in tier["groups"]] == [(64, 4)]
    assert not list(tier_warnings(tier, 64, 1000))
    assert "never loaded" in next(tier_warnings(tier, 64, 10))
    other_size, deadlock = tier_warnings(tier | {"deadlocks": 2}, 48, 1000)
    assert "have 64 tokens, and not the 48" in other_size
    assert "vLLM can hang" in deadlock


def test_with_prefill_replicas_only_those_load(case):
    summary = jsim.run(**case, prefill_replicas=1).summary
    assert summary["loaded_hit_rate"] == summary["prefill_replicas"][0]["loaded_hit_rate"] > 0.4
    assert summary["replicas"][0]["loaded_hit_rate"] == 0


def test_a_comparison_and_a_sweep_show_the_tier(case, tmp_path):
    jsim.compare(**case, alloc=["paged", "jenga"]).save(tmp_path / "both")
    comparison = jsim.load(tmp_path / "both")
    assert "hits loaded waste" in words(comparison)
    assert comparison.table["offloading_loaded_bytes"].tolist() == [3 * PROMPT * TOKEN_BYTES] * 2
    options = {name: value for name, value in case.items() if name != "kv_offloading_size"}
    sweep = jsim.sweep(**options, alloc="jenga", vary={"kv_offloading_size": [0, 1]}, seeds=1, jobs=1)
    assert sweep.results["loaded_hit_rate"].tolist() == [0, LOADED / PROMPT / 2]
    table = plots.table(sweep, ["loaded_hit_rate", "offloading_load_wait_s_p99"])
    assert "p99 wait for loads (s)" in table.markdown
    assert any("Offload tier: none or 1.0 GiB" in each for each in table.notes)


def test_a_chrome_trace_has_the_copies_and_the_waits_for_them(case, tmp_path):
    result = jsim.run(**case, kv_offloading_bandwidth=0.1, chrome_trace=tmp_path / "run.json")
    rows, by_name, tier = defaultdict(list), defaultdict(list), result.summary["offloading"]
    for event in json.loads((tmp_path / "run.json").read_text())["traceEvents"]:
        if event["ph"] == "X":
            rows[event["pid"], event["tid"]].append(event)
            by_name[event["name"]].append(event)
    for row in rows.values():
        assert all(one["ts"] + one["dur"] <= other["ts"] + 1e-6 for one, other in pairwise(row))
    for name, size_bytes in (("load", tier["loaded_bytes"]), ("store", tier["stored_bytes"])):
        assert sum(each["args"]["bytes_per_gpu"] for each in by_name[name]) == size_bytes
    assert len(by_name["loading"]) == tier["requests_loaded"] == 3
    stall_us = sum(each["dur"] for each in by_name["waiting for a store"])
    assert 0 < stall_us == pytest.approx(tier["stall_s"] * 1e6)


def test_a_fleet_is_sized_with_hits_that_only_the_tier_keeps(case):
    options = case | {"step_time": None, "enable_prefix_caching": False, "num_warmups": 3}
    loaded_s = jsim.run(**options).summary["ttft_s"]["p99"]
    assert jsim.run(**options | {"kv_offloading_size": None}).summary["ttft_s"]["p99"] > 1.1 * loaded_s
    assert jsim.size(**options, ttft_p99=1.05 * loaded_s, jobs=1).summaries[0]["replicas"] == 1
