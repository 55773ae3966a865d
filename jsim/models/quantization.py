"""How many bytes a weight takes under each way of quantizing it."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from jsim.config.validation import Between

Part = Literal["attention", "state", "mlp", "experts", "head"]
_Bytes = Annotated[float, Between(0.1, 8)]


def weight_bytes(bits: int, scale_bits: float = 0, group_size: float = 1) -> float:
    """With a weight's share of its group's scale and zero point."""
    return (bits + scale_bits / group_size) / 8


BF16, FP8, MXFP8 = weight_bytes(16), weight_bytes(8), weight_bytes(8, 8, 32)
INT4, MXFP4, NVFP4 = weight_bytes(4, 16 + 4, 128), weight_bytes(4, 8, 32), weight_bytes(4, 8, 16)


@dataclass(frozen=True)
class WeightBytes:
    """The mean bytes of a weight in each part of a model. Embeddings, routers and a vision tower take two."""

    attention: _Bytes = BF16
    state: _Bytes = BF16
    mlp: _Bytes = BF16
    """Dense MLPs and shared experts."""
    experts: _Bytes = BF16
    head: _Bytes = BF16

    @classmethod
    def in_all_layers(cls, size: float) -> Self:
        return cls(size, size, size, size)


QUANTIZATIONS = {
    "none": WeightBytes(),
    "fp8": WeightBytes.in_all_layers(FP8),
    "int4": WeightBytes.in_all_layers(INT4),
    "awq": WeightBytes.in_all_layers(INT4),
    "gptq": WeightBytes.in_all_layers(INT4),
    "nvfp4": WeightBytes.in_all_layers(NVFP4),
    "mxfp8": WeightBytes.in_all_layers(MXFP8),
    "mxfp4": WeightBytes(experts=MXFP4),
}
"""What a method's name means where no checkpoint says more."""
