"""A step's inputs, on their way to the device."""

from collections.abc import Hashable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from jsim.units import ceil_div


class Staging:
    """The n-th array of each step goes to the same memory, where a CUDA graph expects it.

    Two steps with one `signature` differ only in what that memory holds, so one graph serves both.
    """

    def __init__(self, device: torch.device) -> None:
        self.signature: list[Hashable] = []
        self._device = device
        self._buffers: list[Tensor] = []
        self._used = 0

    def begin(self) -> None:
        """Start a step. The tensors of the last one are overwritten from here on."""
        self.signature, self._used = [], 0

    def put(self, values: NDArray[Any]) -> Tensor:
        """Whole numbers, as int32."""
        number, self._used = self._used, self._used + 1
        if number == len(self._buffers) or len(self._buffers[number]) < values.size:
            room = torch.empty(2 * values.size + 1, dtype=torch.int32, device=self._device)
            self._buffers[number : number + 1] = [room]
        staged = self._buffers[number][: values.size].view(values.shape)
        staged.copy_(torch.from_numpy(values.astype("int32")))
        self.signature.append((staged.data_ptr(), values.shape))
        return staged

    def fix(self, value: int) -> int:
        """A number that the host builds into a launch."""
        self.signature.append(value)
        return value


def bucket(count: int) -> int:
    """A little more, so that a size that creeps up over steps seldom changes their signature."""
    step = 1 << max(0, count.bit_length() - 3)
    return ceil_div(count, step) * step
