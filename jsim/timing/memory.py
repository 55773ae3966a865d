"""What a server keeps on the GPU besides the KV cache. docs/timing.md checks it against logged pools."""

from dataclasses import dataclass

from jsim.models.model import BF16_BYTES, Model

# Both are set from the three logged pools in docs/timing.md.
_RUNTIME_BYTES = 225 << 20
_SAMPLER_BYTES_PER_LOGIT = 30


@dataclass(frozen=True)
class Footprint:
    weights_bytes: int
    activations_bytes: int
    runtime_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.weights_bytes + self.activations_bytes + self.runtime_bytes


def footprint(model: Model, max_num_batched_tokens: int, max_num_seqs: int) -> Footprint:
    """The activation peak is that of vLLM's start-up run: a full step's MLP, or sampling a full batch."""
    shape = model.shape
    assert shape is not None
    # Gate, up and their product; and the embedding, the residual and a layer's input and output.
    forward = max_num_batched_tokens * (3 * shape.intermediate_size + 4 * shape.hidden_size) * BF16_BYTES
    sampling = min(max_num_seqs, max_num_batched_tokens) * shape.vocab_size * _SAMPLER_BYTES_PER_LOGIT
    return Footprint(shape.params(model.layers) * BF16_BYTES, max(forward, sampling), _RUNTIME_BYTES)
