"""Mixers that keep one state for each request, whatever its length."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

from jsim.config.validation import Between
from jsim.models.blocks.base import Dimension, Matrix, split, split_or_replicate


@dataclass(frozen=True)
class Mamba:
    """A layer of the first Mamba, as in Jamba."""

    inner_size: Dimension
    state_size: Dimension
    conv_kernel: Dimension
    dt_rank: Dimension

    @property
    def conv_elements(self) -> int:
        return self.inner_size * (self.conv_kernel - 1)

    @property
    def recurrent_elements(self) -> int:
        return self.inner_size * self.state_size

    def matrices(self, hidden: int, *, writes_cache: bool = True) -> list[Matrix]:
        inner = self.inner_size
        return [
            Matrix(2 * inner, hidden),
            Matrix(self.dt_rank + 2 * self.state_size, inner),
            Matrix(inner, self.dt_rank),
            Matrix(hidden, inner),
        ]

    def shard(self, gpus: int) -> Self:
        return replace(self, inner_size=split(self.inner_size, gpus, "Mamba channels"))


@dataclass(frozen=True)
class Mamba2:
    """A Mamba-2 layer, as in Nemotron-H."""

    num_heads: Dimension
    head_dim: Dimension
    state_size: Dimension
    n_groups: Dimension
    conv_kernel: Dimension

    @property
    def channels(self) -> int:
        return self.num_heads * self.head_dim + 2 * self.n_groups * self.state_size

    @property
    def conv_elements(self) -> int:
        return self.channels * (self.conv_kernel - 1)

    @property
    def recurrent_elements(self) -> int:
        return self.num_heads * self.head_dim * self.state_size

    def matrices(self, hidden: int, *, writes_cache: bool = True) -> list[Matrix]:
        inner = self.num_heads * self.head_dim
        return [Matrix(inner + self.channels + self.num_heads, hidden), Matrix(hidden, inner)]

    def shard(self, gpus: int) -> Self:
        return replace(
            self,
            num_heads=split(self.num_heads, gpus, "Mamba heads"),
            n_groups=split_or_replicate(self.n_groups, gpus, "Mamba groups"),
        )


@dataclass(frozen=True)
class DeltaNet:
    """Linear attention by the delta rule: Gated DeltaNet, and Kimi's KDA."""

    num_key_heads: Dimension
    num_value_heads: Dimension
    key_head_dim: Dimension
    value_head_dim: Dimension
    conv_kernel: Dimension
    gate_rank: Dimension | None = None
    """KDA has two gates, of this rank."""
    full_rank_gates: Annotated[int, Between(0, 2)] = 0
    """How many of those are of full rank instead."""

    @property
    def channels(self) -> int:
        return 2 * self.num_key_heads * self.key_head_dim + self.num_value_heads * self.value_head_dim

    @property
    def conv_elements(self) -> int:
        return self.channels * (self.conv_kernel - 1)

    @property
    def recurrent_elements(self) -> int:
        return self.num_value_heads * self.key_head_dim * self.value_head_dim

    def matrices(self, hidden: int, *, writes_cache: bool = True) -> list[Matrix]:
        values = self.num_value_heads * self.value_head_dim
        rank = self.gate_rank or 0
        low, full = (2 - self.full_rank_gates, self.full_rank_gates) if rank else (0, 1)
        gates, expansions = low * rank + full * values, [Matrix(low * values, rank)] if low else []
        return [
            Matrix(self.channels + gates + 2 * self.num_value_heads, hidden),
            *expansions,
            Matrix(hidden, values),
        ]

    def shard(self, gpus: int) -> Self:
        return replace(
            self,
            num_key_heads=split(self.num_key_heads, gpus, "linear-attention key heads"),
            num_value_heads=split(self.num_value_heads, gpus, "linear-attention value heads"),
        )


@dataclass(frozen=True)
class _Convolution:
    """Its state is its last inputs, with no recurrent part."""

    channels: Dimension
    conv_kernel: Dimension
    """The tokens that it spans, with any dilation."""

    @property
    def conv_elements(self) -> int:
        return self.channels * (self.conv_kernel - 1)

    @property
    def recurrent_elements(self) -> int:
        return 0


@dataclass(frozen=True)
class ShortConv(_Convolution):
    """A convolution between two gates, in place of attention, as in LFM2."""

    def matrices(self, hidden: int, *, writes_cache: bool = True) -> list[Matrix]:
        return [Matrix(3 * self.channels, hidden), Matrix(hidden, self.channels)]

    def shard(self, gpus: int) -> Self:
        return replace(self, channels=split(self.channels, gpus, "convolution channels"))


@dataclass(frozen=True)
class NgramConv(_Convolution):
    """Brings n-gram embeddings into a layer, as in Qwen3.8-Flash-Next. Every GPU holds all of it."""

    embed_dim: Dimension

    def matrices(self, hidden: int, *, writes_cache: bool = True) -> list[Matrix]:
        return [Matrix(self.channels + hidden, self.embed_dim)]

    def shard(self, gpus: int) -> Self:
        return self
