"""Attention with an entry for each token, dense or sparse.

Sparse formats are vLLM's on an H100, and not the smaller ones that it has on other GPUs, such as plain fp8
latents on a B200. An indexer that pools tokens without a buffer keeps the unfinished group in a ring of at
most 32 KiB for each layer and request, which is left out.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

from pydantic import StrictBool

from jsim.config.limits import MAX_DIMENSION
from jsim.config.validation import KNOWN_FIELDS, Between
from jsim.models.blocks.base import (
    BF16_BYTES,
    FP8_BYTES,
    FP32_BYTES,
    Dimension,
    Entry,
    Heads,
    Matrix,
    split,
    split_or_replicate,
)
from jsim.units import ceil_div

_ELEMENTS_PER_SCALE = 128


def _scaled_fp8_bytes(elements: int) -> int:
    return elements + ceil_div(elements, _ELEMENTS_PER_SCALE) * FP32_BYTES


@dataclass(frozen=True)
class Indexer:
    """Scores the whole context by small keys, to choose what sparse attention reads.

    Every GPU holds all of it, and its keys keep their format whatever the cache's type.
    """

    num_heads: Dimension
    head_dim: Dimension
    fp8: StrictBool = False
    """Whether a key is in fp8 with a scale, and not in bf16."""
    compress_ratio: Dimension = 1
    """The tokens that share a key."""
    block_size: Dimension = 1
    """The tokens that are chosen together, if each has a key of its own."""

    @property
    def key(self) -> Entry:
        size = _scaled_fp8_bytes(self.head_dim) if self.fp8 else self.head_dim * BF16_BYTES
        return Entry(size, self.compress_ratio)

    @property
    def pair_flops(self) -> float:
        """For a query and a token of its context."""
        return 2 * self.num_heads * self.head_dim / self.compress_ratio

    def matrices(self, hidden: int, q_lora_rank: int = 0) -> list[Matrix]:
        """The queries; and the key with a weight for each head."""
        queries = Matrix(self.num_heads * self.head_dim, q_lora_rank or hidden)
        return [queries, Matrix(self.head_dim + self.num_heads, hidden)]


OwnIndexer = Annotated[Indexer, KNOWN_FIELDS] | None
"""A sparse layer without one reads what the last indexer before it chose."""


def index_keys(indexer: Indexer | None) -> list[Entry]:
    return [indexer.key] if indexer else []


@dataclass(frozen=True)
class Attention:
    """Ordinary attention, which caches a key and a value for each KV head and token."""

    num_attention_heads: Dimension
    num_key_value_heads: Dimension
    head_dim: Dimension
    v_head_dim: Dimension | None = None
    """The size of a value, if it differs from `head_dim`."""
    output_gate: StrictBool = False
    """Whether a further projection gates the output."""
    k_eq_v: StrictBool = False
    """One projection gives both keys and values. Both are still cached."""
    shares_output: StrictBool = False
    """The output projection is that of a state mixer in the same layer."""
    topk: Dimension | None = None
    """Under sparse attention, the tokens that a query reads."""
    indexer: OwnIndexer = None

    @property
    def token_elements(self) -> int:
        return self.num_key_value_heads * (self.head_dim + (self.v_head_dim or self.head_dim))

    @property
    def kernel_heads(self) -> Heads:
        size = self.token_elements // (2 * self.num_key_value_heads)
        return Heads(self.num_attention_heads, self.num_key_value_heads, size)

    def entries(self, kv_bytes: int) -> list[Entry]:
        return [Entry(self.token_elements * kv_bytes), *index_keys(self.indexer)]

    def matrices(self, hidden: int, *, writes_cache: bool = True) -> list[Matrix]:
        queries = self.num_attention_heads * self.head_dim * (2 if self.output_gate else 1)
        cached = self.num_key_value_heads * self.head_dim if self.k_eq_v else self.token_elements
        values = self.num_attention_heads * (self.v_head_dim or self.head_dim)
        output = [] if self.shares_output else [Matrix(hidden, values)]
        indexing = self.indexer.matrices(hidden) if self.indexer and writes_cache else []
        return [Matrix(queries + cached * writes_cache, hidden), *indexing, *output]

    def shard(self, gpus: int) -> Self:
        return replace(
            self,
            num_attention_heads=split(self.num_attention_heads, gpus, "attention heads"),
            num_key_value_heads=split_or_replicate(self.num_key_value_heads, gpus, "KV heads"),
        )


@dataclass(frozen=True)
class LatentAttention:
    """MLA. One latent vector a token serves all heads as key and value, so every GPU holds all of it."""

    num_attention_heads: Dimension
    kv_lora_rank: Dimension
    qk_nope_head_dim: Dimension
    qk_rope_head_dim: Annotated[int, Between(0, MAX_DIMENSION)]
    v_head_dim: Dimension
    q_lora_rank: Dimension | None = None
    output_gate: StrictBool = False
    topk: Dimension | None = None
    """Under sparse attention, the tokens that a query reads."""
    indexer: OwnIndexer = None

    @property
    def token_elements(self) -> int:
        return self.kv_lora_rank + self.qk_rope_head_dim

    @property
    def kernel_heads(self) -> Heads:
        """Of a prefill. A dense one expands the latent to a key and a value for each head."""
        if self.topk:
            return Heads(self.num_attention_heads, 1, (self.token_elements + self.kv_lora_rank) // 2)
        size = (self.qk_nope_head_dim + self.qk_rope_head_dim + self.v_head_dim) // 2
        return Heads(self.num_attention_heads, self.num_attention_heads, size)

    def entries(self, kv_bytes: int) -> list[Entry]:
        """In fp8, FlashMLA's sparse kernel wants scales beside the latent, and the rotary part in bf16."""
        size = self.token_elements * kv_bytes
        if self.topk and kv_bytes == FP8_BYTES:
            size = _scaled_fp8_bytes(self.kv_lora_rank) + self.qk_rope_head_dim * BF16_BYTES
        return [Entry(size), *index_keys(self.indexer)]

    def matrices(self, hidden: int, *, writes_cache: bool = True) -> list[Matrix]:
        heads, rank = self.num_attention_heads, self.q_lora_rank or 0
        return [
            Matrix(rank + self.token_elements * writes_cache, hidden),
            *(self.indexer.matrices(hidden, rank) if self.indexer and writes_cache else []),
            *([Matrix(heads * self.v_head_dim, hidden)] if self.output_gate else []),
            Matrix(heads * (self.qk_nope_head_dim + self.qk_rope_head_dim), rank or hidden),
            Matrix(heads * (self.qk_nope_head_dim + self.v_head_dim), self.kv_lora_rank),
            Matrix(hidden, heads * self.v_head_dim),
        ]

    def shard(self, gpus: int) -> Self:
        return replace(self, num_attention_heads=split(self.num_attention_heads, gpus, "attention heads"))
