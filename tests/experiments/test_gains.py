"""Where a speed-up comes from, checked against cases in which only one cause can act."""

import math

import pytest

import jsim
from jsim.experiments import compare
from jsim.results.gains import CAUSES, gains

SMALL = {"num_requests": 12, "input_len": 3000, "window": 512, "output_len": 20, "max_model_len": 8192}
TIGHT = SMALL | {"kv_cache_memory_bytes": "1200MiB", "max_num_batched_tokens": 512}


def split(options, baseline, change):
    """The speed-up, and the factors that are not 1."""
    theirs, ours = (jsim.run(**options | each).summary for each in (baseline, change))
    factors, speedup = gains(ours, theirs), ours["requests_per_s"] / theirs["requests_per_s"]
    assert (tuple(factors), math.prod(factors.values())) == (CAUSES, pytest.approx(speedup, rel=1e-12))
    assert gains(theirs, ours) == pytest.approx({cause: 1 / each for cause, each in factors.items()})
    return speedup, {cause for cause, each in factors.items() if abs(math.log(each)) > 0.01}


PAGED, JENGA = {"alloc": "paged"}, {"alloc": "jenga"}
UNSHARED = TIGHT | PAGED | {"workload": "fixed", "model": "ministral-8b", "scheduler_reserve_full_isl": True}
ONE_CLIENT = SMALL | PAGED | {"max_concurrency": 1, "output_len": 2, "kv_cache_memory_bytes": "4GiB"}
IMAGES = {"workload": "mmmupro", "model": "qwen2.5-vl-7b", "num_requests": 20, "max_num_batched_tokens": 2048}


@pytest.mark.parametrize(
    ("cause", "options", "baseline", "change"),
    [
        ("batch", TIGHT | {"enable_prefix_caching": False}, PAGED, JENGA),
        ("batch", UNSHARED, {}, {"kv_cache_memory_bytes": "4GiB"}),
        ("encoder", IMAGES | {"output_len": 4, "kv_cache_memory_bytes": "8GiB"}, PAGED, JENGA),
        ("kernel", TIGHT, {"alloc": "jenga:prefill_factor=1.3"}, JENGA),
        ("kernel", TIGHT, {"alloc": "jenga:decode_factor=2"}, JENGA),
    ],
)
def test_one_cause_moves_one_factor(cause, options, baseline, change):
    speedup, causes = split(options, baseline, change)
    assert (speedup > 1.01, causes) == (True, {cause})


def test_with_one_client_a_prefix_cache_is_nearly_all_hits():
    off, on = (jsim.run(**ONE_CLIENT, enable_prefix_caching=each).summary for each in (False, True))
    speedup = on["requests_per_s"] / off["requests_per_s"]
    assert speedup > 1.5
    assert gains(on, off)["hits"] == pytest.approx(speedup, rel=0.1)


def test_a_light_load_is_not_the_allocators_doing():
    paged, cold = jsim.compare(**SMALL, request_rate=0.1, alloc=["paged", "vattention"]).summaries
    assert paged["prefix_hit_rate"] > 0.5 > cold["prefix_hit_rate"]
    assert cold["gain"] == dict.fromkeys(CAUSES, 1) | {"load": cold["speedup"]}


def test_what_a_preemption_makes_a_request_compute_again_is_counted():
    options = UNSHARED | {"input_len": 100, "output_len": 400, "max_model_len": 512, "num_requests": 4}
    run = jsim.run(**options | {"kv_cache_memory_bytes": "160MiB"}, enable_prefix_caching=False).summary
    tokens = run["tokens_per_request"]
    assert run["preemptions"]
    assert tokens["prefilled"] - tokens["recomputed"] == pytest.approx(tokens["prompt"])
    assert tokens["recomputed"] > 100 * run["preemptions"] / 4


def _draw_nothing(summaries, path):
    for ending in (".png", ".pdf"):
        path.with_suffix(ending).touch()


def test_each_stands_beside_itself_at_equal_policies(tmp_path, monkeypatch):
    options, ran, simulate = TIGHT | {"alloc": ["max", "jenga", "vllm"]}, [], compare.simulate
    matched = jsim.compare(**options, matched=True).summaries
    monkeypatch.setattr(compare, "simulate", lambda *given: ran.append(given[1]) or simulate(*given))
    comparison = jsim.compare(**options)
    assert ran == ["max", "jenga", "vllm", "vllm"]
    assert comparison.table["matched_speedup"].tolist() == [each["speedup"] for each in matched]
    assert [each["matched"]["gain"] for each in comparison.summaries] == [each["gain"] for each in matched]
    assert comparison.summaries[2]["speedup"] != matched[2]["speedup"]
    comparison.write(tmp_path, _draw_nothing)
    assert str(jsim.load(tmp_path)) == str(comparison)


def test_two_settings_of_one_policy_have_no_matched_speedup():
    comparison = jsim.compare(**SMALL, alloc=["jenga:lag=0", "jenga:lag=8"], step_time=0.01)
    assert [(each["matched_speedup"], each["gain"]) for each in comparison.summaries] == [(None, None)] * 2


def test_labels_and_bounds():
    alloc = ["gcd:label=Small, split", "paged:label=Old"]
    comparison = jsim.compare(**TIGHT, alloc=alloc, baseline="Old", goodput="ttft:500")
    gcd, paged = comparison.summaries
    assert (gcd["baseline"], gcd["speedup_bound"], paged["speedup_bound"]) == (alloc[1], "upper", None)
    (row, *_) = (line for line in str(comparison).splitlines() if line.startswith("Small, split "))
    assert f"≤{gcd['speedup']:.2f}x" in row
    assert "≤ is an upper bound" in str(comparison)
    with pytest.raises(jsim.InputError, match="2 allocators are called 'paged'"):
        jsim.compare(alloc=["gcd:label=paged", "paged"])


def test_marconis_tuning_is_told_under_any_placement():
    told = " ".join(str(jsim.compare(**SMALL, alloc=["marconi", "gcd:evict=marconi"])).split())
    assert told.count("its tuning never ran") == 2


def test_a_sweep_has_the_factors_of_a_comparison():
    options, columns = TIGHT | {"alloc": ["paged", "jenga"]}, [f"gain_{cause}" for cause in CAUSES]
    swept = jsim.sweep(**options, vary="replicas=1", jobs=1).results
    assert swept[columns].equals(jsim.compare(**options).table[columns])
