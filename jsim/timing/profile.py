"""A GPU's profile: the curve that each operator's time follows, with its coefficients."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from jsim.errors import unknown
from jsim.models.model import BF16_BYTES, Shape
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

    def time_us(self, rows: int, outputs: int, inputs: int) -> float:
        weights = outputs * inputs
        arithmetic = 2 * ceil_div(rows, _GEMM_TILE) * _GEMM_TILE * weights / self.flops_per_us
        bound = _smooth_max(arithmetic, BF16_BYTES * weights / self.bytes_per_us, self.sharpness)
        return self.floor_us + bound + self.activation_us * rows * (outputs + inputs) + self.depth_us * inputs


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

    def token_us(self, shape: Shape) -> float:
        return _smooth_max(shape.kv_bytes_per_token / self.bytes_per_us, self._tile_us(shape), self.sharpness)

    def sequence_us(self, shape: Shape) -> float:
        weight: float = (self._tile_us(shape) / self.token_us(shape)) ** (self.sharpness - 1)
        return (
            weight * self._tile_us(shape) * _ATTENTION_TILE / 2
            + self.kv_head_us * shape.num_key_value_heads
            + self.query_element_us * shape.num_attention_heads * shape.head_dim
        )

    def _tile_us(self, shape: Shape) -> float:
        return shape.num_key_value_heads * shape.head_dim / self.tile_elements_per_us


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

    def time_us(self, shape: Shape, chunks: list[tuple[int, int]], most_keys: int) -> float:
        """One layer's time for chunks given as (queries, visible query-key pairs)."""
        kv_heads, head_dim = shape.num_key_value_heads, shape.head_dim
        tiles, tile_keys, tokens = 0, 0.0, 0
        for queries, pairs in chunks:
            own_tiles = kv_heads * ceil_div(queries * shape.num_attention_heads, kv_heads * _ATTENTION_TILE)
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

    layer_us: float
    bytes_per_us: float

    def time_us(self, shape: Shape, tokens: int) -> float:
        norms = 2 * 4 * shape.hidden_size  # two, each reading and writing the stream and the residual
        rotary = 2 * (shape.num_attention_heads + shape.num_key_value_heads) * shape.head_dim
        gate = 3 * shape.intermediate_size
        return self.layer_us + tokens * (norms + rotary + gate) * BF16_BYTES / self.bytes_per_us


@dataclass(frozen=True)
class EngineOverhead:
    """A step takes `scale` times the sum of its operators, plus `offset_us`."""

    scale: float
    offset_us: float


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
    engine: EngineOverhead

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
        engine=EngineOverhead(**values["engine"]),
    )
