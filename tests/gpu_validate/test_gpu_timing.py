"""`jsim gpu calibrate` and `validate`, on the CPU. No test asserts a speed."""

import json
import tomllib
from dataclasses import replace
from functools import cache
from unittest.mock import MagicMock, Mock

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import jsim
from jsim.cli import app
from jsim.experiments.scenario import prepare
from jsim.gpu_validate import stopwatch, tiny
from jsim.gpu_validate.calibration import bench, calibrate, passes
from jsim.gpu_validate.calibration.layers import Layers, Layout
from jsim.gpu_validate.calibration.starting import shipped_profile
from jsim.gpu_validate.device import Device
from jsim.gpu_validate.kernels import reference
from jsim.gpu_validate.kernels.reference import TorchAttention
from jsim.gpu_validate.memory.block_tables import first_keys
from jsim.gpu_validate.network.layers import Experts, Mlp, Pass
from jsim.gpu_validate.network.random_weights import RandomWeights
from jsim.gpu_validate.prediction import Prediction
from jsim.gpu_validate.runner import Runner
from jsim.gpu_validate.staging import Staging
from jsim.models.blocks import Heads
from jsim.models.catalog import load_model
from jsim.models.weights import count_params
from jsim.request import Request
from jsim.sim.invariants.case import budget, chunked, full, sliding
from jsim.sim.invariants.stepper import first_read
from jsim.timing.profile import TERMS
from jsim.timing.profile_file import load_profile
from tests import DATA
from tests.gpu_validate.harness import WHERE, kernels

SMALL = {"device": "cpu", "num_requests": 4, "workload": "fixed", "input_len": 150, "output_len": 6}


@pytest.fixture(autouse=True, scope="module")
def _fewest_calls():
    """As no test asserts a speed, the samples of a case are all one timing of it."""
    capture = bench.Bench.capture
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bench.Bench, "capture", lambda own, work: cache(capture(own, work)))
        patch.setattr(bench, "_CASE_S", 0)
        patch.setattr(bench, "_SAMPLE_S", 0)
        yield


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    result = CliRunner().invoke(app, ["gpu", "calibrate", "--device", "cpu", "--out", str(folder)])
    assert result.exit_code == 0
    assert "Inherited, and not measured: gemm_fp8" in result.stdout
    return folder


def test_rows_say_where_they_were_timed(calibration):
    summary = json.loads((calibration / "calibration.json").read_text())
    assert (summary["cut_short"], summary["cases_tried"]) == (None, summary["cases"])
    for table, count in summary["rows"].items():
        rows = pd.read_csv(calibration / f"{table}.csv")
        assert len(rows) == count
        assert rows["device"].str.startswith("CPU").all()
        assert rows[["driver", "kernel"]].notna().all(axis=None)


def test_a_calibration_has_the_fields_and_the_columns_that_the_release_wrote(calibration):
    released = DATA / "format-1/gpu-calibration"
    before, now = (json.loads((each / "calibration.json").read_text()) for each in (released, calibration))
    assert now.keys() >= before.keys()
    for table in released.glob("*.csv"):
        assert set(pd.read_csv(calibration / table.name)) >= set(pd.read_csv(table)), table.name


def test_a_row_is_of_one_call_without_the_warm_up():
    seconds = iter([9.0, *(n * 4e-6 for n in range(1, 12))])
    (row,) = bench.sample(bench.Repeat(lambda: (None, next(seconds)), calls=4), fewest=11)
    assert row == {"latency_us": 6, "p10_us": 2, "p90_us": 10, "samples": 11}


def test_the_profile_names_what_it_measured_and_what_it_inherited(calibration):
    profile = jsim.describe_profile(gpu=calibration / "profile.toml")
    measured = {name for name, term in profile["terms"].items() if term["basis"] == "measured"}
    assert measured == {
        *("gemm", "elementwise", "decode", "prefill", "cached_prefix", "mixed", "engine", "mapping"),
        *("split", "contiguous", "page_first", "slab_tables", "page_size", "mamba", "mamba_decode"),
        *("encoder_attention", "encoder", "shared_prefix"),
        *("state_decode", "state_prefill", "conv_decode", "conv_prefill"),
    }
    note = tomllib.loads((calibration / "profile.toml").read_text())["note"]
    assert set(note.rstrip(".").partition("here: ")[2].split(", ")) == set(TERMS) - measured
    assert not (calibration / "server.toml").exists(), "a CPU says nothing of a server"


def test_a_calibration_is_never_overwritten(calibration, tmp_path):
    with pytest.raises(jsim.InputError, match="holds a calibration already"):
        jsim.calibrate_gpu(device="cpu", out=calibration)
    (tmp_path / "gemm.csv").write_text("mine")
    with pytest.raises(jsim.InputError, match=r"gemm\.csv exists"):
        jsim.calibrate_gpu(device="cpu", out=tmp_path)


def test_a_calibration_stops_at_its_budget(tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(calibrate, "monotonic", lambda: next(ticks))
    with pytest.raises(jsim.InputError, match=r"too few cases .* Raise --time-budget"):
        jsim.calibrate_gpu(device="cpu", time_budget=32, out=tmp_path)
    summary = json.loads((tmp_path / "calibration.json").read_text())
    assert summary["cut_short"] == "time_budget"
    assert summary["seconds"] <= 34
    assert len(summary["rows"]) == 15, "every table should have had its turn"


@pytest.mark.parametrize(
    ("fault", "raised", "why"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), jsim.InputError, "memory"),
        (KeyboardInterrupt(), KeyboardInterrupt, "interrupt"),
    ],
)
def test_a_calibration_that_is_cut_short_keeps_its_rows(tmp_path, monkeypatch, fault, raised, why):
    def fail(*_):
        raise fault

    every = calibrate._cases
    monkeypatch.setattr(calibrate, "_cases", lambda *given: every(*given)[:12])
    monkeypatch.setattr(passes, "measure", fail)
    with pytest.raises(
        raised, match="ran out of memory. The rows so far are in" if why == "memory" else None
    ):
        jsim.calibrate_gpu(device="cpu", out=tmp_path)
    assert json.loads((tmp_path / "calibration.json").read_text())["cut_short"] == why
    assert sum(len(pd.read_csv(table)) for table in tmp_path.glob("*.csv")) == 12


def test_a_case_that_fails_costs_only_its_own_row(tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("cuMemMap failed: CUDA_ERROR_NOT_SUPPORTED")

    monkeypatch.setattr(calibrate.transfers, "address_space_of", fail)
    summary = jsim.calibrate_gpu(device="cpu", only=["mapping", "elementwise"], out=tmp_path)
    assert list(summary["measured"]) == ["elementwise"]
    assert "a case of mapping failed" in summary["warnings"][0]


def test_a_kernel_that_gives_wrong_outputs_is_not_timed(tmp_path, monkeypatch):
    class Careless(TorchAttention):
        def plan(self, task, reads, stage):
            return super().plan(task, reads._replace(table=reads.table + task.view.contiguous), stage)

    monkeypatch.setattr(reference, "TorchAttention", Careless)
    summary = jsim.calibrate_gpu(device="cpu", only=["contiguous", "page_first"], out=tmp_path)
    assert list(summary["measured"]) == ["page_first"]
    assert "gave a wrong output for heads of 16 in contiguous pages" in summary["warnings"][0]


def test_each_slab_has_a_table_and_no_two_layers_overlap():
    placed = Layers.place(
        bench.Bench(kernels("torch"), 1 << 22), Heads(4, 2, 16), [(40, 1)], Layout("slab_tables", 16)
    )
    starts = [
        view.keys.offset + view.keys.stride * entry
        for number, view in enumerate(placed.views)
        for entry in placed.tables[number // 8][0]
    ]
    assert (len(placed.tables), len(starts)) == (4, 32 * 3)
    assert np.diff(sorted(starts)).min() >= 2 * 16 * 2 * 16


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_pages_are_copied_whole(backend):
    pages = torch.randn(5, 5000, device=WHERE)
    expected = pages[[3, 1, 2, 3, 1]]
    kernels(backend).operators.copy_pages(pages, *torch.tensor([[3, 1], [0, 4]], device=WHERE).int())
    assert pages.equal(expected)


def test_graphs_run_all_the_same_if_they_cannot_be_uploaded(monkeypatch, caplog):
    uploads = Mock(side_effect=AttributeError("raw_cuda_graph_exec"))
    monkeypatch.setattr(stopwatch, "_upload", uploads)
    monkeypatch.setattr(stopwatch, "_capture_stream", Mock())
    monkeypatch.setattr(stopwatch.torch, "cuda", MagicMock())
    watch = stopwatch.Stopwatch(Mock(is_gpu=True), capture=True)
    assert [watch.prepare(lambda: "logits", number)()[0] for number in range(2)] == ["logits"] * 2
    assert uploads.call_count == caplog.text.count("not uploaded") == 1


def test_validate_closes_the_loop(calibration, tmp_path):
    profile = calibration / "profile.toml"
    validation = jsim.validate_gpu(gpu=profile, out=tmp_path, **SMALL)
    summary, steps = validation.summary, validation.steps

    assert (summary["backend"], summary["layout"], summary["warnings"]) == ("torch", "page_first", [])
    assert summary["measured"]["makespan_s"] == pytest.approx(steps["measured_s"].sum())
    assert summary["predicted"]["makespan_s"] == pytest.approx(steps["predicted_s"].sum())
    assert steps["prefill_tokens"].sum() == 4 * 150
    assert (steps["table_bytes"] == steps["ledger_bytes"]).all()
    assert set(steps["kind"]) == {"prefill", "mixed", "decode"}
    assert summary["predicted"]["makespan_s"] == jsim.run(**summary["config"]).summary["makespan_s"]

    stored = json.loads((tmp_path / "validation.json").read_text())
    assert stored | {"config": None} == summary | {"config": None}
    assert (tmp_path / stored["config"]["gpu"]).samefile(summary["config"]["gpu"])
    assert len(pd.read_csv(tmp_path / "steps.csv")) == len(steps)
    assert (tmp_path / "validation.png").read_bytes().startswith(b"\x89PNG")
    assert "on CPU" in str(validation)


def test_a_device_that_takes_twice_the_predicted_time_shows_that_error(monkeypatch):
    monkeypatch.setattr(Prediction, "step_s", lambda *_: 0.005)
    monkeypatch.setattr(Runner, "prepare", lambda *_: lambda: (None, 0.01))
    summary = jsim.validate_gpu(gpu="h100", **SMALL).summary
    steps = summary["step_error"]["all"]["steps"]
    assert summary["step_error"]["all"] == {"steps": steps, "median": 0.5, "p90": 0.5, "bias": -0.5}
    assert summary["measured"]["requests_per_s"] == pytest.approx(4 / (steps * 0.01))


@pytest.mark.parametrize(
    ("model", "alloc", "more"),
    [
        ("tiny-jamba", "vllm", {}),
        ("tiny-qwen3.5", "jenga:checkpoint=32", {}),
        ("tiny-mllama", "gcd", {"image_tokens": 50}),
        ("tiny-llama-4", "vattention", {}),
    ],
)
def test_every_kind_of_layer_is_replayed_with_random_weights(model, alloc, more, caplog):
    validation = jsim.validate_gpu(model=model, alloc=alloc, gpu="h100", **SMALL, **more)
    steps = validation.steps
    assert validation.summary["measured"]["completed"] == 4
    assert (steps["table_bytes"] == steps["ledger_bytes"]).all()
    assert steps["images"].sum() == 4 * bool(more)
    assert steps["mapping_s"].any() == alloc.startswith("vattention") == ("overlap=false" in caplog.text)
    assert "h100 was not calibrated on this device" in caplog.text


def test_a_replay_that_runs_out_of_memory_keeps_its_steps(tmp_path, monkeypatch):
    prepare, calls = Runner.prepare, iter(range(3))

    def failing(*arguments):
        if next(calls, None) is None:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return prepare(*arguments)

    monkeypatch.setattr(Runner, "prepare", failing)
    with pytest.raises(jsim.InputError, match=r"ran out of memory.*The steps so far are in"):
        jsim.validate_gpu(gpu="h100", out=tmp_path, **SMALL)
    summary = json.loads((tmp_path / "validation.json").read_text())
    assert (summary["cut_short"], summary["measured"], summary["step_error"]["all"]["steps"]) == (
        "memory",
        None,
        3,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "llama-3.1-8b", "tensor_parallel_size": 2}, "no tensor parallelism"),
        ({"model": "llama-3.1-8b", "quantization": "fp8"}, "no fp8 kernels"),
        ({"model": "falcon-h1-3b"}, "no Mamba-2 kernel"),
        ({"model": "gemma-3-12b", "image_tokens": 256}, "only through cross-attention"),
        ({"kv_cache_dtype": "fp8"}, "no fp8 cache"),
        ({"step_time": 1}, "no prediction to validate"),
        ({"kv_offloading_size": "1MiB"}, "does not time an offload tier"),
        ({"model": None, "served_model": ["gemma-2-2b", "llama-3.2-1b"]}, "takes one model"),
        (
            {
                "model": "tiny-gemma-2",
                "gpu": "h100",
                "alloc": "jenga:rules=artifact",
                "enable_prefix_caching": False,
                "enable_chunked_prefill": False,
            },
            "trim_prefill=false",
        ),
        ({"load_format": "real"}, "unknown load format"),
        ({"load_format": "auto", "model": "llama-3.2-1b"}, "a shape, with no weights"),
        ({"load_format": "auto", "model": "gemma-2-2b", "window": 64}, "--window"),
        ({"kv_cache_memory_bytes": "100TiB", "block_size": 1 << 20, "alloc": "paged"}, "needs 100.0 TiB"),
    ],
)
def test_what_the_harness_cannot_run_is_refused_before_anything_is_loaded(options, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.validate_gpu(**SMALL | options)


@pytest.mark.parametrize(
    ("name", "gib", "expected"),
    [
        ("NVIDIA H100 80GB HBM3", 79.2, "h100"),
        ("NVIDIA H100 PCIe", 79.2, None),
        ("NVIDIA A100-SXM4-80GB", 79.2, "a100"),
        ("NVIDIA A100-SXM4-40GB", 39.4, "a100-40gb"),
        ("NVIDIA A100-PCIE-40GB", 39.4, None),
        ("NVIDIA H100 NVL", 93.1, "h100-nvl"),
        ("NVIDIA H100", 93.1, None),
        ("NVIDIA H200", 139.7, "h200"),
        ("NVIDIA H20", 95.0, "h20"),
        ("NVIDIA H20-3e", 139.8, None),
        ("NVIDIA GH200 480GB", 95.0, None),
        ("NVIDIA GB200", 184.0, None),
        ("NVIDIA B300 SXM6 AC", 267.7, "b300"),
        ("NVIDIA A10", 22.1, None),
        ("NVIDIA GeForce RTX 4090", 23.5, "rtx4090"),
        ("NVIDIA GeForce RTX 4090 D", 23.5, None),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 95.0, "rtx-pro-6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 95.0, None),
        ("NVIDIA L40", 44.4, None),
    ],
)
def test_a_shipped_profile_is_taken_only_for_its_own_board(name, gib, expected, monkeypatch):
    monkeypatch.setattr(Device, "memory_bytes", lambda _: (0, gib * 2**30))
    profile = shipped_profile(Device(torch.device("cpu"), name, ""))
    assert (profile and profile.name) == expected


@pytest.mark.parametrize("name", ["tiny-gemma-2", "tiny-jamba", "tiny-qwen3.5"])
def test_random_weights_are_the_matrices_that_the_timing_model_counts(name, monkeypatch):
    model = load_model(tiny.resolve(name))
    model = replace(model, groups=(model.groups[0], replace(model.groups[1], borrowers=2)))
    made, matrix = [], RandomWeights._matrix
    monkeypatch.setattr(
        RandomWeights, "_matrix", lambda own, *shape: made.append(shape) or matrix(own, *shape)
    )
    RandomWeights(torch.device("cpu"), torch.float32).decoder(model)
    counted = sum(map(np.prod, made))
    assert counted == pytest.approx(count_params(model), rel=0.03)
    assert counted >= count_params(model)


def test_grouped_experts_agree_with_running_each_expert_on_its_tokens():
    torch.manual_seed(0)
    x, router, up, down = (
        torch.randn(shape).bfloat16() / 3 for shape in ((9, 16), (4, 16), (4, 32, 16), (4, 16, 16))
    )
    step = Pass(reference, {}, None, None, None)
    shares, chosen = (x @ router.T).float().softmax(1).topk(2)
    expected = [
        sum(
            share * Mlp(up[n].float(), down[n].float(), "silu")(row[None].float(), step)[0]
            for share, n in zip(*picks, strict=True)
        )
        for row, *picks in zip(x, shares, chosen, strict=True)
    ]
    for dtype in (torch.bfloat16, torch.float32):
        experts = Experts(router.to(dtype), 2, Mlp(up.to(dtype), down.to(dtype), "silu"))
        torch.testing.assert_close(
            experts(x.to(dtype), step).float(), torch.stack(expected), atol=5e-3, rtol=0
        )


@pytest.mark.parametrize("group", [full(), sliding(5), chunked(4), budget(3)])
def test_masks_agree_with_the_invariants_definition_of_each_kind(group):
    positions, request = np.arange(20), Request(0, 9)
    first = first_keys(group, positions, 0 * positions, 0 * positions + 9)
    assert first.tolist() == [first_read(group, request, position) for position in range(20)]


def test_steps_of_one_shape_are_staged_in_the_same_memory():
    stage, signatures = Staging(torch.device("cpu")), []
    for values, fixed in (([1, 2], 0), ([3, 4], 0), ([3, 4], 1), ([5], 0)):
        stage.begin()
        assert stage.put(np.array(values)).tolist() == values
        stage.fix(fixed)
        signatures.append(tuple(stage.signature))
    assert [each == signatures[0] for each in signatures] == [True, True, False, False]


def test_a_device_with_a_shipped_profile_is_set_up_once_and_with_that(monkeypatch):
    own, used = load_profile("h200"), []
    monkeypatch.setattr("jsim.gpu_validate.calibration.starting.shipped_profile", lambda _: own)
    monkeypatch.setattr("jsim.api.harness.prepare", lambda *given: used.append(given[1]) or prepare(*given))
    assert jsim.validate_gpu(**SMALL).summary["hardware"]["gpu"] == "h200"
    assert used == [own]
