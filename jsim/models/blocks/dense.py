"""The parts that cache nothing: MLPs and a vision tower."""

from dataclasses import dataclass, replace
from typing import Self

from pydantic import StrictBool

from jsim.models.blocks.attention import Attention
from jsim.models.blocks.base import Dimension, Layers, Matrix
from jsim.units import ceil_div


@dataclass(frozen=True)
class Mlp:
    """MLPs of one size in several layers. A shared expert is listed by itself, with one expert."""

    layers: Layers
    intermediate_size: Dimension
    gated: StrictBool = True
    """Whether it has a gate projection beside the up projection."""
    experts: Dimension = 1
    active_experts: Dimension = 1
    """The experts to which each token is sent."""
    latent_size: Dimension | None = None
    """The experts' input size, if not the hidden size. List the projections to it and back as an MLP."""
    replicated: StrictBool = False
    """Whether every GPU holds all of it."""

    @property
    def activation_elements(self) -> int:
        """What one token leaves between the MLP's two GEMMs: gate, up and their product."""
        return self.active_experts * self.intermediate_size * (3 if self.gated else 2)

    def matrices(self, hidden: int) -> list[Matrix]:
        """Of one expert."""
        size, width = self.intermediate_size, self.latent_size or hidden
        return [Matrix(size * (2 if self.gated else 1), width), Matrix(width, size)]

    def shard(self, gpus: int) -> Self:
        return (
            self
            if self.replicated
            else replace(self, intermediate_size=ceil_div(self.intermediate_size, gpus))
        )


@dataclass(frozen=True)
class Encoder:
    """A vision tower, as a plain transformer. It is an estimate, as towers differ in their details."""

    layers: Layers
    hidden_size: Dimension
    intermediate_size: Dimension
    num_attention_heads: Dimension
    gated: StrictBool = False
    patches_per_token: Dimension = 1
    """The patches that are merged into one of the decoder's tokens."""
    tile_patches: Dimension | None = None
    """The patches that attend to one another. By default all of an image's."""

    @property
    def attention(self) -> Attention:
        heads = self.num_attention_heads
        return Attention(heads, heads, ceil_div(self.hidden_size, heads))

    def matrices(self) -> list[Matrix]:
        """Of one layer."""
        mlp = Mlp(self.layers, self.intermediate_size, self.gated)
        return self.attention.matrices(self.hidden_size) + mlp.matrices(self.hidden_size)
