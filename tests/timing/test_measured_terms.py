"""Fitting the tables that the harness writes, and where their terms apply."""

from itertools import product

import pandas as pd
import pytest

import jsim
from jsim.gpu_validate.calibration.profiles import Fits
from jsim.models.blocks import Encoder
from jsim.models.catalog import load_model
from jsim.models.toml_file import to_toml
from jsim.timing.curves.layers import EncoderFactors
from jsim.timing.curves.paging import KernelFactors
from jsim.timing.curves.server import EngineOverhead
from jsim.timing.dense import encoder_us
from jsim.timing.fitting.passes import Batch, operators_us
from jsim.timing.profile import TERMS, Profile, Term, Terms
from jsim.timing.profile_file import load_profile
from tests import ROOT

SLOWER = {("split", 16): (1.3, 1.1), ("layer_first", 1): (1.5, 1.2), ("layer_first", 64): (1.0, 1.0)}


def fitted(folder, **tables):
    for name, rows in tables.items():
        pd.DataFrame(rows).to_csv(folder / f"{name}.csv", index=False)
    profile = jsim.fit_profile(tables=folder, gpu="h100", measured=True, out=folder / "mine.toml")
    return {name: profile["terms"][name]["curve"] for name in profile["fitted"]}


@pytest.fixture
def layouts():
    heads = {"head_dim": 128, "q_heads": 32, "kv_heads": 8}
    return [
        heads
        | {"layout": layout, "block_size": size, "batch": batch, "new_tokens": new}
        | {"baseline_us": 100.125 * batch, "latency_us": 100.125 * batch * factors[new == 1]}
        for ((layout, size), factors), batch, new in product(SLOWER.items(), (1, 2, 4), (1, 512))
    ]


def test_a_layout_and_a_page_size_are_ratios_to_their_baseline(tmp_path, layouts):
    assert fitted(tmp_path, attention_layouts=layouts) == {
        "split": {"prefill": 1.3, "decode": 1.1},
        "page_size": {"block_size": [1, 64], "prefill": [1.5, 1], "decode": [1.2, 1]},
    }


def test_a_layouts_factor_is_not_carried_to_another_gpu():
    slow = Term(KernelFactors(2, 2), "measured", "")
    base, other = load_profile("h100").with_terms({"split": slow}), load_profile("h200")
    assert Profile("same", base.sheet, {}, base).term("split") == slow
    elsewhere = Profile("other", other.sheet, {}, base).term("split")
    assert (elsewhere.curve, elsewhere.basis) == (KernelFactors(1, 1), "unpriced")


def test_calls_for_pages_smaller_than_any_measured_are_still_estimates(tmp_path):
    rows = [
        {"call": call, "page_bytes": 2 << 20, "latency_us": us} for call, us in (("map", 90), ("unmap", 50))
    ]
    assert fitted(tmp_path, mapping=rows * 3) == {
        "mapping": {"page_bytes": [2 << 20], "map_us": [90], "unmap_us": [50]}
    }

    def bases(alloc):
        terms = jsim.run(workload="fixed", num_requests=1, gpu=tmp_path / "mine.toml", alloc=alloc).summary
        return {name: basis for name, basis in terms["hardware"]["terms"].items() if "mapping" in name}

    assert bases("vattention") == {"mapping": "measured"}
    assert bases("vattention:page=64K") == {"mapping_small": "estimated"}


def test_whole_passes_give_what_operators_lose_together(tmp_path):
    (tmp_path / "model.toml").write_text(to_toml(load_model("ministral-8b")))
    batches = [Batch(decodes, 2000, chunk) for decodes, chunk in product((1, 16, 200), (0, 512, 4096))]
    rows = pd.DataFrame(batches)
    alone_us = pd.Series(operators_us(tmp_path, load_profile("h100"), rows))
    rows["latency_us"] = 1.2 * alone_us + 300 + [4 * len(batch.chunks()) for batch in batches]
    expected = EngineOverhead(scale=1.2, offset_us=300, sequence_us=4)
    assert fitted(tmp_path, passes=rows)["engine"] == pytest.approx(vars(expected), rel=0.01)


def test_only_what_holds_for_any_engine_reaches_the_servers_profile():
    start, ours = load_profile("h100"), Term(EncoderFactors(1.5), "measured", "ours")

    def taken(backend, measured):
        fitted = start.with_terms(dict.fromkeys(measured, ours))
        server = Fits(start, "H100", backend, fitted, dict.fromkeys(measured)).server()
        assert server.term("encoder").curve.sdpa_factor == start.term("encoder").curve.sdpa_factor
        return {name for name, term in server.own.items() if term.source == "ours"}

    of_any = {
        "split",
        "contiguous",
        "page_first",
        "slab_tables",
        "page_size",
        "elementwise",
        "mapping",
        "encoder",
        "shared_prefix",
        "host_to_device",
        "device_to_host",
    }
    assert taken("triton", TERMS) == taken("flash4", TERMS) == of_any
    assert taken("flash3", TERMS) == of_any | {"cached_prefix", "mixed"}
    assert taken("flash3", ["mixed", "cached_prefix", "encoder", "split"]) == {"split"}


def test_the_tables_of_slabs_cost_only_a_page_that_has_several(tmp_path):
    (path := tmp_path / "slow.toml").write_text('base = "h100"\n[slab_tables]\nprefill = 2\ndecode = 2\n')

    def slowdown(alloc):
        case = {"workload": "fixed", "num_requests": 2, "model": "ministral-8b", "alloc": alloc}
        return jsim.run(gpu=path, **case).summary["makespan_s"] / jsim.run(**case).summary["makespan_s"]

    assert slowdown("slab") > slowdown("jenga") == 1


def test_the_encoder_is_a_factor_on_its_operators(tmp_path):
    rows = []
    for width, images in product((512, 1024), (1, 4)):
        alone_us = encoder_us(Encoder(8, width, 4 * width, 16), [1024] * images, Terms(load_profile("h100")))
        shape = {"layers": 8, "hidden": width, "inter": 4 * width, "heads": 16}
        rows.append(shape | {"batch": images, "seq_len": 1024, "latency_us": 1.25 * alone_us})
    assert fitted(tmp_path, encoder=rows) == {"encoder": {"factor": 1.25, "sdpa_factor": 1}}


def test_the_committed_rows_give_the_committed_profile():
    folder = ROOT / "benchmarks/data/h200"
    start = load_profile("h200")
    again = Fits(start, "H200", "triton", start).with_rows(folder / "1-calibration", {"driver": ""}).errors
    stored = load_profile(str(folder / "profile.toml")).own
    assert set(again) == set(stored)
    for name, term in stored.items():
        assert again[name] == pytest.approx(term.error, abs=0.005), name
