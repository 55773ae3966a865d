"""What each part of a model costs on one GPU, in microseconds over all its layers."""

from collections.abc import Sequence

from jsim.models.blocks import Mamba, TokenMixer
from jsim.models.model import BF16_BYTES, Kind, LayerGroup, Model
from jsim.models.weights import Weights, layer_weights, quantization_of, shape_of
from jsim.policies.layer import LayerPolicy
from jsim.step import Chunk
from jsim.timing.profile import KernelFactors, Profile
from jsim.units import ceil_div


class GroupCost:
    """A decode step pays the floor once, `sequence_us` a request, and `read_us` an entry read."""

    decode_floor_us = 0.0
    sequence_us = 0.0
    read_us = 0.0

    def prefill_us(self, policy: LayerPolicy, chunks: Sequence[Chunk]) -> float:
        return 0.0


class _AttentionCost(GroupCost):
    def __init__(
        self, group: LayerGroup, mixer: TokenMixer, profile: Profile, factors: KernelFactors
    ) -> None:
        self._prefill_layers = (group.layers + group.borrowers) * factors.prefill
        layers = (group.layers + group.borrowers) * factors.decode
        self._heads = mixer.kernel_heads
        self._prefill = profile.prefill
        decode, sizes = profile.decode, (group.bytes_per_token, mixer.token_elements)
        self.decode_floor_us = layers * decode.floor_us
        self.sequence_us = layers * decode.sequence_us(self._heads, *sizes)
        self.read_us = layers * decode.token_us(*sizes)

    def prefill_us(self, policy: LayerPolicy, chunks: Sequence[Chunk]) -> float:
        sizes, most_keys = [], 0
        for request, start, end in chunks:
            own = policy.of(request)
            if pairs := own.visible_pairs(start, end):
                sizes.append((end - start, pairs))
                most_keys = max(most_keys, own.reads(end - 1, end))
        return self._prefill_layers * self._prefill.time_us(self._heads, sizes, most_keys) if sizes else 0.0


class _StateCost(GroupCost):
    def __init__(self, group: LayerGroup, profile: Profile) -> None:
        state, mixer = profile.state, group.mixer
        self.read_us = 2 * group.entry_bytes / state.bytes_per_us  # read, and written back
        self._floor_us = self._token_us = 0.0
        if mixer and not isinstance(mixer, TokenMixer):  # the convolution's half of a split state has none
            rate = state.scan_elements_per_us if isinstance(mixer, Mamba) else state.chunked_elements_per_us
            self.decode_floor_us = group.layers * state.decode_floor_us
            self._floor_us = group.layers * state.prefill_floor_us
            self._token_us = group.layers * mixer.recurrent_elements / rate

    def prefill_us(self, policy: LayerPolicy, chunks: Sequence[Chunk]) -> float:
        return self._floor_us + sum(self.read_us + (end - start) * self._token_us for _, start, end in chunks)


def group_cost(group: LayerGroup, profile: Profile, factors: KernelFactors) -> GroupCost:
    if group.kind is Kind.STATE:
        return _StateCost(group, profile)
    if isinstance(group.mixer, TokenMixer):
        return _AttentionCost(group, group.mixer, profile, factors)
    return GroupCost()


class DenseCost:
    """All that depends on the number of tokens and not on their context."""

    def __init__(self, model: Model, profile: Profile, gpus: int) -> None:
        self._profile = profile
        self._shape = shape = shape_of(model)
        self._quantization = quantization_of(model)
        self._weights = list(layer_weights(model))

        # A block is a mixer or an MLP. Its norm reads and writes the stream and the residual.
        mixers = [(group.layers + group.borrowers, group.mixer) for group in model.groups if group.mixer]
        num_mixers = sum(layers for layers, _ in mixers)
        self._blocks = num_mixers + min(num_mixers, sum(mlp.layers for mlp in shape.mlps))
        self._all_reduces = self._blocks if gpus > 1 else 0
        self._elements = self._blocks * 4 * shape.hidden_size
        self._elements += sum(mlp.layers * mlp.activation_elements for mlp in shape.mlps)
        for layers, mixer in mixers:
            if isinstance(mixer, TokenMixer):  # rotary embedding
                heads = mixer.kernel_heads
                self._elements += layers * 2 * (heads.queries + heads.keys) * heads.size

    def layers_us(self, tokens: int) -> float:
        profile = self._profile
        return (
            sum(weights.layers * self._gemm_us(weights, tokens) for weights in self._weights)
            + profile.elementwise.time_us(self._blocks, tokens * self._elements * BF16_BYTES)
            + self._all_reduces * profile.all_reduce.time_us(tokens * self._shape.hidden_size * BF16_BYTES)
        )

    def _gemm_us(self, weights: Weights, tokens: int) -> float:
        """Tokens choose their experts evenly and at random, and an expert that none chose is not read."""
        visited = weights.experts * (1 - (1 - weights.active_experts / weights.experts) ** tokens)
        size = weights.bytes_per_param(self._quantization)
        speedup = self._quantization.arithmetic_speedup
        rows = tokens * weights.active_experts / visited
        return self._profile.gemm.time_us(rows, *weights.matrix, size, speedup, copies=visited)

    def head_us(self, rows: int) -> float:
        return self._profile.gemm.time_us(rows, self._shape.vocab_size, self._shape.hidden_size)

    def encoder_us(self, image_tokens: Sequence[int]) -> float:
        encoder, profile = self._shape.encoder, self._profile
        assert encoder is not None
        patches = [tokens * encoder.patches_per_token for tokens in image_tokens]
        tiles = [ceil_div(count, encoder.tile_patches or count) for count in patches]
        spans = [count // parts for count, parts in zip(patches, tiles, strict=True)]
        sizes = [(count, count * span) for count, span in zip(patches, spans, strict=True)]
        attention = profile.prefill.time_us(encoder.attention.kernel_heads, sizes, max(spans))
        gemms = sum(profile.gemm.time_us(sum(patches), *matrix) for matrix in encoder.matrices())
        moved = sum(patches) * (8 * encoder.hidden_size + 2 * encoder.intermediate_size) * BF16_BYTES
        return encoder.layers * (attention + gemms + profile.elementwise.time_us(2, moved))
