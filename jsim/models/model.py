"""What jsim needs to know of a model."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction
from typing import Self

from jsim.models.blocks import Encoder, Entry, Indexer, Mixer, Mlp, SideCache, SparseMixer, StateMixer
from jsim.models.blocks.base import BF16_BYTES as BF16_BYTES
from jsim.models.quantization import WeightBytes

STATE_DTYPES = {"bfloat16": 2, "float16": 2, "float32": 4}


class Kind(StrEnum):
    FULL = "full"
    SLIDING = "sliding"
    CHUNKED = "chunked"
    BUDGET = "budget"
    CROSS = "cross"
    STATE = "state"
    EMBEDDING = "embedding"


WINDOWED = (Kind.SLIDING, Kind.CHUNKED)


@dataclass(frozen=True)
class LayerGroup:
    """Layers that keep the same kind and size of cache. Sizes are of one layer."""

    kind: Kind
    layers: int
    """The number of layers that own a cache."""
    bytes_per_token: int = 0
    """K, V and any index key together. A token's share of a compressed entry is rounded up to a byte."""
    window: int | None = None
    """Sliding: the tokens that a query sees, itself included. Chunked: the chunk's length."""
    budget: int | None = None
    """The tokens kept once the prompt is computed."""
    state_bytes: int = 0
    """Convolution and recurrent state together."""
    conv_bytes: int = 0
    """The part of `state_bytes` that is convolution state, if known."""
    inner_checkpoint: bool = False
    """Whether the kernel can save a state from inside a chunk."""
    borrowers: int = 0
    """Further layers that read these caches and have none of their own."""
    mixer: Mixer | None = None
    topk: int | None = None
    """Sparse attention: the tokens that a query reads. It may choose any, so all are kept."""
    entries: tuple[Entry, ...] = ()
    """What `bytes_per_token` is made of, tensor by tensor, if known. Attention's own comes first."""

    @property
    def heads_layers(self) -> bool:
        """Whether its mixer is the one of its layers, with a norm before it and an all-reduce after."""
        return self.mixer is not None and not isinstance(self.mixer, SideCache)

    @property
    def indexer(self) -> Indexer | None:
        return self.mixer.indexer if isinstance(self.mixer, SparseMixer) else None

    @property
    def tensors(self) -> tuple[Entry, ...]:
        """The `entries`, or else all of a token's bytes as one."""
        return self.entries or (Entry(self.bytes_per_token),)

    @property
    def compress_ratio(self) -> int:
        """The fewest tokens that fill a whole number of entries."""
        return math.lcm(*(entry.tokens for entry in self.entries))

    @property
    def growth_bytes(self) -> Fraction:
        """What one more token adds to all the group's layers, once any window is full."""
        return self.layers * _token_bytes(self.tensors) * (self.kind is Kind.FULL)

    @property
    def entry_bytes(self) -> int:
        """One token, or one state, in all the group's layers."""
        return self.layers * (self.bytes_per_token or self.state_bytes)

    def block_size(self, least: int) -> int:
        """The fewest blocks of `least` tokens that fill a whole number of entries, in tokens."""
        return math.lcm(least, self.compress_ratio)

    def page_bytes(self, block_size: int) -> int:
        """A page of `block_size` tokens, or of one state."""
        return self.entry_bytes * (1 if self.kind is Kind.STATE else block_size)

    def with_mixer(self, mixer: Mixer, *, kv_bytes: int = BF16_BYTES, state_dtype: str = "bfloat16") -> Self:
        """The group with that mixer, and the sizes that follow from it."""
        if not isinstance(mixer, StateMixer):
            entries = tuple(mixer.entries(kv_bytes))
            size = math.ceil(_token_bytes(entries))
            topk = mixer.topk if isinstance(mixer, SparseMixer) else None
            return replace(self, mixer=mixer, bytes_per_token=size, topk=topk, entries=entries)
        conv_bytes = mixer.conv_elements * BF16_BYTES
        state_bytes = conv_bytes + mixer.recurrent_elements * STATE_DTYPES[state_dtype]
        return replace(self, mixer=mixer, state_bytes=state_bytes, conv_bytes=conv_bytes)


def _token_bytes(entries: tuple[Entry, ...]) -> Fraction:
    return sum((Fraction(entry.size_bytes, entry.tokens) for entry in entries), Fraction(0))


@dataclass(frozen=True)
class Shape:
    """With the groups' mixers, all that a model's weights and arithmetic depend on."""

    hidden_size: int
    vocab_size: int
    tie_word_embeddings: bool = False
    extra_params: int = 0
    """Weights that take memory and next to no time: further embedding tables, a vision projector."""
    quantization: str = "none"
    weight_bytes: WeightBytes | None = None
    """The mean bytes of a weight in each part of the model, if they are not the method's usual ones."""
    mlps: tuple[Mlp, ...] = ()
    encoder: Encoder | None = None


@dataclass(frozen=True)
class Model:
    name: str
    max_model_len: int
    groups: tuple[LayerGroup, ...]
    shape: Shape | None = None
    """Needed only to predict step times and to size the pool."""
    mamba_ssm_cache_dtype: str = "bfloat16"
    image_tokens: int | str | None = None
    """What every image becomes, or the name of a rule in `images.IMAGE_RULES`."""
    source: str = ""
    assumed: str = ""
    """What in the description is a guess. Every result warns of it."""
    notes: tuple[str, ...] = ()
    mtp_layers: int = 0
    """The checkpoint's layers for multi-token prediction. They cost nothing unless they serve as a draft."""
    kv_cache_dtype: str = "auto"
    """What the option's `auto` means: 16 bits, unless the checkpoint asks for fp8."""
    splits_images: bool = True
    """Not if an image's tokens attend to one another in both directions."""

    def has(self, *kinds: Kind) -> bool:
        return any(group.kind in kinds for group in self.groups)
