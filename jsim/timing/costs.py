"""What a layer group's mixer costs on one GPU, in microseconds over all its layers.

A term is looked up only when a step needs it, so that a result names just those that it depends on.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from jsim.models.blocks import (
    Compressor,
    DeltaNet,
    Indexer,
    LatentAttention,
    Mamba,
    SharedKvAttention,
    StateMixer,
    TokenMixer,
)
from jsim.models.model import BF16_BYTES, Kind, LayerGroup
from jsim.policies.layer import LayerPolicy, causal_pairs
from jsim.request import Chunk
from jsim.timing.curves.attention import CachedPrefix, MixedBatch, Tiles
from jsim.timing.curves.paging import KernelFactors
from jsim.timing.profile import Terms
from jsim.units import ceil_div


class DecodeCost(NamedTuple):
    """What a batch of decodes pays."""

    fixed_us: float = 0.0
    read_us: float = 0.0
    """For each token that attention reads."""
    context_us: float = 0.0
    """For each token of their contexts, all of which an indexer scores."""


@dataclass(slots=True)
class Prefill:
    """What a batch of chunks pays."""

    time_us: float = 0.0
    arithmetic_us: float = 0.0
    """What a GEMM would take for the arithmetic of its attention, times the kernel's factor."""
    tiles: int = 0
    """Of its attention, if decodes can join that call."""


@dataclass(slots=True)
class Decoding:
    """A step's decodes, as one layer group sees them."""

    batch: int
    reads: int
    longest: Chunk
    from_memory: float
    """The share of their reads that no cache saves."""


class GroupCost:
    def decode_us(self, batch: int) -> DecodeCost:
        return DecodeCost()

    def prefill(self, chunks: Sequence[Chunk]) -> Prefill:
        return Prefill()

    def mixing_us(self, decodes: Decoding, chunk_tiles: int) -> float:
        """How much longer decodes take in the call of chunks than in their own. It may be negative."""
        return 0.0


def attention_term(name: str, groups: Iterable[LayerGroup]) -> str:
    """The term of that name, or the one for an fp8 cache if any of these groups has one."""
    is_fp8 = any(
        group.tensors[0].size_bytes < group.mixer.token_elements * BF16_BYTES
        for group in groups
        if isinstance(group.mixer, TokenMixer)
    )
    return f"{name}_fp8" if is_fp8 else name


class _AttentionCost(GroupCost):
    def __init__(
        self, group: LayerGroup, mixer: TokenMixer, policy: LayerPolicy, terms: Terms, kernel: KernelFactors
    ) -> None:
        self._group, self._mixer, self._policy = group, mixer, policy
        self._terms, self._kernel = terms, kernel
        self._entry = group.tensors[0]
        self._token_bytes = self._entry.size_bytes / self._entry.tokens
        self._decode_us = cache(self.decode_us)
        self._prefill, self._decode, self._mixed = (
            attention_term(name, [group]) for name in ("prefill", "decode", "mixed")
        )
        self._heads = mixer.kernel_heads
        self._pair_us = 4 * self._heads.queries * self._heads.size / terms["gemm"].flops_per_us
        self._layers: float = group.layers + group.borrowers
        self._one_vector = isinstance(mixer, LatentAttention | SharedKvAttention | Compressor)
        if self._one_vector:
            self._layers *= terms.factor("latent")
        if group.topk or group.compress_ratio > 1:
            self._layers *= terms.factor("sparse")

    def decode_us(self, batch: int) -> DecodeCost:
        curve, mixer, heads = self._terms[self._decode], self._mixer, self._heads
        least_us = 0.0
        if self._one_vector:  # every head works on it, as its key and its value
            heads = heads._replace(keys=1, size=mixer.token_elements)
            values = mixer.kv_lora_rank if isinstance(mixer, LatentAttention) else mixer.token_elements
            least_us = 2 * heads.queries * (mixer.token_elements + values) / self._terms["gemm"].flops_per_us
        entry_us = max(least_us, curve.byte_us(batch, heads.keys) * self._entry.size_bytes)
        layers = self._layers * self._kernel.decode
        return DecodeCost(layers * curve.fixed_us(batch, *heads), layers * entry_us / self._entry.tokens)

    def prefill(self, chunks: Sequence[Chunk]) -> Prefill:
        query_heads, kv_heads, head_dim = self._heads
        number = keys = most_keys = tokens = cached = all_pairs = 0
        for request, start, end in chunks:
            policy = self._policy.of(request)
            if pairs := ceil_div(policy.visible_pairs(start, end), self._entry.tokens):
                last_keys = ceil_div(policy.reads(end - 1, end), self._entry.tokens)
                own = Tiles.of_chunk(end - start, pairs, last_keys, query_heads, kv_heads)
                number, keys, most_keys = number + own.number, keys + own.keys, max(most_keys, last_keys)
                tokens, all_pairs = tokens + end - start, all_pairs + pairs
                if start > request.text_start:
                    cached += max(0, policy.reads(start, end) - (end - start))
        if not number:
            return Prefill()
        tiles, factor, read_us = Tiles(number, keys, most_keys), self._kernel.prefill, 0.0
        if self._group.kind is Kind.CROSS:
            factor *= self._terms.factor("cross")
        elif cached:
            prefix: CachedPrefix = self._terms["cached_prefix"]
            tiles, factor = prefix.spread(tiles, number), factor * prefix.factor
            read_us = cached * self._token_bytes * self._terms[self._decode].byte_us(len(chunks), kv_heads)
        written = tokens * self._group.bytes_per_token
        time_us = self._terms[self._prefill].time_us(tiles, head_dim, written, read_us)
        arithmetic_us = self._layers * self._kernel.prefill * all_pairs * self._pair_us
        return Prefill(self._layers * factor * time_us, arithmetic_us, 0 if self._one_vector else number)

    def mixing_us(self, decodes: Decoding, chunk_tiles: int) -> float:
        mixed: MixedBatch = self._terms[self._mixed]
        if not mixed.tile_factor:
            return 0.0
        batch, reads, from_memory = decodes.batch, decodes.reads, decodes.from_memory
        (request, start, end), (query_heads, kv_heads, head_dim) = decodes.longest, self._heads
        most_keys = self._policy.of(request).reads(start, end) / self._entry.tokens
        tiles = mixed.decode_tiles(batch, reads / self._entry.tokens, most_keys, query_heads, kv_heads)
        tiles = self._terms["cached_prefix"].spread(tiles, chunk_tiles)
        read_us = from_memory * reads * self._token_bytes / self._terms[self._decode].bytes_per_us
        joined_us: float = mixed.decodes_us(self._terms[self._prefill], tiles, head_dim, read_us)
        alone = self._decode_us(batch)
        return (
            self._layers * self._kernel.decode * joined_us
            - alone.fixed_us
            - alone.read_us * reads * from_memory
        )


class _IndexedCost(GroupCost):
    """Sparse attention, after its indexer has scored every key. Choosing the best is not timed."""

    def __init__(self, attention: GroupCost, layers: int, indexer: Indexer, terms: Terms) -> None:
        self._attention, self._layers, self._indexer, self._terms = attention, layers, indexer, terms

    def _pair_us(self) -> float:
        flops_per_us: float = self._terms["gemm_fp8" if self._indexer.fp8 else "gemm"].flops_per_us
        return self._indexer.pair_flops / flops_per_us

    def decode_us(self, batch: int) -> DecodeCost:
        curve, indexer, own = self._terms["decode"], self._indexer, self._attention.decode_us(batch)
        key_us = curve.byte_us(batch, 1) * indexer.key.size_bytes / indexer.key.tokens
        fixed_us = self._layers * curve.fixed_us(batch, indexer.num_heads, 1, indexer.head_dim)
        return DecodeCost(own.fixed_us + fixed_us, own.read_us, self._layers * max(key_us, self._pair_us()))

    def prefill(self, chunks: Sequence[Chunk]) -> Prefill:
        pairs = sum(causal_pairs(start, end) for _, start, end in chunks)
        own, indexer_us = self._attention.prefill(chunks), self._layers * pairs * self._pair_us()
        return Prefill(own.time_us + indexer_us, own.arithmetic_us + indexer_us)


class _ConvolutionCost(GroupCost):
    def __init__(self, group: LayerGroup, mixer: StateMixer, terms: Terms) -> None:
        self._terms, self._layers = terms, group.layers
        self._channel_bytes = mixer.conv_elements // max(1, mixer.conv_kernel - 1) * BF16_BYTES

    def _convolution_us(self, term: str, tokens: int) -> float:
        return self._terms.time_us(term, 2 * tokens * self._channel_bytes)

    def decode_us(self, batch: int) -> DecodeCost:
        return DecodeCost(self._layers * self._convolution_us("conv_decode", batch))

    def prefill(self, chunks: Sequence[Chunk]) -> Prefill:
        tokens = sum(end - start for _, start, end in chunks)
        return Prefill(self._layers * self._convolution_us("conv_prefill", tokens))


class _StateCost(_ConvolutionCost):
    """A short convolution, and then the recurrence. Only Gated DeltaNet's has public timings."""

    def __init__(self, group: LayerGroup, mixer: StateMixer, terms: Terms) -> None:
        super().__init__(group, mixer, terms)
        self._mixer, self._state_bytes = mixer, group.state_bytes - group.conv_bytes
        is_mamba = isinstance(mixer, Mamba)
        self._prefill, self._decode = (
            ("mamba", "mamba_decode") if is_mamba else ("state_prefill", "state_decode")
        )
        if isinstance(mixer, DeltaNet):
            self._factor = terms.factor("kda") if mixer.gate_rank else 1.0
        else:
            self._factor = 1.0 if is_mamba else terms.factor("mamba2")

    def decode_us(self, batch: int) -> DecodeCost:
        convolution = self._convolution_us("conv_decode", batch)
        recurrence = self._terms.time_us(self._decode, 2 * batch * self._state_bytes)
        return DecodeCost(self._layers * (convolution + self._factor * recurrence))

    def prefill(self, chunks: Sequence[Chunk]) -> Prefill:
        lengths = [end - start for _, start, end in chunks]
        convolution = self._convolution_us("conv_prefill", sum(lengths))
        recurrence = self._terms.time_us(
            self._prefill,
            self._mixer.recurrent_elements,
            sum(lengths),
            max(lengths),
            len(chunks) * self._state_bytes,
        )
        return Prefill(self._layers * (convolution + self._factor * recurrence))


def group_cost(group: LayerGroup, policy: LayerPolicy, terms: Terms, kernel: KernelFactors) -> GroupCost:
    """Embeddings, buffers and the convolution's half of a split state cost nothing of their own."""
    mixer = group.mixer
    if isinstance(mixer, StateMixer):
        return (_StateCost if mixer.recurrent_elements else _ConvolutionCost)(group, mixer, terms)
    if not isinstance(mixer, TokenMixer):
        return GroupCost()
    cost = _AttentionCost(group, mixer, policy, terms, kernel)
    return _IndexedCost(cost, group.layers, group.indexer, terms) if group.indexer else cost
