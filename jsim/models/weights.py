"""A model's weights: which matrices, how many parameters, how many bytes."""

from collections.abc import Iterator
from typing import NamedTuple

from jsim.errors import InputError
from jsim.models.blocks import Matrix
from jsim.models.model import BF16_BYTES, Model, Shape


class Quantization(NamedTuple):
    """Bytes a parameter, scales included. Embeddings, the head and a vision tower stay in bf16."""

    dense_bytes: float
    expert_bytes: float


_INT4_BYTES = (4 + (16 + 4) / 128) / 8  # a scale and a zero point for each 128 weights
_MXFP4_BYTES = (4 + 8 / 32) / 8  # a scale for each 32

QUANTIZATIONS = {
    "none": Quantization(BF16_BYTES, BF16_BYTES),
    "fp8": Quantization(1, 1),
    "int4": Quantization(_INT4_BYTES, _INT4_BYTES),
    "awq": Quantization(_INT4_BYTES, _INT4_BYTES),
    "gptq": Quantization(_INT4_BYTES, _INT4_BYTES),
    "mxfp4": Quantization(BF16_BYTES, _MXFP4_BYTES),
}


class Weights(NamedTuple):
    """One matrix, in each of several layers and experts."""

    layers: int
    matrix: Matrix
    experts: int = 1
    active_experts: int = 1

    @property
    def params(self) -> int:
        return self.layers * self.experts * self.matrix.outputs * self.matrix.inputs

    def bytes_per_param(self, quantization: Quantization) -> float:
        return quantization.expert_bytes if self.experts > 1 else quantization.dense_bytes


def shape_of(model: Model) -> Shape:
    assert model.shape is not None
    return model.shape


def quantization_of(model: Model) -> Quantization:
    name = shape_of(model).quantization
    if name not in QUANTIZATIONS:
        raise InputError(
            f"{model.name} is quantized as {name!r}, whose size jsim does not know. "
            f"Pass the nearest --quantization: {', '.join(QUANTIZATIONS)}."
        )
    return QUANTIZATIONS[name]


def layer_weights(model: Model) -> Iterator[Weights]:
    """The decoder's matrices. Norms, biases and convolution kernels are too small to count."""
    shape = shape_of(model)
    for group in model.groups:
        for layers, writes_cache in ((group.layers, True), (group.borrowers, False)):
            if group.mixer and layers:
                for matrix in group.mixer.matrices(shape.hidden_size, writes_cache=writes_cache):
                    yield Weights(layers, matrix)
    for mlp in shape.mlps:
        if mlp.experts > 1:
            yield Weights(mlp.layers, Matrix(mlp.experts, shape.hidden_size))  # the router
        for matrix in mlp.matrices(shape.hidden_size):
            yield Weights(mlp.layers, matrix, mlp.experts, mlp.active_experts)


def count_params(model: Model) -> int:
    shape = shape_of(model)
    return _table_params(shape) + _encoder_params(shape) + sum(each.params for each in layer_weights(model))


def weights_bytes(model: Model) -> int:
    shape, quantization = shape_of(model), quantization_of(model)
    layers = sum(each.params * each.bytes_per_param(quantization) for each in layer_weights(model))
    return round(layers) + (_table_params(shape) + _encoder_params(shape)) * BF16_BYTES


def _table_params(shape: Shape) -> int:
    return shape.vocab_size * shape.hidden_size * (1 if shape.tie_word_embeddings else 2) + shape.extra_params


def _encoder_params(shape: Shape) -> int:
    encoder = shape.encoder
    return encoder.layers * sum(outputs * inputs for outputs, inputs in encoder.matrices()) if encoder else 0
