"""The terms of the pool, through `jsim.capacity`."""

import runpy

import pytest

import jsim
from tests import ROOT

GIB = 2**30
LOGITS = 128_256
"""Of Llama-3.1-8B, the default model."""


def terms(**options):
    (entry,) = jsim.capacity(alloc="ideal", input_len=8000, max_model_len=8192, **options).summaries
    return entry["hardware"] | {name: entry[name] for name in ("kv_pool_bytes", "warnings")}


@pytest.mark.parametrize(
    "server", [{}, {"engine": "vllm", "tensor_parallel_size": 2}, {"model": "qwen2.5-vl-7b", "gpu": "l40s"}]
)
def test_the_terms_that_are_shown_add_up_to_the_pool(server):
    shown = str(jsim.capacity(alloc="ideal", input_len=8000, **server))
    allowed, *taken, pool = (
        float(line.lstrip("-= ").split()[0])
        for line in shown.partition("\nEstimated pool of one ")[2].splitlines()
        if "GiB" in line
    )
    assert len(taken) >= 4
    assert allowed - sum(taken) == pytest.approx(pool, abs=0.03)


def test_the_peak_is_that_of_the_largest_stage():
    def peak_in(**server):
        return terms(**server)["activations_peak_in"]

    assert peak_in(engine="vllm:0.19") == "sampling"
    assert peak_in(engine="vllm:0.19", max_num_seqs=64) == "the forward pass"
    assert peak_in(model="qwen2.5-vl-7b") == "the vision encoder"


def test_sampling_is_of_the_whole_vocabulary_and_of_no_more_sequences_than_a_step_holds():
    def peak(**server):
        return terms(engine="vllm:0.16", max_num_batched_tokens=512, **server)["activations_bytes"]

    assert peak(max_num_seqs=512) - peak(max_num_seqs=256) == 256 * LOGITS * 39
    assert peak(max_num_seqs=512) == peak(max_num_seqs=1024) == peak(tensor_parallel_size=4)


def test_cuda_graphs_count_from_0_20_unless_they_are_off():
    graphs = [terms(**each)["cuda_graphs_bytes"] for each in ({}, {"max_num_seqs": 32})]
    assert graphs[0] > graphs[1] > 0
    assert (
        terms(engine="vllm:0.19")["cuda_graphs_bytes"] == terms(enforce_eager=True)["cuda_graphs_bytes"] == 0
    )


def test_only_several_gpus_on_a_recent_link_have_buffers_for_communication():
    servers = (("h100", 1), ("a100", 2), ("h200", 2))
    buffers = [terms(gpu=gpu, tensor_parallel_size=tp)["communication_bytes"] for gpu, tp in servers]
    assert list(map(bool, buffers)) == [False, False, True]


def test_the_extensible_cache_takes_what_is_free_but_a_margin_and_is_called_unchecked():
    whole = terms(engine="vllm:0.34")
    assert whole["margin_bytes"] == 1.5 * GIB
    assert "unchecked" in whole["warnings"][0]
    assert terms(engine="vllm:0.34", gpu_memory_utilization=0.9)["margin_bytes"] == 0
    off, before = terms(engine="vllm:0.34", enable_extensible_kv_cache=False), terms(engine="vllm:0.33")
    assert off["kv_pool_bytes"] == before["kv_pool_bytes"] < whole["kv_pool_bytes"]
    assert not before["warnings"]


def test_only_the_engine_of_2024_profiles_an_image_for_each_sequence():
    def growth(**server):
        few, many = (
            terms(model="llama-3.2-11b-vision", max_num_seqs=count, **server)["activations_bytes"]
            for count in (16, 128)
        )
        return many / few

    assert growth() == 1
    assert growth(engine_generation="2024") > 6


def test_pools_are_near_those_that_vllm_logged(reference_data):
    rows = runpy.run_path(str(ROOT / "benchmarks/pools.py"))["pools"](reference_data)
    misses = (rows["pool_gib"] - rows["logged_pool_gib"]).abs()
    assert (misses / rows["logged_pool_gib"]).median() < 0.01
    assert misses.max() < 1.5
