"""`jsim gpu check` passes on sound allocators, and fails on each kind of fault that it is there for."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from typer.testing import CliRunner

import jsim
from jsim.allocators.jenga import Jenga
from jsim.allocators.paged import Paged
from jsim.cache.points import PointIndex
from jsim.cli import app
from jsim.gpu_validate.checking import workload
from jsim.gpu_validate.content import token_ids
from jsim.gpu_validate.memory.poison import Poison
from jsim.gpu_validate.network.pretrained import tiny_model
from jsim.policies.sliding import SlidingWindow
from jsim.sim.invariants.case import Case, Row
from tests.gpu_validate.harness import DEVICE

ON = DEVICE.where.type
CACHING = ("gcd", "max", "jenga", "marconi", "static", "ideal", "vattention:unmap=true,alias=true")
KINDS = {
    "tiny-gemma-2": {"full", "sliding"},
    "tiny-jamba": {"full", "state"},
    "tiny-mllama": {"full", "cross"},
}
WITHOUT_TIER = {
    "tiny-gemma-2": ("vattention", "reserve"),
    "tiny-jamba": ("vattention", "reserve", "paged"),
    "tiny-mllama": ("vattention", "reserve", "vllm"),
}


def check(model, alloc, **options):
    (row,) = jsim.check_gpu(device=ON, model=model, alloc=alloc, **options)
    return row


@pytest.fixture
def without_tier(monkeypatch):
    monkeypatch.setattr("jsim.gpu_validate.checking.check.offloading_case", lambda _: None)


@pytest.fixture
def two_short_requests(monkeypatch, without_tier):
    """A question, and a second turn that shares its prefix. Both are longer than any window here."""
    monkeypatch.setattr(workload, "_DOCUMENTS", {"b": 25})
    monkeypatch.setattr(workload, "_QUESTIONS", ((0, "b", 8, 2),))


def test_every_allocator_gives_the_reference_logits_under_stress(tmp_path):
    result = CliRunner().invoke(app, ["gpu", "check", "--device", ON, "--json", "--out", str(tmp_path)])
    rows = json.loads(result.stdout)

    assert (result.exit_code, len(rows)) == (0, 36)
    assert json.loads((tmp_path / "check.json").read_text())["runs"] == rows
    for row in rows:
        assert row["passed"]
        assert 0 < row["max_logit_error"] < 1e-4
        assert row["preemptions"] or row["alloc"] == "reserve"
        assert (row["prefix_hit_rate"] and row["evicted_tokens"]) or row["alloc"] not in CACHING
        tier = row["offloading"]
        assert bool(tier) == (row["alloc"] not in WITHOUT_TIER[row["model"]])
        if tier:
            assert set(tier["loaded_pages"]) == KINDS[row["model"]]
            assert all((tier["loaded_tokens"], tier["evicted_bytes"], *tier["loaded_pages"].values()))
    assert {row["offloading"]["pages_per_block"] for row in rows if row["offloading"]} > {1, 2}
    layouts = {row["alloc"]: row["layout"] for row in rows if row["model"] == "tiny-gemma-2"}
    assert [layouts[name] for name in ("paged", "vllm", "jenga", "gcd", "vattention", "reserve")] == [
        *("layer_first", "layer_first", "page_first", "split", "contiguous", "contiguous")
    ]


@pytest.mark.usefixtures("without_tier")
@pytest.mark.parametrize(
    ("model", "alloc"),
    [
        *((model, alloc) for model in ("tiny-llama-4", "tiny-qwen3.5") for alloc in ("jenga", "vllm", "gcd")),
        ("tiny-qwen3.5", "marconi"),
        ("tiny-gemma-2", "vattention:sliced=true,eager=40,unmap=true"),
        ("tiny-mllama", "vattention:defer=false"),
        ("tiny-jamba", "reserve:length=pow2,buddy=true"),
        ("tiny-gemma-2", "examples/partitions.py"),
    ],
)
def test_chunked_attention_delta_net_other_options_and_a_plug_in(model, alloc):
    assert check(model, alloc)["passed"]


@pytest.mark.usefixtures("two_short_requests")
@pytest.mark.parametrize("model", ["tiny-gemma-2", "tiny-jamba", "tiny-mllama"])
def test_triton_serves_a_model_from_real_virtual_memory(model, monkeypatch):
    """With two short requests, as the interpreter is slow.

    It is slowest at a parallel scan, which test_kernels.py checks, so here a prefill goes token by token.
    """
    pytest.importorskip("triton")
    from jsim.gpu_validate.kernels import triton_states

    if not DEVICE.is_gpu:
        monkeypatch.setattr(triton_states, "_PREFILL", triton_states._DECODE)
    row = check(model, "vattention:unmap=true,alias=true", backend="triton")
    assert (row["backend"], row["passed"]) == ("triton", True)
    assert row["prefix_hit_rate"] > 0, "the second request should read the first's rows"


@pytest.mark.usefixtures("without_tier")
def test_it_fails_when_a_window_is_freed_one_page_early(monkeypatch):
    assert check("tiny-gemma-2", "jenga:lag=0")["passed"]
    first_kept, release_of = SlidingWindow.first_kept, SlidingWindow.release_of
    monkeypatch.setattr(SlidingWindow, "first_kept", lambda own, at, size: first_kept(own, at + size, size))
    monkeypatch.setattr(
        SlidingWindow, "release_of", lambda own, slot, size: release_of(own, slot, size) - size
    )
    assert not check("tiny-gemma-2", "jenga:lag=0")["passed"]


@pytest.mark.usefixtures("without_tier")
def test_it_fails_when_two_pages_overlap(monkeypatch):
    address = Jenga.address
    monkeypatch.setattr(
        Jenga, "address", lambda own, group, page: address(own, group, 2 if page == 3 else page)
    )
    result = CliRunner().invoke(
        app, ["gpu", "check", "--device", ON, "--model", "tiny-mllama", "--alloc", "jenga"]
    )
    assert result.exit_code == 1
    assert "FAILS" in result.stdout


@pytest.mark.parametrize(("allocator", "shift"), [(Paged, -512), (Paged, 1 << 30), (Jenga, 1 << 30)])
def test_it_fails_when_a_page_is_out_of_line_or_outside_the_pool(monkeypatch, allocator, shift):
    address = allocator.address
    monkeypatch.setattr(
        allocator, "address", lambda own, group, page: address(own, group, page) + shift * (page == 3)
    )
    row = check("tiny-gemma-2", allocator.__name__.lower())
    assert not row["passed"]
    assert row["failure"].startswith("page 3 of table")


@pytest.mark.usefixtures("without_tier")
def test_it_fails_when_a_state_is_restored_from_the_wrong_checkpoint(monkeypatch):
    longest = PointIndex.longest

    def one_too_early(own, request, *bounds):
        length, page = longest(own, request, *bounds)
        earlier, other = longest(own, request, length - 1, 1) if length > 1 else (0, page)
        return length, other if earlier and not request.num_computed else page

    monkeypatch.setattr(PointIndex, "longest", one_too_early)
    row = check("tiny-jamba", "jenga")
    assert not row["passed"]
    assert row["max_logit_error"] > 0.01, "it should be a real state, and not NaN"


@pytest.mark.usefixtures("without_tier")
def test_whatever_is_neither_held_nor_cached_is_nan(monkeypatch):
    spread, shortfalls = Poison.spread, []

    def counted(own, cache):
        spread(own, cache)
        held, _, _, _, cached, *_ = cache.allocator.usage()
        whole = len(own._pool.bytes) // 4 * 4
        shortfalls.append(
            held + cached - 4 * int(own._pool.bytes[:whole].view(torch.float32).isfinite().sum())
        )

    monkeypatch.setattr(Poison, "spread", counted)
    for alloc in ("jenga", "vllm", "gcd"):
        check("tiny-gemma-2", alloc)
    assert min(shortfalls) >= 0


@pytest.mark.usefixtures("two_short_requests")
def test_a_checkpoint_on_disk_is_checked_and_replayed_with_its_own_weights(tmp_path):
    tiny_model("tiny-gemma-2", 1).save_pretrained(tmp_path)
    assert check(tmp_path, "jenga", block_size=5)["passed"]

    small = {
        "num_requests": 2,
        "input_len": 20,
        "output_len": 3,
        "kv_cache_memory_bytes": "1MiB",
        "gpu": "h100",
    }
    replay = jsim.validate_gpu(device=ON, model=tmp_path, load_format="auto", workload="fixed", **small)
    assert (replay.summary["weights"], replay.summary["measured"]["completed"]) == ("checkpoint", 2)

    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(jsim.InputError, match="cannot load the weights"):
        check(tmp_path, "jenga")


def test_tokens_agree_just_where_the_trace_says_so():
    rows = [Row(0, 40, 9, "aab"), Row(0, 40, 9, "aac"), Row(0, 40, 9)]
    first, second, third = (
        token_ids(Case(rows, (), 0, trace_block_size=10).trace(), n, 50_000) for n in range(3)
    )
    assert np.flatnonzero(first == second).tolist() == list(range(20))
    assert not (first == third).any()
    assert len(set(first)) == len(first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "--device must be cuda, cuda:N or cpu"),
        ({"backend": "tritn"}, "Did you mean 'triton'"),
        ({"model": "llama-3.1-8b"}, "is a shape, with no weights"),
        ({"model": "deepseek-v3"}, "Try --quantization none|latent attention"),
        ({"model": "tiny-gemma"}, "Did you mean 'tiny-gemma-2'"),
        ({"alloc": "vattention:page=2K"}, "Set vattention:page="),
    ],
)
def test_bad_input_gets_a_message(options, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.check_gpu(**{"device": ON, "model": "tiny-gemma-2", "alloc": "paged"} | options)


@pytest.mark.skipif(DEVICE.is_gpu, reason="of a machine with no GPU")
@pytest.mark.parametrize(
    "command", [jsim.check_gpu, jsim.calibrate_gpu, jsim.validate_gpu, jsim.run_gpu_campaign]
)
def test_without_cuda_it_says_what_to_install(command):
    with pytest.raises(jsim.InputError, match=r"Install a.* CUDA.*--device cpu"):
        command()


def test_without_torch_it_says_what_to_install_and_the_rest_works():
    def without_torch(*arguments):
        program = "import sys; sys.modules['torch'] = None; from jsim.cli import main; main()"
        return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)

    for command in ("check", "calibrate", "validate"):
        refused = without_torch("gpu", command)
        assert refused.returncode == 2
        assert refused.stderr.startswith("Error: jsim gpu needs torch, which is not installed: pip install")
    assert without_torch("run", "--workload", "fixed", "--num-requests", "2").returncode == 0


@pytest.mark.usefixtures("two_short_requests")
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("mistral", {"sliding_window": 9}),
        ("ministral", {"sliding_window": 9, "layer_types": ["full_attention", "sliding_attention"]}),
        ("qwen2", {}),
        ("qwen3", {}),
    ],
)
def test_checkpoints_of_the_plain_families_load(tmp_path, family, settings):
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes, **heads, **settings))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    assert check(tmp_path, "jenga")["passed"]
