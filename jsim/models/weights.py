"""A model's weights: which matrices, how many parameters, how many bytes."""

from collections.abc import Iterator
from typing import NamedTuple

from jsim.errors import InputError
from jsim.models.blocks import Matrix, Mixer, Mlp, StateMixer
from jsim.models.model import Model, Shape
from jsim.models.quantization import BF16, MXFP4, QUANTIZATIONS, Part, WeightBytes
from jsim.units import round_up

_MARLIN_WIDTH, _MARLIN_HIDDEN = 128, 256
"""The multiples to which Marlin pads an MXFP4 expert on one GPU. Other kernels pad a little differently.
This adds 7% to gpt-oss-20b on one GPU, and 13% to gpt-oss-120b on four."""


class Weights(NamedTuple):
    """One matrix, in each of several layers and experts."""

    layers: int
    matrix: Matrix
    part: Part | None
    """None for a router."""
    experts: int = 1
    active_experts: int = 1

    @property
    def params(self) -> int:
        return self.layers * self.experts * self.matrix.outputs * self.matrix.inputs

    def bytes_per_param(self, sizes: WeightBytes) -> float:
        return getattr(sizes, self.part) if self.part else BF16


def shape_of(model: Model) -> Shape:
    assert model.shape is not None
    return model.shape


def part_of(block: Mixer | Mlp) -> Part:
    if isinstance(block, Mlp):
        return "experts" if block.experts > 1 else "mlp"
    return "state" if isinstance(block, StateMixer) else "attention"


def known_sizes(model: Model) -> WeightBytes | None:
    shape = model.shape
    return (shape.weight_bytes or QUANTIZATIONS.get(shape.quantization)) if shape else None


def weight_sizes(model: Model) -> WeightBytes:
    if not (sizes := known_sizes(model)):
        raise InputError(
            f"{model.name} is quantized as {shape_of(model).quantization!r}, whose size jsim does not know. "
            f"Pass the nearest --quantization: {', '.join(QUANTIZATIONS)}."
        )
    return sizes


def layer_weights(model: Model) -> Iterator[Weights]:
    """The decoder's matrices. Norms, biases and convolution kernels are too small to count."""
    shape = shape_of(model)
    for group in model.groups:
        for layers, writes_cache in ((group.layers, True), (group.borrowers, False)):
            if group.mixer and layers:
                for matrix in group.mixer.matrices(shape.hidden_size, writes_cache=writes_cache):
                    yield Weights(layers, matrix, part_of(group.mixer))
    for mlp in shape.mlps:
        if mlp.experts > 1:
            yield Weights(mlp.layers, Matrix(mlp.experts, shape.hidden_size), None)
        for matrix in mlp.matrices(shape.hidden_size):
            yield Weights(mlp.layers, matrix, part_of(mlp), mlp.experts, mlp.active_experts)


def count_params(model: Model) -> int:
    shape = shape_of(model)
    layers = sum(each.params for each in layer_weights(model))
    return layers + _head_params(shape) + _unquantized_params(shape)


def weights_bytes(model: Model) -> int:
    shape, sizes = shape_of(model), weight_sizes(model)
    layers = sum(each.params * each.bytes_per_param(sizes) for each in layer_weights(model))
    padding = _padding_params(shape) * MXFP4 if sizes.experts == MXFP4 else 0
    return round(layers + padding + _head_params(shape) * sizes.head + _unquantized_params(shape) * BF16)


def _padding_params(shape: Shape) -> float:
    total = 0.0
    for mlp in shape.mlps:
        if mlp.experts > 1:
            *_, (hidden, width) = matrices = mlp.matrices(shape.hidden_size)
            growth = round_up(hidden, _MARLIN_HIDDEN) * round_up(width, _MARLIN_WIDTH) / (hidden * width) - 1
            total += growth * mlp.layers * mlp.experts * sum(rows * columns for rows, columns in matrices)
    return total


def _head_params(shape: Shape) -> int:
    return 0 if shape.tie_word_embeddings else shape.vocab_size * shape.hidden_size


def _unquantized_params(shape: Shape) -> int:
    encoder = shape.encoder
    tower = encoder.layers * sum(outputs * inputs for outputs, inputs in encoder.matrices()) if encoder else 0
    return shape.vocab_size * shape.hidden_size + shape.extra_params + tower
