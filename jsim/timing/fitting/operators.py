"""Which rows each term is fitted to, and how its curve predicts them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from jsim.allocators.device import MappingCalls
from jsim.models.blocks import Encoder
from jsim.models.model import BF16_BYTES
from jsim.models.quantization import FP8, MXFP4, NVFP4
from jsim.timing.curves.layers import (
    AllReduce,
    Experts,
    Factor,
    Gemm,
    QuantizedGemm,
    Recurrence,
    Traffic,
    Work,
)
from jsim.timing.curves.numbers import Number
from jsim.timing.curves.paging import HostCopy, KernelFactors, MappingTimes, PageSizes
from jsim.timing.curves.server import EngineOverhead
from jsim.timing.dense import encoder_us
from jsim.timing.fitting import attention
from jsim.timing.fitting.passes import operators_us
from jsim.timing.fitting.solver import Rows
from jsim.timing.fitting.tables import GDN, HEADS, TABLES
from jsim.timing.profile import HOST_LINK, Profile, Terms

_FP32_BYTES = 4
_GEMM_TILE = {"tile_rows": 16}  # the fewest that a tensor core multiplies at once
# Left free, the sharpness falls to make up for short rows, and long chunks run beyond the GPU's peak.
_PREFILL = {"sharpness": 4.0}


@dataclass(frozen=True)
class Operator:
    term: str
    table: str
    where: str
    """A pandas query."""
    shape: tuple[str, ...]
    """Rows that agree in these columns are held out together."""
    guess: tuple[float, ...]
    """Of the curve's first coefficients that are not `fixed`. Any others keep their defaults."""
    predict: Callable[..., Number]
    """From the curves that it `needs`, its own curve, and the rows."""
    regimes: Sequence[str] = ()
    """Queries that some row must meet. Without one, a rate that matters in serving would be left loose."""
    needs: Sequence[str] = ()
    """Terms that are fitted before it."""
    baseline: Callable[[Profile, Rows], Number] | None = None
    """For a term that multiplies the time of those before it: that time, as the column `baseline_us`."""
    fixed: Mapping[str, float] = field(default_factory=dict)
    """Coefficients that are not fitted."""
    by_size: str = ""
    """For a term that is no curve but two figures for each size: the column of sizes."""


def operators(start: Profile, folder: Path) -> Iterator[Operator]:
    """In the order of fitting. Of two for one term, the second is for rows that are too few for the first."""
    sheet = start.sheet
    flops, memory = sheet.bf16_tflops * 0.8e6, sheet.memory_gb_per_s * 900  # in a microsecond, as guesses
    yield from _weights(flops, memory)
    yield from _attention(flops, memory)
    yield from _states(flops, memory)
    guess, regimes = (5, sheet.link_gb_per_s * 300, 2e6, 10), ("elements <= 1e5", "elements >= 4e6")
    for gpus in (2, 4, 8):
        where = f"num_gpus == {gpus} and mode != 'eager'"
        yield Operator(f"all_reduce_{gpus}", "allreduce", where, ("elements",), guess, _all_reduce, regimes)
    yield from _batches(start)
    yield Operator("encoder", "encoder", "batch > 0", ("hidden",), (1,), _factor, baseline=_tower)
    yield from _comparisons()
    for way in HOST_LINK:
        where, regimes = f"direction == '{way}' and method != 'kernel'", ("bytes <= 1e5", "bytes >= 2e6")
        yield Operator(way, "host_copy", where, ("bytes",), (3, 50), _host_copy, regimes)
    where = "(decodes > 0 and decode_len > 1) or (decodes == 0 and seq_len > 0)"
    regimes, alone = ("seq_len == 0", "seq_len > 0"), partial(operators_us, folder)
    shape = ("decodes", "seq_len")
    yield Operator("engine", "passes", where, shape, (1, 30, 1), _engine, regimes, baseline=alone)


def _weights(flops: float, memory: float) -> Iterator[Operator]:
    regimes = ("m <= 16 and n * k >= 1e7", "m >= 512 and n * k >= 1e7")
    guess: tuple[float, ...] = (3, flops, memory, 3.0, 2 * memory, 2e-4)
    yield Operator("gemm", "gemm", "dtype == 'bf16'", ("n", "k"), guess, _gemm, regimes, fixed=_GEMM_TILE)
    for dtype, size in (("fp8", FP8), ("nvfp4", NVFP4)):
        # The fp8 kernel is up to twice as slow for other sizes than those to which a CUDA graph pads a batch.
        where, predict = f"dtype == '{dtype}' and (m <= 2 or m % 4 == 0)", partial(_quantized_gemm, size)
        guess = (3, flops * BF16_BYTES / size, memory, 3.0, 2 * memory, 2e-4, memory, 0.005)
        yield Operator(f"gemm_{dtype}", "gemm", where, ("n", "k"), guess, predict, regimes, fixed=_GEMM_TILE)
    # Mildly skewed routing is the nearest to a real model's. The table has no column for experts that lack a
    # gate, which the loss's robustness has to bear.
    routed, layer = "routing in ('power_law_1.01', '')", ("hidden", "inter", "experts")
    guess, regimes = (30, flops, memory, 1.2, 1.2, memory / 4), ("tokens <= 16", "tokens >= 512")
    for term, where, size, shape in (
        ("experts", "dtype == 'bf16' and kernel != 'marlin'", BF16_BYTES, layer),
        ("experts_mxfp4", "dtype == 'w4a16_mxfp4' and kernel != 'marlin'", MXFP4, (*layer, "tp")),
        ("experts_int4", "dtype != 'bf16' and kernel == 'marlin'", MXFP4, (*layer, "tp")),
        ("experts_nvfp4", "dtype == 'nvfp4' and kernel != 'marlin'", NVFP4, layer),
    ):  # where the tables have only a layer or two, each way of splitting one is a shape
        yield Operator(term, "moe", f"{where} and {routed}", shape, guess, partial(_experts, size), regimes)
    where = f"dtype == 'fp8_block' and {routed}"
    yield Operator("experts_quantized", "moe", where, layer, (1,), _experts_fp8, regimes, ("experts",))
    yield Operator("elementwise", "elementwise", "bytes > 0", ("bytes",), (4, memory, 1), _elementwise)


def _attention(flops: float, memory: float) -> Iterator[Operator]:
    guess: tuple[float, ...]
    for suffix, dtype, size in (("", "bf16", BF16_BYTES), ("_fp8", "fp8", 1)):
        where, predict = f"kv_dtype == '{dtype}'", partial(attention.decode_us, size)
        guess = (11, 0.006, 60, 2e4, 4e5, 1.2, memory, 1)
        regimes = ("batch * seq_len <= 1024", "batch * seq_len >= 32768")
        yield Operator(f"decode{suffix}", "attention_decode", where, HEADS, guess, predict, regimes)
        where, predict = f"{where} and 8 * cached <= seq_len", partial(attention.prefill_us, size)
        guess = (12, 1.5 * flops, 100, 8e-5, 6e3, memory / 4, 100, 70)
        regimes = ("batch * seq_len <= 256", "seq_len >= 2048")
        yield Operator(
            f"prefill{suffix}", "attention_prefill", where, HEADS, guess, predict, regimes, fixed=_PREFILL
        )
    shape, guess = ("head_dim", "heads"), (8, flops / 2, memory)
    yield Operator("encoder_attention", "attention_encoder", "batch > 0", shape, guess, _encoder_attention)


def _states(flops: float, memory: float) -> Iterator[Operator]:
    state = ("num_v_heads", "head_k_dim", "head_v_dim"), _FP32_BYTES
    for term, kernel, guess, predict in (
        ("state_decode", "fused_recurrent", (4, memory, 2), partial(_state_decode, *state)),
        ("state_prefill", "chunk", (9, flops / 20, 0.05, memory), partial(_state_prefill, *state)),
        ("conv_decode", "causal_conv1d_update", (2, memory, 1), _convolution),
        ("conv_prefill", "causal_conv1d_fn", (3, memory, 1), _convolution),
    ):
        yield Operator(term, "gdn", f"kernel.str.startswith('{kernel}')", GDN, guess, predict)
    shape, guess = ("inner_size", "state_size"), (9, flops / 800, 0.05, memory)
    prefill, decode = (partial(each, shape, BF16_BYTES) for each in (_state_prefill, _state_decode))
    yield Operator("mamba", "mamba", "seq_len > 1", shape, guess, prefill, ("seq_len >= 512",))
    yield Operator("mamba_decode", "mamba", "seq_len == 1", shape, (4, memory, 2), decode)


def _batches(start: Profile) -> Iterator[Operator]:
    """Those that are not all alike: chunks over a prefix, chunks beside decodes, and decodes that share."""
    shape, needs = (*HEADS, "seq_len", "cached"), ("prefill", "decode")
    prefix = partial(
        Operator, "cached_prefix", "attention_prefill", "cached > 0 and kv_dtype != 'fp8'", shape
    )
    regimes: tuple[str, ...] = ("seq_len <= 64 and cached >= 4096", "seq_len >= 512")
    splits = start.term("cached_prefix").curve.split_tiles > 1  # or else its GPU's kernel has no such thing
    guess = (100, 100, 200) if splits else (100,)
    yield prefix(guess, attention.over_prefix_us, regimes, needs, fixed={"factor": 1.0})
    yield prefix((1,), attention.over_prefix_us, (), needs, fixed=_tiling(start, "cached_prefix"))
    mixed = partial(Operator, "mixed", "attention_mixed", "decodes > 0", shape)
    regimes = ("decodes <= 4 and decode_len >= 4096", "decodes >= 16", "seq_len <= 64")
    yield mixed((0.5, 40), attention.mixed_us, regimes, (*needs, "cached_prefix"), fixed={"factor": 1.0})
    yield mixed((1,), attention.mixed_us, (), (*needs, "cached_prefix"), fixed=_tiling(start, "mixed"))
    case, where = (*HEADS, "batch", "seq_len", "shared"), "batch > prefixes"
    yield Operator(
        "shared_prefix", "attention_shared", where, case, (0.5, 1e7), attention.shared_us, (), ("decode",)
    )


def _tiling(start: Profile, term: str) -> dict[str, float]:
    """Rows that cannot show how a kernel deals its tiles give a factor on the way that `start` has."""
    return {name: value for name, value in asdict(start.term(term).curve).items() if name != "factor"}


def _comparisons() -> Iterator[Operator]:
    table, case = "attention_layouts", (*HEADS, "batch", "new_tokens", "cached")
    phases, calls = ("new_tokens == 1", "new_tokens > 1"), ("call == 'map'", "call == 'unmap'")
    for layout in ("split", "contiguous", "page_first", "slab_tables"):
        yield Operator(layout, table, f"layout == '{layout}'", case, (1, 1), _layout, phases)
    where = "layout == 'layer_first'"
    yield Operator("page_size", table, where, case, (1, 1), _page_size, phases, by_size="block_size")
    where, size = " or ".join(calls), "page_bytes"
    yield Operator("mapping", "mapping", where, (size,), (40, 40), _mapping, calls, by_size=size)


def _gemm(curve: Gemm, rows: Rows) -> Number:
    return curve.time_us(rows["m"], rows["n"], rows["k"], BF16_BYTES)


def _quantized_gemm(size: float, curve: QuantizedGemm, rows: Rows) -> Number:
    return curve.quantizing_us(rows["m"], rows["k"]) + curve.time_us(rows["m"], rows["n"], rows["k"], size)


def _experts(size: float, curve: Experts, rows: Rows) -> Number:
    params = 3 * rows["hidden"] * rows["inter"] / rows["tp"]
    return curve.time_us(rows["tokens"] * rows["topk"], rows["experts"], params, rows["hidden"], size)


def _experts_fp8(experts: Experts, curve: Factor, rows: Rows) -> Number:
    return curve.factor * _experts(FP8, experts, rows)


def _elementwise(curve: Traffic, rows: Rows) -> Number:
    return curve.time_us(rows["bytes"])


def _encoder_attention(curve: Work, rows: Rows) -> Number:
    elements = rows["batch"] * rows["seq_len"] * rows["heads"] * rows["head_dim"]
    return curve.time_us(4 * elements * rows["seq_len"], 4 * elements * BF16_BYTES)


def _state_decode(axes: Sequence[str], size: int, curve: Traffic, rows: Rows) -> Number:
    return curve.time_us(2 * rows["batch"] * math.prod(rows[axis] for axis in axes) * size)


def _state_prefill(axes: Sequence[str], size: int, curve: Recurrence, rows: Rows) -> Number:
    elements, batch = math.prod(rows[axis] for axis in axes), rows["batch"]
    return curve.time_us(elements, batch * rows["seq_len"], rows["seq_len"], batch * elements * size)


def _convolution(curve: Traffic, rows: Rows) -> Number:
    channels = 2 * rows["num_k_heads"] * rows["head_k_dim"] + rows["num_v_heads"] * rows["head_v_dim"]
    return curve.time_us(2 * rows["batch"] * rows["seq_len"] * channels * BF16_BYTES)


def _all_reduce(curve: AllReduce, rows: Rows) -> Number:
    return curve.time_us(rows["elements"] * BF16_BYTES)


def _factor(curve: Factor, rows: Rows) -> Number:
    return curve.factor * rows["baseline_us"]


def _tower(profile: Profile, rows: Rows) -> Number:
    columns = (rows[name].astype(int).tolist() for name in TABLES["encoder"].numbers)
    return [
        encoder_us(Encoder(*shape), [patches] * images, Terms(profile))
        for *shape, images, patches in zip(*columns, strict=True)
    ]


def _layout(curve: KernelFactors, rows: Rows) -> Number:
    return rows["baseline_us"] * np.where(rows["new_tokens"] == 1, curve.decode, curve.prefill)


def _page_size(curve: PageSizes, rows: Rows) -> Number:
    factors = [(each.prefill, each.decode) for each in map(curve.factors, rows["block_size"])]
    return _layout(KernelFactors(*np.transpose(factors)), rows)


def _mapping(curve: MappingTimes, rows: Rows) -> Number:
    calls = zip(rows["page_bytes"], rows["call"] == "map", rows["call"] == "unmap", strict=True)
    return np.array([curve.time_us(MappingCalls(*each)) for each in calls])


def _host_copy(curve: HostCopy, rows: Rows) -> Number:
    return curve.time_us(rows["bytes"])


def _engine(curve: EngineOverhead, rows: Rows) -> Number:
    sequences = rows["decodes"] + (rows["seq_len"] > 0)
    return curve.scale * rows["baseline_us"] + curve.offset_us + curve.sequence_us * sequences
