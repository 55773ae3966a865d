"""The GPUs that ship with only a data sheet."""

import re

import pytest

import jsim
from jsim.config.server import GPUS
from jsim.timing.profile_file import load_profile, shipped_names

BY_DATA_SHEET = GPUS.split("; ")[1].removeprefix("by their data sheets ").split(", ")


def summary(gpu, **options):
    return jsim.run(workload="fixed", num_requests=1, output_len=4, gpu=gpu, **options).summary


def all_reduce_us(gpu, gpus):
    """Of a step of 2,048 tokens of Llama-3.1-8B."""
    return load_profile(gpu).term(f"all_reduce_{gpus}").curve.time_us(2048 * 4096 * 2)


def test_the_help_names_every_shipped_gpu():
    assert set(re.findall(r"[\w-]+", GPUS)) >= set(shipped_names())


@pytest.mark.parametrize("gpu", BY_DATA_SHEET)
def test_nothing_of_a_data_sheet_is_called_fitted(gpu):
    terms = jsim.describe_profile(gpu=gpu)["terms"]
    assert {term["basis"] for name, term in terms.items() if name != "front_end"} == {"estimated", "unpriced"}
    hardware = summary(gpu.upper())["hardware"]
    assert (hardware["gpu"], hardware["step_times"]) == (gpu, "estimated")


@pytest.mark.parametrize(
    ("gpu", "engine", "limits"),
    [
        ("a100-40gb", "vllm:0.30", (256, 2048)),
        ("rtx5090", "vllm:0.30", (256, 2048)),
        ("rtx-pro-6000", "vllm:0.30", (1024, 8192)),
        ("mi300x", "vllm:0.30", (1024, 16384)),
        ("b200", "vllm:0.30", (1024, 16384)),
        ("b200", "vllm:0.19", (1024, 8192)),
    ],
)
def test_the_default_limits_are_those_of_vllm(gpu, engine, limits):
    config = summary(gpu, engine=engine)["config"]
    assert (config["max_num_seqs"], config["max_num_batched_tokens"]) == limits


@pytest.mark.parametrize("gpu", ["a10g", "rtx4090", "rtx5090", "rtx-pro-6000", "h100-nvl"])
def test_four_cards_on_pcie_share_the_bus(gpu):
    assert 0.4 < all_reduce_us(gpu, 4) / all_reduce_us("l40s", 4) <= 1


def test_a_bridge_is_fastest_for_a_pair_and_a_mesh_for_all_eight():
    assert all_reduce_us("h100-nvl", 2) < 1.5 * all_reduce_us("h100", 2)
    assert all_reduce_us("mi300x", 2) > all_reduce_us("mi300x", 4) > all_reduce_us("mi300x", 8)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("RTX 4090", "rtx4090"),
        ("5090", "rtx5090"),
        ("H100 NVL", "h100-nvl"),
        ("A100 40GB", "a100-40gb"),
        ("RTX PRO 6000", "rtx-pro-6000"),
        ("mi300", "mi300x"),
        ("a100-80gb", "a100"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("A100-SXM4-40GB", "a100-40gb"),
        ("NVIDIA GeForce RTX 4090", "rtx4090"),
    ],
)
def test_a_name_as_people_write_it_gets_the_right_suggestion(typed, meant):
    with pytest.raises(jsim.InputError, match=f"Did you mean '{meant}'"):
        load_profile(typed)


def test_a_report_says_that_the_times_are_estimates():
    result = jsim.run(workload="fixed", num_requests=1, gpu="rtx4090")
    assert "the rtx4090 profile, which is an estimate" in " ".join(str(result).split())


def test_no_estimate_runs_4_bit_experts_faster_than_marlin_was_timed():
    rates = {gpu: load_profile(gpu).term("experts_int4").curve.flops_per_us for gpu in BY_DATA_SHEET}
    assert (
        max(rates.values())
        == rates["h100-nvl"]
        == load_profile("h100").term("experts_int4").curve.flops_per_us
    )
    assert rates["h20"] == load_profile("h20").term("experts").curve.flops_per_us
