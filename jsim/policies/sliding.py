"""Sliding-window attention: the last `window` tokens, the one being computed included."""

import numpy as np
from numpy.typing import NDArray

from jsim.policies.layer import LayerPolicy, causal_pairs, last_run_end
from jsim.policies.retention import KEEP_ALL, Retention
from jsim.request import Request
from jsim.units import NEVER, ceil_div


class SlidingWindow(LayerPolicy):
    slides = True

    def __init__(
        self, window: int, lag: int = 0, retention: Retention = KEEP_ALL, hit_margin: int = 0
    ) -> None:
        self.retention = retention
        self.lag = lag
        self.window = window
        self.reach = window + hit_margin
        self._hit_margin = hit_margin

    def first_needed(self, num_computed: int) -> int:
        """window = 4, num_computed = 6:   0 1 2 [3 4 5 *]   -> 3"""
        return max(0, num_computed - self.window + 1)

    def passes(self, position: int) -> int:
        return position + self.window - 1

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return (1, self.window) if num_computed < self.window else (0, NEVER)

    def visible_pairs(self, start: int, end: int) -> int:
        filled = min(max(start, self.window), end)
        return causal_pairs(start, filled) + (end - filled) * self.window

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        # One more, because a window need not begin where a page does.
        held = ceil_div(self.window - 1 + self.lag + chunk, block_size) + 1
        return min(held, ceil_div(num_tokens, block_size))

    def _retained_slots(self, block_size: int) -> int:
        """A window and its lag, or what a hit needs, below each of the retention's positions."""
        return ceil_div(self.window - 1 + max(self.lag, self._hit_margin), block_size)

    def retains_all(self, block_size: int) -> bool:
        return self.retention.every <= max(1, self._retained_slots(block_size)) * block_size

    def retained(self, request: Request, slots: range, block_size: int) -> NDArray[np.bool_]:
        every, span = self.retention.every, self._retained_slots(block_size)
        kept = np.zeros(len(slots), np.bool_)
        if every < NEVER:
            kept |= -np.arange(slots.start + 1, slots.stop + 1) % (every // block_size) < span
        for mark in self.retention.marks(request):
            if (stop := mark // block_size - slots.start) > 0:
                kept[max(0, stop - span) : stop] = True
        return kept

    def longest_hit(self, present: NDArray[np.bool_], block_size: int) -> int:
        """The end of the last run of cached pages that covers a window or begins the prompt.

        a window of 2 pages:   # . # # # . # .   -> 5
        """
        return last_run_end(present, ceil_div(self.window - 1 + self._hit_margin, block_size))

    def resume_slots(self, hit: int, block_size: int) -> range:
        return range(self.first_needed(hit - self._hit_margin) // block_size, ceil_div(hit, block_size))
