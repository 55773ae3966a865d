"""From the options of offloading to a tier and its link."""

import pytest

import jsim
from jsim.config.commands import Options
from jsim.errors import InputError
from jsim.experiments.scenario import prepare
from jsim.timing.fitting.curves import fit_curves
from jsim.timing.profile import HOST_LINK
from jsim.timing.profile_file import load_profile

ALONE = {"workload": "fixed", "num_requests": 2}
SHARED = {"workload": "arxivqa", "num_requests": 12, "input_len": 2000, "output_len": 4, "max_concurrency": 1}
UNCACHED = SHARED | {"enable_prefix_caching": False}


def roles(**options):
    return prepare(Options(**ALONE, **options)).fleet.roles


def link(**options):
    return roles(kv_offloading_size=1, **options)[0].describe_offloading()["link"]


@pytest.mark.parametrize(
    ("size", "size_bytes"),
    [(2, 2 << 30), ("2", 2 << 30), (0.5, 1 << 29), (" 512 MiB", 1 << 29), ("100GB", 10**11)],
)
def test_a_size_is_gib_or_has_a_unit_and_is_stored_exactly(size, size_bytes):
    scenario = prepare(Options(**ALONE, kv_offloading_size=size))
    again = prepare(Options(**scenario.config))
    assert [each.fleet.decode.offloading.tier.size_bytes for each in (scenario, again)] == [size_bytes] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"kv_offloading_size": bad}, "number of GiB") for bad in (-1, "lots", "nan", True, 100 << 30)),
        ({"kv_offloading_size": 1, "kv_offloading_block_size": 100}, "which is 16. Try 112"),
        ({"kv_offloading_size": 1, "kv_offloading_block_size": "big"}, "tokens, or large-page"),
        ({"kv_offloading_bandwidth": 10}, "goes with --kv-offloading-size"),
        ({"kv_offloading_size": 1, "kv_offloading_bandwidth": 10, "transfer_steps": 1}, "cannot be used"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        roles(**options)


def test_only_prefill_replicas_offload_and_over_their_own_gpus():
    decode, prefill = roles(kv_offloading_size=1, prefill_replicas=1, prefill_tp=2)
    assert (decode.offloading, decode.describe_offloading(), prefill.offloading.tier.gpus) == (None, None, 2)


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"kv_offloading_size": 0, "transfer_steps": 2}, "--transfer-steps has no effect"),
        ({"kv_offloading_size": 1}, "share no prefixes"),
        (
            {"kv_offloading_size": 1, "prefill_replicas": 1, "kv_offloading_prompt_only": False},
            "--kv-offloading-prompt-only has no effect",
        ),
    ],
)
def test_what_can_do_nothing_is_named(options, warning):
    assert any(warning in each for each in prepare(Options(**ALONE, **options)).warnings)


def test_the_gpu_has_an_effect_through_its_link_alone():
    fixed = {"step_time": 0.01, "kv_cache_memory_bytes": "2GiB", "max_num_seqs": 8}
    options = Options(**SHARED, **fixed, max_num_batched_tokens=4096, gpu="l4", kv_offloading_size=1)
    assert not any("--gpu has" in each for each in prepare(options).warnings)
    assert any("--gpu has" in each for each in prepare(options.replace(transfer_steps=1)).warnings)


def test_a_gpu_has_the_link_of_its_generation(tmp_path):
    sheet = "memory_gib = 40\nmemory_gb_per_s = 900\nbf16_tflops = 160\nlink_gb_per_s = {}"
    for rate in (64, 900):
        (tmp_path / f"{rate}.toml").write_text(sheet.format(rate))
    newer, older = link(), link(gpu="a100")
    assert (newer["basis"], older["basis"], link(gpu="b200")["basis"]) == ("fitted", "estimated", "estimated")
    assert older["load_gb_per_s"] < 0.6 * newer["load_gb_per_s"]
    for like, gpus in ((newer, ("b300", tmp_path / "900.toml")), (older, ("l4", tmp_path / "64.toml"))):
        assert {link(gpu=gpu)["load_gb_per_s"] for gpu in gpus} == {like["load_gb_per_s"]}


def test_a_bandwidth_replaces_the_rates_and_keeps_the_fixed_times():
    rates = {"load_gb_per_s": 346, "store_gb_per_s": 346, "rate_given": True}
    assert link(kv_offloading_bandwidth=346) == link() | rates
    assert link(transfer_steps=1) is None


def test_a_slower_link_delays_loaded_requests():
    fast, slow = (
        jsim.run(**UNCACHED, kv_offloading_size=4, kv_offloading_bandwidth=rate).summary for rate in (50, 5)
    )
    assert fast["prefix_hit_rate"] > 0
    assert fast["ttft_s"]["mean"] < slow["ttft_s"]["mean"]


@pytest.mark.parametrize("as_rates", [False, True])
def test_a_fit_finds_each_directions_figures(tmp_path, as_rates):
    truth = dict(zip(HOST_LINK, ((5.0, 20.0), (2.0, 30.0)), strict=True))
    lines = ["direction,block_kib,gb_per_s" if as_rates else "direction,bytes,latency_us"]
    for way, (copy_us, gb_per_s) in truth.items():
        for size in (4096 << 2 * n for n in range(6)):
            us = copy_us + size / gb_per_s / 1e3
            lines.append(f"{way},{size >> 10},{size / us / 1e3}" if as_rates else f"{way},{size},{us}")
    (tmp_path / "host_copy.csv").write_text("\n".join(lines))
    profile = fit_curves(load_profile("h100"), tmp_path, "measured", "").profile
    assert {way: tuple(vars(profile.term(way).curve).values()) for way in truth} == truth
