"""Full attention: every token, for ever."""

import numpy as np
from numpy.typing import NDArray

from jsim.policies.layer import LayerPolicy
from jsim.units import NEVER, ceil_div


class FullAttention(LayerPolicy):
    forgets = False

    def first_needed(self, num_computed: int) -> int:
        return 0

    def passes(self, position: int) -> int:
        return NEVER

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return 1, NEVER

    def visible_pairs(self, start: int, end: int) -> int:
        return (end - start) * (start + end + 1) // 2

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        return ceil_div(num_tokens, block_size)

    def longest_hit(self, present: NDArray[np.bool_], block_size: int) -> int:
        return len(present) if present.all() else int(present.argmin())
