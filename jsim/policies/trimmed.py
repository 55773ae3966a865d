"""A window whose prefill stores only what later steps will read.

A prefill that is done in one step attends to keys and values that it has just computed, and not to pages.
Without a prefix cache nobody else wants them either:

    window = 4, a prompt of 9:   0 1 2 3 4 [5 6 7 8]   only the pages under these are taken
"""

from jsim.policies.layer import LayerPolicy
from jsim.request import Request


class Trimmed(LayerPolicy):
    def __init__(self, window: LayerPolicy, steps_in_flight: int, first_stored: int = 0) -> None:
        self.window = window
        self._steps_in_flight = steps_in_flight
        self._first_stored = first_stored

    def of(self, request: Request) -> LayerPolicy:
        return Trimmed(self.window, self._steps_in_flight, self.first_needed(request.prefill_len - 1))

    def first_needed(self, num_computed: int) -> int:
        return self.window.first_needed(num_computed)

    def passes(self, position: int) -> int:
        return self.window.passes(position)

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return self.window.read_growth(num_computed)

    def visible_pairs(self, start: int, end: int) -> int:
        return self.window.visible_pairs(start, end)

    def needs(self, start: int, end: int) -> int:
        return end - max(self.first_needed(start), self._first_stored)

    def first_kept(self, num_computed: int, block_size: int) -> int:
        return max(self.window.first_kept(num_computed, block_size), self._first_stored // block_size)

    def release_of(self, slot: int, block_size: int) -> int:
        return self.window.release_of(slot, block_size)

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        """A prefill holds no more than a decode may."""
        return self.window.max_pages(num_tokens, self._steps_in_flight, block_size)

    def resume_slots(self, hit: int, block_size: int) -> range:
        return range(first := self._first_stored // block_size, first)

    def prefill_pages(self, hit: int, num_tokens: int, chunk: int, block_size: int) -> int:
        return self.first_pages(hit, num_tokens, block_size)
