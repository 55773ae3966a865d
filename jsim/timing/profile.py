"""A GPU's profile: its data sheet, and a curve for each term with where that came from."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

from jsim.timing.curves import attention, layers, paging, server

BASES = ("measured", "fitted", "estimated", "unpriced")
"""By this project's harness; to public measurements; by reasoning or from a data sheet; not at all."""
_MAIN_TERMS = ("gemm", "decode", "prefill")
"""A result's one word for its step times is the weakest basis of these."""


class Kind(NamedTuple):
    curve: type
    label: str
    elsewhere: Any = None
    """If the term says nothing of another GPU, the curve that costs nothing there."""
    of_any_gpu: bool = False
    like: str = ""
    """The term whose curve it takes on a GPU that has no kernel for it, or no timings of one."""


_NO_DIFFERENCE = paging.KernelFactors(1.0, 1.0)

TERMS = {
    "gemm": Kind(layers.Gemm, "GEMMs"),
    "gemm_fp8": Kind(layers.QuantizedGemm, "fp8 GEMMs", like="gemm"),
    "gemm_nvfp4": Kind(layers.QuantizedGemm, "NVFP4 GEMMs", like="gemm"),
    "gemm_int4": Kind(layers.Factor, "4-bit GEMMs"),
    "experts": Kind(layers.Experts, "experts"),
    "experts_mxfp4": Kind(layers.Experts, "mxfp4 experts"),
    "experts_int4": Kind(layers.Experts, "4-bit experts"),
    "experts_nvfp4": Kind(layers.Experts, "NVFP4 experts", like="experts_int4"),
    "experts_quantized": Kind(layers.Factor, "fp8 experts"),
    "elementwise": Kind(layers.Traffic, "norms"),
    "decode": Kind(attention.DecodeAttention, "decode attention"),
    "decode_fp8": Kind(attention.DecodeAttention, "decode over fp8 KV"),
    "prefill": Kind(attention.PrefillAttention, "prefill attention"),
    "prefill_fp8": Kind(attention.PrefillAttention, "prefill over fp8 KV"),
    "cached_prefix": Kind(attention.CachedPrefix, "prefill over a prefix"),
    "mixed": Kind(attention.MixedBatch, "mixed batches"),
    "mixed_fp8": Kind(attention.MixedBatch, "mixed batches over fp8 KV", like="mixed"),
    "shared_prefix": Kind(attention.SharedPrefix, "reads of a shared prefix"),
    "latent": Kind(layers.Factor, "latent attention"),
    "sparse": Kind(layers.Factor, "sparse and compressed attention"),
    "cross": Kind(layers.Factor, "cross-attention"),
    "verify": Kind(layers.Factor, "speculative decoding"),
    "encoder_attention": Kind(layers.Work, "the encoder's attention"),
    "encoder": Kind(layers.EncoderFactors, "the vision encoder"),
    "state_decode": Kind(layers.Traffic, "state decode"),
    "state_prefill": Kind(layers.Recurrence, "state prefill"),
    "conv_decode": Kind(layers.Traffic, "convolution decode"),
    "conv_prefill": Kind(layers.Traffic, "convolution prefill"),
    "kda": Kind(layers.Factor, "Kimi's delta attention"),
    "mamba2": Kind(layers.Factor, "Mamba-2 scans"),
    "mamba": Kind(layers.Recurrence, "Mamba scans"),
    "mamba_decode": Kind(layers.Traffic, "Mamba decode"),
    "all_reduce_2": Kind(layers.AllReduce, "all-reduce"),
    "all_reduce_4": Kind(layers.AllReduce, "all-reduce"),
    "all_reduce_8": Kind(layers.AllReduce, "all-reduce"),
    "all_reduce_more": Kind(layers.Factor, "all-reduce on over 8 GPUs"),
    "power_limit": Kind(layers.Factor, "the power limit"),
    "engine": Kind(server.EngineOverhead, "the engine"),
    "engine_2024": Kind(server.EngineOverhead, "the engine"),
    "eager": Kind(server.Launches, "eager launches"),
    "front_end": Kind(server.FrontEndTime, "the front end", of_any_gpu=True),
    "calibration": Kind(server.Calibration, "the calibration", of_any_gpu=True),
    "split": Kind(paging.KernelFactors, "the split kernel", _NO_DIFFERENCE),
    "contiguous": Kind(paging.KernelFactors, "the contiguous kernel", _NO_DIFFERENCE),
    "page_first": Kind(paging.KernelFactors, "the page-first kernel", _NO_DIFFERENCE),
    "slab_tables": Kind(paging.KernelFactors, "a block table for each slab", _NO_DIFFERENCE),
    "page_size": Kind(paging.PageSizes, "the page size", paging.PageSizes([64], [1.0], [1.0])),
    "mapping": Kind(paging.MappingTimes, "mapping calls"),
    "mapping_small": Kind(paging.MappingTimes, "mapping calls for small pages"),
    "host": Kind(paging.HostTime, "the allocator's host time"),
    "host_to_device": Kind(paging.HostCopy, "loads from the host"),
    "device_to_host": Kind(paging.HostCopy, "stores to the host"),
}
HOST_LINK = ("host_to_device", "device_to_host")


@dataclass(frozen=True)
class DataSheet:
    memory_gib: float
    """As CUDA reports it, which is a little under the nominal size."""
    memory_gb_per_s: float
    bf16_tflops: float
    """Dense, not the doubled figure with sparsity."""
    link_gb_per_s: float
    """To other GPUs, both ways together."""
    fp8_tflops: float


@dataclass(frozen=True)
class Term:
    curve: Any
    basis: str
    source: str
    error: Mapping[str, float] = field(default_factory=dict)
    """Of a fit: its `rows` and `shapes`, and the `median` and `p90` relative error on held-out ones."""


@dataclass(frozen=True)
class Profile:
    name: str
    sheet: DataSheet
    own: Mapping[str, Term]
    """The terms in its file."""
    base: "Profile | None" = None
    """From which it takes the others."""
    note: str = ""
    device: str = ""
    """What `jsim gpu calibrate` ran on, if the profile predicts the harness's kernels and not a server's."""
    is_shipped: bool = False

    @property
    def memory_bytes(self) -> int:
        return int(self.sheet.memory_gib * 2**30)

    def term(self, name: str) -> Term:
        kind = TERMS[name]
        if name in self.own:
            return self.own[name]
        if kind.like and not self._runs_own_kernel(name):
            curve = kind.curve(**asdict(self.term(kind.like).curve))
            return Term(curve, "estimated", f"The curve of {kind.like}, on fewer bytes.")
        if name == "encoder" and self.device and "encoder_attention" in self.own:
            return Term(layers.EncoderFactors(1.0), "estimated", "Its operators, as the harness timed them.")
        assert self.base is not None
        term = self.base.term(name)
        if kind.of_any_gpu or replace(self.sheet, memory_gib=0) == replace(self.base.sheet, memory_gib=0):
            return term
        if kind.elsewhere:
            return Term(kind.elsewhere, "unpriced", "Nobody has measured it on this GPU.")
        if term.basis == "unpriced":
            return term
        if name in HOST_LINK:  # of which the data sheet says nothing
            same = f"The link to the host is taken to be that of {self.base.name}."
            return term if term.basis == "estimated" else Term(term.curve, "estimated", same)
        scaled = {
            key: value * self._ratio(name, key) if key.endswith("per_us") else value
            for key, value in asdict(term.curve).items()
        }
        if name == "experts_int4":  # Marlin reaches the same rate on any chip that has the arithmetic for it
            scaled["flops_per_us"] = min(term.curve.flops_per_us, self.term("experts").curve.flops_per_us)
        return Term(
            type(term.curve)(**scaled), "estimated", f"Scaled from {self.base.name} by the data sheets."
        )

    def with_memory(self, memory_bytes: int) -> Self:
        return replace(self, sheet=replace(self.sheet, memory_gib=memory_bytes / 2**30))

    def with_terms(self, terms: Mapping[str, Term]) -> Self:
        return replace(self, own={**self.own, **terms})

    def _runs_own_kernel(self, name: str) -> bool:
        """For quantized numbers. But for fp8 GEMMs, that does not carry over to another chip."""
        if name == "gemm_fp8":
            return self.sheet.fp8_tflops > self.sheet.bf16_tflops
        if name in self.own or not self.base:
            return name in self.own
        return self.sheet.bf16_tflops == self.base.sheet.bf16_tflops and self.base._runs_own_kernel(name)

    def _ratio(self, name: str, coefficient: str) -> float:
        assert self.base is not None
        figure = "fp8_tflops" if name == "gemm_fp8" else "bf16_tflops"
        if coefficient.endswith("bytes_per_us"):
            figure = "link_gb_per_s" if coefficient.startswith("link") else "memory_gb_per_s"
        ratio: float = getattr(self.sheet, figure) / getattr(self.base.sheet, figure)
        return ratio


class Terms(dict[str, Any]):
    """A profile's curves as one run reads them, noting each term that the run's times depend on."""

    def __init__(self, profile: Profile) -> None:
        self.used: dict[str, Term] = {}
        self._profile = profile

    def __missing__(self, name: str) -> Any:
        self.used[name] = self._profile.term(name)
        return self.setdefault(name, self.used[name].curve)

    def time_us(self, name: str, *sizes: float) -> float:
        return float(self[name].time_us(*sizes))

    def factor(self, name: str) -> float:
        return float(self[name].factor)

    def describe(self) -> dict[str, Any]:
        """For a result."""
        bases = {name: self.used[name].basis for name in TERMS if name in self.used}
        labels = (TERMS[name].label for name, basis in bases.items() if basis == "estimated")
        overall = max((self._profile.term(name).basis for name in _MAIN_TERMS), key=BASES.index)
        told = {"step_times": overall, "terms": bases, "estimated_terms": list(dict.fromkeys(labels))}
        calibration = self._profile.term("calibration")
        return told | ({"calibration": calibration.source} if calibration.basis != "unpriced" else {})
