"""Interchangeable pages."""

from collections.abc import Iterable

import numpy as np

from jsim.policies.eviction import EvictionOrder
from jsim.policies.pages import NO_KEY, Keys, Pages, by_key
from jsim.request import Request


class Pool:
    """The pages that can be handed out: empty ones on a stack, `cached` ones in eviction order."""

    def __init__(self, ids: range, keys: Keys, cached: EvictionOrder) -> None:
        self.size = self.num_empty = len(ids)
        self.cached = cached
        self.num_taken_empty = self.num_evicted = 0
        self._stack = np.arange(ids.stop - 1, ids.start - 1, -1, dtype=np.int64)
        self._keys = keys
        self._page_at, self._key_of = self._stack.data, keys.data  # views that are fast for one page

    @property
    def available(self) -> int:
        return self.num_empty + self.cached.size

    def take(self, count: int) -> Pages:
        """At most `available` pages, empty ones first."""
        top = self.num_empty
        if count <= top:
            self.num_empty -= count
            self.num_taken_empty += count
            return self._stack[top - count : top][::-1]
        self.num_empty = 0
        self.num_taken_empty += top
        self.num_evicted += count - top
        self._evict(evicted := self.cached.pop(count - top))
        return np.concatenate((self._stack[:top][::-1], evicted)) if top else evicted

    def take_one(self) -> int:
        if self.num_empty:
            self.num_empty -= 1
            self.num_taken_empty += 1
            return self._page_at[self.num_empty]
        self.num_evicted += 1
        self._evict_one(page := self.cached.pop_one())
        return page

    def _evict(self, pages: Pages) -> None:
        self._keys[pages] = NO_KEY

    def _evict_one(self, page: int) -> None:
        self._key_of[page] = NO_KEY

    def room_in_bulk(self, each: int) -> int:
        """As an allocator's, for takes of so many pages."""
        return (self.num_empty + self.cached.size * self.cached.is_queue) // each

    def take_in_bulk(self, each: int, most: int) -> list[list[int]]:
        """Takes of empty pages, or of cached ones, or the one take that has some of both."""
        count = min(most, self.num_empty // each or 1) if self.num_empty else most
        if count == 1:
            return [[self.take_one() for _ in range(each)]]
        return self.take(count * each).reshape(count, each).tolist()

    def give_back(self, request: Request, pages: Pages) -> None:
        """Those with a key stay cached."""
        blank, keyed, keys = by_key(pages, self._keys)
        self.cached.add(keyed, keys, request)
        self.put_empty(blank)

    def give_back_few(self, request: Request, pages: Iterable[int]) -> None:
        keyed, keys = [], []
        for page in pages:
            if key := self._key_of[page]:
                keyed.append(page)
                keys.append(key)
            else:
                self.put_one_empty(page)
        self.cached.add_few(keyed, keys, request)

    def put_empty(self, pages: Pages) -> None:
        if count := len(pages):
            self._stack[self.num_empty : self.num_empty + count] = pages
            self.num_empty += count

    def put_one_empty(self, page: int) -> None:
        self._page_at[self.num_empty] = page
        self.num_empty += 1

    def evict_all(self) -> None:
        self.put_empty(self.take(self.available).copy())
