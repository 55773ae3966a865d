"""Mamba and linear attention: one state for each request, overwritten in place.

A state cannot be rolled back, so a request can resume only where a copy was saved. The table's block size
is the interval between those checkpoints, and slot `i` is the state after `(i + 1) * block_size` tokens:

    interval 4:   0 1 2 3 | 4 5 6 7 | 8 9 *
                       slot 0    slot 1   the working state
"""

import numpy as np
from numpy.typing import NDArray

from jsim.policies.layer import LayerPolicy
from jsim.units import NEVER, ceil_div


class RecurrentState(LayerPolicy):
    per_token = False
    in_place = True

    def __init__(self, cut_every: int = NEVER) -> None:
        """`cut_every` is the interval, if the kernel can save a state only at a chunk's end."""
        self._cut_every = cut_every

    def first_needed(self, num_computed: int) -> int:
        return max(0, num_computed - 1)

    def passes(self, position: int) -> int:
        return position + 1

    def reads(self, start: int, end: int) -> int:
        return 1

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return 0, NEVER

    def visible_pairs(self, start: int, end: int) -> int:
        return 0

    def first_kept(self, num_computed: int, block_size: int) -> int:
        return num_computed // block_size

    def release_of(self, slot: int, block_size: int) -> int:
        return (slot + 1) * block_size

    def slots_for(self, upto: int, block_size: int) -> int:
        return upto // block_size

    def room(self, slots: int, block_size: int) -> int:
        return (slots + 1) * block_size - 1

    def clip(self, start: int, end: int) -> int:
        return min(end, (start // self._cut_every + 1) * self._cut_every)

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        return self.prefill_pages(0, num_tokens, chunk, block_size)

    def decode_pages(self, num_tokens: int, block_size: int) -> int:
        return 1

    def longest_hit(self, present: NDArray[np.bool_], block_size: int) -> int:
        saved = np.flatnonzero(present)
        return int(saved[-1]) + 1 if len(saved) else 0

    def prefill_pages(self, hit: int, num_tokens: int, chunk: int, block_size: int) -> int:
        in_a_chunk = ceil_div(min(chunk, self._cut_every), block_size)
        return 1 + min(in_a_chunk, (num_tokens - hit) // block_size)
