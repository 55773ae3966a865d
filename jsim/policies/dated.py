"""Least recently used first, where a page's last use need not be the moment of its release."""

from dataclasses import dataclass
from heapq import heapify, heappop, heappush

import numpy as np

from jsim.policies.eviction import EvictionOrder, EvictionSetup
from jsim.policies.pages import Keys, Pages
from jsim.request import Request

_FEW = 256


@dataclass(slots=True)
class LastUse:
    """Of the pages that are being given back. The cache sets it, and an allocator's orders read it."""

    step: int | None = 0
    """None if they were only pinned for a moment, and so keep their places."""


class DatedLru(EvictionOrder):
    """By the step of last use, and within a step in the order of release."""

    def __init__(self, num_pages: int, setup: EvictionSetup, last_use: LastUse) -> None:
        super().__init__(num_pages, setup)
        self._last_use = last_use
        self._steps, self._serials = np.zeros((2, num_pages), np.int64)
        self._is_member = np.zeros(num_pages, np.bool_)
        self._num_released = 0
        self._heap: list[tuple[int, int, int]] = []
        """Step, serial and page. An entry counts while its page is a member with that serial."""

    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        if self._last_use.step is not None:
            self._steps[pages] = self._last_use.step
            self._serials[pages] = self._num_released + np.arange(len(pages))
            self._num_released += len(pages)
        self._is_member[pages] = True
        self.size += len(pages)
        if len(self._heap) > 2 * self.size + _FEW:
            self._heap = self._entries(np.flatnonzero(self._is_member))
            heapify(self._heap)
        else:
            for entry in self._entries(pages):
                heappush(self._heap, entry)

    def _entries(self, pages: Pages) -> list[tuple[int, int, int]]:
        columns = self._steps[pages].tolist(), self._serials[pages].tolist(), pages.tolist()
        return list(zip(*columns, strict=True))

    def remove(self, pages: Pages) -> None:
        self._is_member[pages] = False
        self.size -= len(pages)

    def pop_one(self) -> int:
        while True:
            _, serial, page = heappop(self._heap)
            if self._is_member.item(page) and self._serials.item(page) == serial:
                self._is_member[page] = False
                self.size -= 1
                return page

    def pop(self, count: int) -> Pages:
        return np.array([self.pop_one() for _ in range(count)], np.int64)
