from dataclasses import replace

import pytest

from jsim.models.catalog import load_model
from jsim.models.model import Model, Shape
from jsim.step import Chunk, Decodes, Request, Step
from jsim.timing.memory import footprint
from jsim.timing.predictors import OperatorTime
from jsim.timing.profile import EngineOverhead, load_profile
from tests.cases import Case, Row, full

H100 = load_profile("h100")
GIB = 2**30


def step_ms(model, spans, prompt_len, profile=H100):
    model = load_model(model)
    nobody = Decodes(0, 0, [0] * len(model.groups), [0] * len(model.groups))
    chunks = [Chunk(Request(0, prompt_len), *span) for span in spans]
    return OperatorTime(model, profile).execute(Step(nobody, chunks, [])) / 1e9


def decode_ms(model, batch, length, profile=H100):
    return step_ms(model, [(length - 1, length)] * batch, 1, profile)


OPERATORS_ONLY = replace(H100, engine=EngineOverhead(1, 0))


@pytest.mark.parametrize(
    ("batch", "length", "fitted_ms"), [(1, 1024, 6.24), (8, 1280, 6.69), (32, 1280, 8.19), (128, 2304, 19.9)]
)
def test_decode_follows_the_fitted_curves(batch, length, fitted_ms):
    assert decode_ms("llama-3.1-8b", batch, length, OPERATORS_ONLY) == pytest.approx(fitted_ms, rel=0.01)


def test_prefill_follows_the_fitted_curves():
    assert step_ms("llama-3.1-8b", [(0, 2048)], 2048, OPERATORS_ONLY) == pytest.approx(43.6, rel=0.02)


def test_the_engine_correction():
    raw = decode_ms("llama-3.1-8b", 8, 1280, OPERATORS_ONLY)
    assert decode_ms("llama-3.1-8b", 8, 1280) == pytest.approx(1.134 * raw - 0.13)


def test_past_the_window_only_full_layers_get_slower():
    def decode(length):
        return decode_ms("ministral-8b", 4, length)

    def prefill(length):
        return step_ms("ministral-8b", [(length, length + 8192)], 10**6)

    for time in (decode, prefill):
        assert (time(70_000) - time(60_000)) / (time(20_000) - time(10_000)) == pytest.approx(
            9 / 36, rel=0.01
        )


def test_stretches_are_priced_exactly_as_their_steps():
    model = load_model("gemma-2-9b")
    rows = [Row(0, 4000, 300), Row(0.5, 100, 200), Row(0.9, 5000, 50)]
    case = Case(rows, model.groups, 10 * GIB, alloc="jenga", block_size=16)
    predictor = OperatorTime(model, H100)

    class StepByStep:
        execute = staticmethod(predictor.execute)

    fast, slow = (case.build(executor)[0].run() for executor in (predictor, StepByStep()))
    assert (fast.ttft_s, fast.e2e_s) == (slow.ttft_s, slow.e2e_s)


@pytest.mark.parametrize(
    ("layers", "shape", "memory_bytes", "budget", "logged_gib"),
    [
        (32, Shape(4096, 11008, 32, 32, 128, 32000, False), H100.memory_bytes, 4096, 58.12),
        (48, Shape(8192, 22016, 64, 8, 128, 32000, False), H100.memory_bytes, 4096, 7.43),
        (32, load_model("llama-3.1-8b").shape, 25_250_627_584, 2048, 2588 * 2 / 1024),
    ],
    ids=["llama-2-7b", "codellama-34b", "llama-3.1-8b on a 4090"],
)
def test_pools_agree_with_vllm_logs(layers, shape, memory_bytes, budget, logged_gib):
    used = footprint(Model("logged", 4096, (full(shape.kv_bytes_per_token, layers),), shape), budget, 256)
    assert (0.9 * memory_bytes - used.total_bytes) / GIB == pytest.approx(logged_gib, rel=0.02)
