from dataclasses import replace

import pytest

import jsim
from jsim.invariants.case import Case, Row, full
from jsim.models.blocks import Attention, Mlp
from jsim.models.catalog import load_model
from jsim.models.deployment import Deployment
from jsim.models.model import Model, Shape
from jsim.step import Chunk, Decodes, Request, Step
from jsim.timing.memory import footprint
from jsim.timing.predictors import OperatorTime
from jsim.timing.profile import EngineOverhead, load_profile

H100 = load_profile("h100")
GIB = 2**30


def step_ms(model, spans, prompt_len, profile=H100):
    model = load_model(model)
    nobody = Decodes(0, 0, [0] * len(model.groups), [0] * len(model.groups))
    chunks = [Chunk(Request(0, prompt_len), *span) for span in spans]
    for chunk in chunks:
        chunk.request.num_tokens = max(prompt_len, chunk.end)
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


def test_only_the_experts_that_tokens_choose_are_read():
    """One token reads 2 of Jamba's 16 experts: 12 of its 52 billion parameters."""
    one, many = (decode_ms("jamba-1.5-mini", batch, 64, OPERATORS_ONLY) for batch in (1, 48))
    assert (one, many) == pytest.approx((2 * 12e9 / 3e9, 2 * 52e9 / 3e9), rel=0.2)


def test_a_state_costs_the_same_at_any_length_and_shared_caches_are_read_by_every_layer():
    def growth(model):
        return decode_ms(model, 1, 900) - decode_ms(model, 1, 100)

    assert growth("jamba-1.5-mini") == pytest.approx(growth("llama-3.1-8b") * 4 / 32, rel=1e-3)
    assert growth("character-8b") == pytest.approx(growth("llama-3.1-8b"), rel=1e-3)


def tpot(**options):
    return jsim.run(workload="fixed", num_requests=1, **options).summary["tpot_s"]["mean"]


def test_smaller_weights_and_more_gpus_decode_faster_but_not_in_proportion():
    plain = tpot()
    assert 0.5 < tpot(quantization="fp8") / plain < 0.7
    assert 0.5 < tpot(tensor_parallel_size=2) / plain < 0.7


def test_a_draft_pays_only_if_it_is_accepted():
    never, always = (tpot(speculative_model="llama-3.2-1b", acceptance_rate=rate) for rate in (0, 1))
    assert always < tpot() < never
    assert never / always == pytest.approx(127 / 32, rel=0.01)


def test_a_result_names_what_is_only_estimated():
    summary = jsim.run(
        workload="fixed", num_requests=1, model="jamba-1.5-mini", tensor_parallel_size=2
    ).summary
    assert summary["hardware"]["estimated_terms"] == ["experts", "state layers", "all-reduce"]


@pytest.mark.parametrize(
    ("dimensions", "memory_bytes", "budget", "logged_gib"),
    [
        ((32, 4096, 11008, 32, 32, 32000), H100.memory_bytes, 4096, 58.12),
        ((48, 8192, 22016, 64, 8, 32000), H100.memory_bytes, 4096, 7.43),
        ((32, 4096, 14336, 32, 8, 128256), 25_250_627_584, 2048, 2588 * 2 / 1024),
    ],
    ids=["llama-2-7b", "codellama-34b", "llama-3.1-8b on a 4090"],
)
def test_pools_agree_with_vllm_logs(dimensions, memory_bytes, budget, logged_gib):
    layers, hidden, intermediate, heads, kv_heads, vocabulary = dimensions
    group = full(layers=layers).with_mixer(Attention(heads, kv_heads, 128))
    model = Model("logged", 4096, (group,), Shape(hidden, vocabulary, mlps=(Mlp(layers, intermediate),)))
    used = footprint(Deployment(model, model, None, 1), budget, 256)
    assert (0.9 * memory_bytes - used.total_bytes) / GIB == pytest.approx(logged_gib, rel=0.02)
