"""What a server keeps on a GPU besides the KV cache. docs/accuracy.md checks it against logged pools."""

from dataclasses import dataclass

from jsim.models.deployment import Deployment
from jsim.models.model import BF16_BYTES
from jsim.models.weights import shape_of, weights_bytes

# Both are set from the three logged pools in docs/accuracy.md.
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


def footprint(deployment: Deployment, max_num_batched_tokens: int, max_num_seqs: int) -> Footprint:
    """The activation peak is that of vLLM's start-up run: a full step's MLP, or sampling a full batch."""
    shape = shape_of(deployment.target)
    # Beside the MLP's own: the embedding, the residual, and a layer's input and output.
    per_token = max((mlp.activation_elements for mlp in shape.mlps), default=0) + 4 * shape.hidden_size
    forward = max_num_batched_tokens * per_token * BF16_BYTES
    logits = min(max_num_seqs, max_num_batched_tokens) * shape_of(deployment.whole).vocab_size
    weights = sum(map(weights_bytes, deployment.models))
    return Footprint(weights, max(forward, logits * _SAMPLER_BYTES_PER_LOGIT), _RUNTIME_BYTES)
