"""Interchangeable pages of one size."""

import numpy as np

from jsim.policies.eviction import EvictionOrder, Lru
from jsim.policies.pages import NO_PAGES, Pages


class Pool:
    """The pages that can be handed out: empty ones on a stack, cached ones in eviction order."""

    def __init__(self, ids: range) -> None:
        self._stack = np.arange(ids.stop - 1, ids.start - 1, -1, dtype=np.int64)
        self.num_empty = len(ids)
        self.cached: EvictionOrder = Lru(ids.stop)

    @property
    def available(self) -> int:
        return self.num_empty + self.cached.size

    def take(self, count: int) -> tuple[Pages, Pages]:
        """`count` pages, empty ones first, and those among them that were cached."""
        top = self.num_empty
        if not top:
            evicted = self.cached.pop(count)
            return evicted, evicted
        if count <= top:
            self.num_empty -= count
            return self._stack[top - count : top][::-1], NO_PAGES
        self.num_empty = 0
        evicted = self.cached.pop(count - top)
        return np.concatenate((self._stack[:top][::-1], evicted)), evicted

    def put_empty(self, pages: Pages) -> None:
        top = self.num_empty
        self.num_empty += len(pages)
        self._stack[top : self.num_empty] = pages
