"""Full attention: every token, for ever."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from jsim.policies.layer import LayerPolicy, causal_pairs, leading_run
from jsim.units import NEVER


class FullAttention(LayerPolicy):
    reads_all: ClassVar[bool] = True

    def first_needed(self, num_computed: int) -> int:
        return 0

    def passes(self, position: int) -> int:
        return NEVER

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return 1, NEVER

    def visible_pairs(self, start: int, end: int) -> int:
        return causal_pairs(start, end)

    def longest_hit(self, present: NDArray[np.bool_], block_size: int) -> int:
        return leading_run(present)
