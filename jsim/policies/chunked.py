"""Chunked local attention, as in Llama 4: a query sees the tokens of its own attention chunk."""

import math

import numpy as np
from numpy.typing import NDArray

from jsim.policies.layer import LayerPolicy, causal_pairs
from jsim.units import ceil_div, round_up


class ChunkedAttention(LayerPolicy):
    restarts = True

    def __init__(self, window: int, lag: int = 0) -> None:
        self.window = self.reach = window
        self.lag = lag

    def first_needed(self, num_computed: int) -> int:
        """window = 4, num_computed = 6:   0 1 2 3 [4 5 *]   -> 4"""
        return num_computed - num_computed % self.window

    def passes(self, position: int) -> int:
        return round_up(position, self.window)

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return 1, self.passes(num_computed + 1)

    def visible_pairs(self, start: int, end: int) -> int:
        return self._pairs_before(end) - self._pairs_before(start)

    def _pairs_before(self, position: int) -> int:
        whole, rest = divmod(position, self.window)
        return whole * causal_pairs(0, self.window) + causal_pairs(0, rest)

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        before = block_size - math.gcd(self.window, block_size)  # an attention chunk may begin inside a page
        held = ceil_div(before + self.window - 1 + self.lag + chunk, block_size)
        return min(held, ceil_div(num_tokens, block_size))

    def prefill_pages(self, hit: int, num_tokens: int, chunk: int, block_size: int) -> int:
        cap = ceil_div(min(self.window + self.lag + chunk, num_tokens), block_size)  # vLLM's own bound
        return max(0, cap - ceil_div(hit, block_size))

    def longest_hit(self, present: NDArray[np.bool_], block_size: int) -> int:
        """The last slot boundary with no gap since its attention chunk began.

        chunks of 3 slots:   . # . | # # . | # .   -> 7
        """
        ends = np.arange(len(present) + 1)
        starts = ends * block_size // self.window * self.window // block_size
        gaps_before = np.append(0, np.cumsum(~present))
        return int(np.flatnonzero(gaps_before == gaps_before[starts])[-1])
