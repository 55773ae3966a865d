"""Vision embeddings: an image's are made at once, when a chunk first reaches it, and freed as chunks pass."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jsim.policies.layer import LayerPolicy
from jsim.request import Image, Request
from jsim.units import NEVER, ceil_div


class VisionEmbedding(LayerPolicy):
    per_token = False
    reusable = False

    def __init__(self, images: Sequence[Image] = ()) -> None:
        self._images = images
        self._end = images[-1].end if images else 0
        self._largest = max((image.tokens for image in images), default=0)

    def of(self, request: Request) -> LayerPolicy:
        return VisionEmbedding(request.images) if request.images else self

    def _encoded(self, upto: int) -> int:
        """The end of the last image that a chunk up to `upto` reaches."""
        for image in self._images:
            if image.end >= upto:
                return image.end
        return self._end

    def first_needed(self, num_computed: int) -> int:
        return min(num_computed, self._end)

    def passes(self, position: int) -> int:
        return position if position <= self._end else NEVER

    def reads(self, start: int, end: int) -> int:
        """Those of this chunk, and those that wait for a later one."""
        return self._encoded(end) - self.first_needed(start)

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return 0, NEVER

    def visible_pairs(self, start: int, end: int) -> int:
        return 0

    def first_kept(self, num_computed: int, block_size: int) -> int:
        return num_computed // block_size if num_computed < self._end else ceil_div(self._end, block_size)

    def release_of(self, slot: int, block_size: int) -> int:
        return min((slot + 1) * block_size, self._end) if slot * block_size < self._end else NEVER

    def slots_for(self, upto: int, block_size: int) -> int:
        return ceil_div(self._encoded(upto), block_size)

    def room(self, slots: int, block_size: int) -> int:
        for image in self._images:
            if image.end > slots * block_size:
                return image.start
        return NEVER

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        # What is left of one image, and all of the next that the same chunk reaches.
        return min(ceil_div(chunk + self._largest, block_size) + 1, ceil_div(self._end, block_size))

    def longest_hit(self, present: NDArray[np.bool_], block_size: int) -> int:
        return len(present)

    def resume_slots(self, hit: int, block_size: int) -> range:
        return range(self.first_kept(hit, block_size), self.first_kept(hit, block_size))
