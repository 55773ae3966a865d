"""What jsim needs to know of a model."""

from dataclasses import dataclass
from enum import StrEnum

BF16_BYTES = 2


class Kind(StrEnum):
    FULL = "full"
    SLIDING = "sliding"


@dataclass(frozen=True)
class LayerGroup:
    """Layers that keep the same kind and size of cache."""

    kind: Kind
    layers: int
    bytes_per_token: int
    """Of one layer, K and V together."""
    window: int | None = None
    """Tokens that a query sees, itself included."""

    @property
    def token_bytes(self) -> int:
        """Bytes a token over all the group's layers."""
        return self.layers * self.bytes_per_token


@dataclass(frozen=True)
class Shape:
    """The dimensions of a dense decoder with a gated MLP, named as in a Hugging Face config."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    vocab_size: int
    tie_word_embeddings: bool

    @property
    def kv_bytes_per_token(self) -> int:
        return 2 * self.num_key_value_heads * self.head_dim * BF16_BYTES

    @property
    def layer_matrices(self) -> tuple[tuple[int, int], ...]:
        """(outputs, inputs) of a layer's four GEMMs: QKV, attention output, gate and up, down."""
        queries = self.num_attention_heads * self.head_dim
        keys = self.num_key_value_heads * self.head_dim
        return (
            (queries + 2 * keys, self.hidden_size),
            (self.hidden_size, queries),
            (2 * self.intermediate_size, self.hidden_size),
            (self.hidden_size, self.intermediate_size),
        )

    def params(self, layers: int) -> int:
        embeddings = self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)
        norms = (2 * layers + 1) * self.hidden_size
        return embeddings + norms + layers * sum(n * k for n, k in self.layer_matrices)


@dataclass(frozen=True)
class Model:
    name: str
    max_model_len: int
    groups: tuple[LayerGroup, ...]
    shape: Shape | None = None
    """Needed only to predict step times and to size the pool."""

    @property
    def layers(self) -> int:
        return sum(group.layers for group in self.groups)
