"""The order in which cached pages are evicted."""

from abc import ABC, abstractmethod

import numpy as np

from jsim.policies.pages import Keys, Pages, join, prefix_lengths

_MIN_SCAN = 256


def aligned(pages: Pages, keys: Keys) -> Pages:
    """Pages released together, the longest prefix first, so that all layer groups lose the same tokens.

    This is Jenga's `set_prefix_length`.
    """
    return pages[np.argsort(-prefix_lengths(keys), kind="stable")]


class EvictionOrder(ABC):
    """The pages that hold a prefix and that no running request uses."""

    size: int

    @abstractmethod
    def add(self, pages: Pages) -> None:
        """Pages released together. Between equals, the first listed goes first."""

    @abstractmethod
    def remove(self, pages: Pages) -> None:
        """Members that leave other than by `pop`, as on a hit."""

    @abstractmethod
    def pop(self, count: int) -> Pages:
        """The next `count` victims, at most `size`."""


class Lru(EvictionOrder):
    """Least recently used first.

    A page is in use until it is released, so the order of release is the order of last access and nothing
    is stamped per step. That is Jenga's `update_last_access`: a request's groups release together, and so
    are equally old.

    Removal is lazy: an entry of the queue counts only while its page points back at it.
    """

    def __init__(self, num_pages: int) -> None:
        self.size = 0
        self._place = np.zeros(num_pages, np.int64)
        self._place_of = self._place.data
        self._queue: Pages = np.empty(1, np.int64)
        self._head = self._tail = 1  # place 0 stands for "not queued"

    def add(self, pages: Pages) -> None:
        count = len(pages)
        if self._tail + count > len(self._queue):
            self._make_room(count)
        tail = self._tail
        self._queue[tail : tail + count] = pages
        self._place[pages] = np.arange(tail, tail + count)
        self._tail += count
        self.size += count

    def remove(self, pages: Pages) -> None:
        self._place[pages] = 0
        self.size -= len(pages)

    def pop(self, count: int) -> Pages:
        head = self._head
        none_removed = self._tail - head == self.size
        self.size -= count
        if none_removed or (count == 1 and self._place_of[self._queue.item(head)] == head):
            self._head += count
            return self._queue[head : head + count]
        found = []
        while count:
            stop = min(self._tail, self._head + max(2 * count, _MIN_SCAN))
            live = self._live(self._head, stop)[:count]
            found.append(self._queue[live])
            count -= len(live)
            self._head = stop if count else live.item(-1) + 1
        return join(found)

    def _live(self, start: int, stop: int) -> Pages:
        places = np.arange(start, stop)
        return places[self._place[self._queue[start:stop]] == places]  # type: ignore[no-any-return]

    def _make_room(self, count: int) -> None:
        pages = self._queue[self._live(self._head, self._tail)]
        self._queue = np.empty(2 * (len(pages) + count) + _MIN_SCAN, np.int64)
        self._head = self._tail = 1
        self.size = 0
        self.add(pages)
