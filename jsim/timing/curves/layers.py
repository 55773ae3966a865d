"""The curves of a layer's operators, but for attention."""

from dataclasses import dataclass, field

from jsim.timing.curves.numbers import Number, smooth_max


@dataclass(frozen=True)
class Gemm:
    """A matrix product (GEMM) lasts as long as its arithmetic or reading its weights, whichever is slower.

    In every curve, `floor_us` is the cost of even the smallest call, and `sharpness` says how abruptly the
    slower of two bounds takes over from the other.
    """

    floor_us: float
    flops_per_us: float
    bytes_per_us: float
    sharpness: float
    activation_bytes_per_us: float
    depth_us: float
    tile_rows: float = field(default=64, kw_only=True)
    """Fewer rows take as much arithmetic as these."""

    def time_us(self, rows: Number, outputs: Number, inputs: Number, weight_bytes: float) -> Number:
        weights = outputs * inputs
        arithmetic = 2 * -(-rows // self.tile_rows) * self.tile_rows * weights / self.flops_per_us
        bound = smooth_max(arithmetic, weight_bytes * weights / self.bytes_per_us, self.sharpness)
        activations = 2 * rows * (outputs + inputs) / self.activation_bytes_per_us
        return self.floor_us + self.depth_us * inputs + bound + activations


@dataclass(frozen=True)
class QuantizedGemm(Gemm):
    """A matrix product of quantized numbers.

    When it is timed alone, it first quantizes its input, which the two `input_` keys describe. A step does
    not pay for that, because a server fuses it into the kernel before.
    """

    input_bytes_per_us: float = 1e15
    input_row_us: float = 0.0

    def quantizing_us(self, rows: Number, inputs: Number) -> Number:
        return rows * (self.input_row_us + 2 * inputs / self.input_bytes_per_us)


@dataclass(frozen=True)
class Experts:
    """A whole layer of experts. Only chosen experts are read, and `evenness` says how soon all are chosen."""

    floor_us: float
    flops_per_us: float
    bytes_per_us: float
    sharpness: float
    evenness: float
    row_bytes_per_us: float

    def time_us(
        self, rows: Number, experts: Number, params: Number, hidden: Number, weight_bytes: float
    ) -> Number:
        """`rows` are the tokens times the experts that each chooses, and `params` those of one expert."""
        visited = rows / smooth_max(1, rows / experts, self.evenness)
        arithmetic, reading = (
            2 * rows * params / self.flops_per_us,
            visited * params * weight_bytes / self.bytes_per_us,
        )
        return (
            self.floor_us
            + smooth_max(arithmetic, reading, self.sharpness)
            + 2 * rows * hidden / self.row_bytes_per_us
        )


@dataclass(frozen=True)
class Work:
    """A fixed time, plus the time of the arithmetic and that of the bytes moved."""

    floor_us: float
    flops_per_us: float
    bytes_per_us: float

    def time_us(self, flops: Number, moved_bytes: Number) -> Number:
        return self.floor_us + flops / self.flops_per_us + moved_bytes / self.bytes_per_us


@dataclass(frozen=True)
class Traffic:
    """A kernel that only moves bytes."""

    floor_us: float
    bytes_per_us: float
    sharpness: float

    def time_us(self, moved_bytes: Number) -> Number:
        return smooth_max(self.floor_us, moved_bytes / self.bytes_per_us, self.sharpness)


@dataclass(frozen=True)
class Recurrence:
    """A state's prefill: each token works on each element, and a sequence's tokens go one after another."""

    floor_us: float
    elements_per_us: float
    token_us: float
    bytes_per_us: float

    def time_us(self, elements: Number, tokens: Number, longest: Number, state_bytes: Number) -> Number:
        bound = smooth_max(elements * tokens / self.elements_per_us, self.token_us * longest, 8)
        return self.floor_us + bound + 2 * state_bytes / self.bytes_per_us


@dataclass(frozen=True)
class AllReduce:
    """The exchange of results between GPUs. Messages below `knee_bytes` go at a lower rate."""

    floor_us: float
    link_bytes_per_us: float
    knee_bytes: float
    knee_us: float

    def time_us(self, size_bytes: Number) -> Number:
        early = self.knee_us * size_bytes / (size_bytes + self.knee_bytes)
        return self.floor_us + early + size_bytes / self.link_bytes_per_us


@dataclass(frozen=True)
class Factor:
    """A factor on another term's time.

    For example, `mamba2` and `kda` multiply Gated DeltaNet's time, and `experts_quantized` that of experts in
    fp8. Under `power_limit`, a step lasts at least this many times as long as its arithmetic, because
    operators are timed in short bursts and a GPU that multiplies for long lowers its clock.
    """

    factor: float


@dataclass(frozen=True)
class EncoderFactors:
    """A vision encoder is timed as a plain transformer over an image's patches, whole on each GPU.

    `factor` multiplies all of it. `sdpa_factor` multiplies its attention where that needs a mask, as in
    Llama 3.2, and so runs on PyTorch's slower kernel (SDPA).
    """

    factor: float
    sdpa_factor: float = 1.0
