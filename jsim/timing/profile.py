"""A GPU's profile: the curve that each operator's time follows, with its coefficients."""

import math
import tomllib
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

from jsim.errors import unknown
from jsim.models.blocks import Heads
from jsim.models.model import BF16_BYTES
from jsim.step import Kernel, MappingCalls
from jsim.units import ceil_div

_PROFILES = Path(__file__).with_name("profiles")
_GEMM_TILE = 64
_ATTENTION_TILE = 128


def _smooth_max(a: float, b: float, sharpness: float) -> float:
    return float((a**sharpness + b**sharpness) ** (1 / sharpness))


@dataclass(frozen=True)
class Gemm:
    """Bound by arithmetic or by reading the weights, whichever is slower."""

    floor_us: float
    flops_per_us: float
    bytes_per_us: float
    sharpness: float
    activation_us: float
    depth_us: float

    def time_us(
        self,
        rows: float,
        outputs: int,
        inputs: int,
        weight_bytes: float = BF16_BYTES,
        speedup: float = 1,
        copies: float = 1,
    ) -> float:
        """`copies` are like matrices that one kernel multiplies by `rows` each, as experts are."""
        weights = outputs * inputs
        arithmetic = 2 * math.ceil(rows / _GEMM_TILE) * _GEMM_TILE * weights / (self.flops_per_us * speedup)
        bound = _smooth_max(arithmetic, weight_bytes * weights / self.bytes_per_us, self.sharpness)
        each = bound + self.activation_us * rows * (outputs + inputs)
        return self.floor_us + self.depth_us * inputs + copies * each


@dataclass(frozen=True)
class DecodeAttention:
    """A floor, a cost for each sequence, and a cost for each cached token that is read.

    The fitted curve is the smooth maximum of reading the tokens and of working through whole tiles of them.
    This is its tangent at long contexts, with each sequence's last tile half full. A line is what lets a
    stretch of steps be summed in closed form.
    """

    floor_us: float
    bytes_per_us: float
    tile_elements_per_us: float
    sharpness: float
    kv_head_us: float
    query_element_us: float

    def token_us(self, token_bytes: int, token_elements: int) -> float:
        return _smooth_max(token_bytes / self.bytes_per_us, self._tile_us(token_elements), self.sharpness)

    def sequence_us(self, heads: Heads, token_bytes: int, token_elements: int) -> float:
        tile_us = self._tile_us(token_elements)
        weight: float = (tile_us / self.token_us(token_bytes, token_elements)) ** (self.sharpness - 1)
        return (
            weight * tile_us * _ATTENTION_TILE / 2
            + self.kv_head_us * heads.keys
            + self.query_element_us * heads.queries * heads.size
        )

    def _tile_us(self, token_elements: int) -> float:
        return token_elements / 2 / self.tile_elements_per_us


@dataclass(frozen=True)
class PrefillAttention:
    """Bound by the work of all query tiles together, or by the one tile that sees the most keys."""

    floor_us: float
    flops_per_us: float
    head_overhead: float
    serial_us: float
    sharpness: float
    tile_us: float
    written_per_us: float

    def time_us(self, heads: Heads, chunks: list[tuple[int, int]], most_keys: int) -> float:
        """One layer's time for chunks given as (queries, visible query-key pairs)."""
        query_heads, kv_heads, head_dim = heads
        tiles, tile_keys, tokens = 0, 0.0, 0
        for queries, pairs in chunks:
            own_tiles = kv_heads * ceil_div(queries * query_heads, kv_heads * _ATTENTION_TILE)
            tiles += own_tiles
            tile_keys += own_tiles * (pairs / queries + _ATTENTION_TILE / 2)
            tokens += queries
        work = 4 * _ATTENTION_TILE * tile_keys * (head_dim + self.head_overhead) / self.flops_per_us
        return (
            self.floor_us
            + _smooth_max(work, self.serial_us * most_keys * head_dim, self.sharpness)
            + self.tile_us * tiles * head_dim / 128
            + tokens * kv_heads * head_dim / self.written_per_us
        )


@dataclass(frozen=True)
class Elementwise:
    """Norms, rotary embedding and the MLP's gate: launches, and the bytes that they move."""

    block_us: float
    bytes_per_us: float

    def time_us(self, blocks: int, moved_bytes: int) -> float:
        return blocks * self.block_us + moved_bytes / self.bytes_per_us


@dataclass(frozen=True)
class State:
    """A decode moves the state. A prefill works on each of its elements for each token."""

    decode_floor_us: float
    bytes_per_us: float
    prefill_floor_us: float
    chunked_elements_per_us: float
    scan_elements_per_us: float


@dataclass(frozen=True)
class AllReduce:
    floor_us: float
    bytes_per_us: float

    def time_us(self, size_bytes: int) -> float:
        return self.floor_us + size_bytes / self.bytes_per_us


@dataclass(frozen=True)
class EngineOverhead:
    """A step takes `scale` times the sum of its operators, plus `offset_us`."""

    scale: float
    offset_us: float


@dataclass(frozen=True)
class KernelFactors:
    """An attention kernel's time over the paged kernel's."""

    prefill: float = 1.0
    decode: float = 1.0
    basis: str = "paged"


@dataclass(frozen=True)
class MappingTimes:
    """The driver's calls, for each size of page in rising order."""

    page_bytes: list[int]
    map_us: list[float]
    unmap_us: list[float]

    def time_us(self, calls: MappingCalls) -> float:
        size = min(bisect_left(self.page_bytes, calls.page_bytes), len(self.page_bytes) - 1)
        return calls.maps * self.map_us[size] + calls.unmaps * self.unmap_us[size]


@dataclass(frozen=True)
class Profile:
    name: str
    memory_gib: float
    basis: str
    """Where the coefficients come from: "fitted", to public measurements. Every result repeats it."""
    gemm: Gemm
    decode: DecodeAttention
    prefill: PrefillAttention
    elementwise: Elementwise
    state: State
    all_reduce: AllReduce
    engine: EngineOverhead
    kernels: dict[str, KernelFactors]
    mapping: MappingTimes

    def factors(self, kernel: Kernel) -> KernelFactors:
        own = self.kernels.get(kernel.layout, KernelFactors())
        if kernel.prefill_factor is None and kernel.decode_factor is None:
            return own
        return KernelFactors(
            kernel.prefill_factor or own.prefill, kernel.decode_factor or own.decode, "given"
        )

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gib * 2**30)


def load_profile(name: str) -> Profile:
    known = [path.stem for path in _PROFILES.glob("*.toml")]
    if name not in known:
        raise unknown("GPU", name, known)
    values = tomllib.loads((_PROFILES / f"{name}.toml").read_text(encoding="utf-8"))
    return Profile(
        name=values["name"],
        memory_gib=values["memory_gib"],
        basis=values["basis"],
        gemm=Gemm(**values["gemm"]),
        decode=DecodeAttention(**values["decode"]),
        prefill=PrefillAttention(**values["prefill"]),
        elementwise=Elementwise(**values["elementwise"]),
        state=State(**values["state"]),
        all_reduce=AllReduce(**values["all_reduce"]),
        engine=EngineOverhead(**values["engine"]),
        kernels={layout: KernelFactors(**each) for layout, each in values["kernels"].items()},
        mapping=MappingTimes(**values["mapping"]),
    )
