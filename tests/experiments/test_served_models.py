"""`--served-model`: from the options to a server of several models."""

import pandas as pd
import pytest

import jsim
from jsim.config.commands import Options
from jsim.experiments.scenario import prepare

GEMMA, LLAMA = "gemma-2-2b", "llama-3.2-1b"
BOTH = {
    "served_model": [GEMMA, LLAMA],
    "workload": f"sharegpt:model={GEMMA}+sharegpt:model={LLAMA}",
    "num_requests": 8,
}
TIMES = ["ttft_s", "e2e_s"]


def requests_for(*models):
    return pd.DataFrame(
        {
            "arrival_s": [0.01 * n for n in range(12)],
            "input_len": [300 + 900 * n for n in range(12)][:6] * 2,
            "output_len": [40 + n for n in range(12)],
            "model": list(models) * (12 // len(models)),
        }
    )


def server_of(**options):
    return prepare(Options(**options)).server


@pytest.mark.parametrize("model", [GEMMA, LLAMA])
def test_a_model_that_alone_gets_requests_has_the_times_of_the_only_model(model):
    common = {"trace": requests_for(model), "kv_cache_memory_bytes": "20GiB", "alloc": "jenga"}
    beside, alone = jsim.run(served_model=[GEMMA, LLAMA], **common), jsim.run(model=model, **common)
    assert beside.requests[TIMES].equals(alone.requests[TIMES])


def test_models_that_take_turns_slow_each_other():
    common = {"trace": requests_for("a", "b"), "kv_cache_memory_bytes": "20GiB"}
    two = jsim.run(served_model=[f"a={LLAMA}", f"b={LLAMA}"], **common)
    one = jsim.run(model=LLAMA, **common)
    assert two.requests["model"].tolist() == ["a", "b"] * 6
    assert two.summary["tpot_s"]["mean"] > 1.3 * one.summary["tpot_s"]["mean"]


def test_weights_and_graphs_add_up_and_activations_do_not():
    both, each = server_of(**BOTH), [server_of(model=model).pool_basis for model in (GEMMA, LLAMA)]
    for term, total in (("weights_bytes", sum), ("cuda_graphs_bytes", sum), ("activations_bytes", max)):
        assert both.pool_basis[term] == total(basis[term] for basis in each)
    assert [own.setup.max_model_len for own in both.models] == [8192, 131072]


def test_one_served_model_is_the_model():
    small = {"workload": "fixed", "num_requests": 2}
    assert jsim.run(served_model=[GEMMA], **small).summary == jsim.run(model=GEMMA, **small).summary


def test_a_results_config_repeats_it_with_each_models_own_limits():
    summary = jsim.run(**BOTH).summary
    assert (summary["config"]["model"], summary["config"]["max_model_len"]) == (None, None)
    assert jsim.run(**summary["config"]).summary == summary


def test_jenga_pads_and_reclaims_unless_told_not_to():
    usual, paper = (
        jsim.run(**BOTH, alloc=each).summary for each in ("jenga", "jenga:pad=false,reclaim=false")
    )
    assert usual["allocator"]["large_page_bytes"] < usual["allocator"]["lcm_bytes"]
    assert paper["allocator"]["large_page_bytes"] == paper["allocator"]["lcm_bytes"]
    told = [
        any("The paper's rules are" in warning for warning in each["warnings"]) for each in (usual, paper)
    ]
    assert told == [True, False]


@pytest.mark.parametrize(
    "more",
    [{"replicas": 2}, {"prefill_replicas": 1}, {"tensor_parallel_size": 2}, {"kv_offloading_size": 1}],
    ids=str,
)
def test_fleets_and_tiers_serve_several_models(more):
    requests = jsim.run(**BOTH, **more).requests
    assert set(requests["status"]) == {"completed"}
    assert set(requests["model"]) == {GEMMA, LLAMA}


def test_a_sweep_varies_the_models():
    axis = [f"a={GEMMA}+b={LLAMA}", f"a={LLAMA}+b={LLAMA}"]
    sweep = jsim.sweep(trace=requests_for("a", "b"), vary={"served_model": axis}, alloc="slab", jobs=1)
    assert sweep.results["served_model"].tolist() == axis
    assert sweep.results["kv_pool_bytes"].is_monotonic_increasing


def test_a_path_may_have_the_marks_of_an_alias_and_a_list(tmp_path):
    (path := tmp_path / "lr=3+x.toml").touch()
    options = Options(served_model=[path, f"b={path}"])
    assert options.served == [(None, str(path)), ("b", str(path))]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"model": GEMMA}, "cannot be used with --model"),
        ({"served_model": [GEMMA, GEMMA]}, f"two served models are called {GEMMA}"),
        ({"served_model": [GEMMA, "b="]}, "neither MODEL nor ALIAS=MODEL"),
        ({"served_model": []}, "name is missing"),
        ({"served_model": ["qwen3-32b", "gemma-2-27b"]}, r"for their weights \(qwen3-32b 61\.0 GiB, gemma"),
        ({"speculative_model": LLAMA}, "speculative decoding takes one model"),
        ({"max_model_len": "auto"}, "auto takes one model"),
        ({"serve": f"vllm serve {GEMMA}"}, "cannot be used with --serve"),
        ({"pipeline_parallel_size": 2}, "--pipeline-parallel-size"),
    ],
)
def test_what_cannot_work_is_refused(more, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.run(**BOTH | more)


def test_a_release_of_vllm_does_not_make_its_allocator_the_default_for_several_models():
    options = BOTH | {"engine": "vllm:0.30", "workload": f"fixed:model={GEMMA}+fixed:model={LLAMA}"}
    routers = jsim.compare(**options, replicas=2, router=["random", "round-robin"]).summaries
    sizes = jsim.size(**options, request_rate=0.1, ttft_p99=1, jobs=1).summaries
    assert [each["alloc"] for each in (*routers, *sizes)] == ["jenga"] * 3
    with pytest.raises(jsim.InputError, match=r"^jenga: .* Raise --num-requests"):
        jsim.search(**options, ttft_p99=100, jobs=1)


def test_capacity_takes_one_model():
    with pytest.raises(jsim.InputError, match="takes one model"):
        jsim.capacity(served_model=[GEMMA, LLAMA])


def test_the_map_of_large_pages_says_whose_each_is():
    pages = jsim.run(**BOTH).pages
    assert set(pages["holds"]) == {"", f"{GEMMA} full", f"{GEMMA} sliding", f"{LLAMA} full"}
    assert (pages["held"] + pages["cached"] <= pages["small_pages"]).all()
