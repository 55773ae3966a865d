"""Queues in front of an eviction order and behind it."""

import numpy as np
from numpy.typing import NDArray

from jsim.policies.eviction import EvictionOrder, EvictionSetup, Lru
from jsim.policies.pages import Keys, Pages, join
from jsim.request import Request

_DEMOTED, _USUAL, _PROTECTED = -1, 0, 1


class EvictionPriorities(EvictionOrder):
    """Demoted pages go first and protected ones last, each oldest first. The `usual` order has all others."""

    def __init__(self, usual: EvictionOrder, num_pages: int, setup: EvictionSetup) -> None:
        super().__init__(num_pages, setup)
        self._usual, self.is_queue = usual, usual.is_queue
        self._queues = {priority: Lru(num_pages, setup) for priority in (_DEMOTED, _PROTECTED)}
        self._orders = {_DEMOTED: self._queues[_DEMOTED], _USUAL: usual, _PROTECTED: self._queues[_PROTECTED]}
        self._priority_of = np.zeros(num_pages, np.int8)
        self._protected_bytes_of = np.zeros(num_pages, np.int64)
        self.protected_bytes = 0

    def demote(self, pages: Pages) -> None:
        self._move(pages, _DEMOTED)

    def protect(self, pages: Pages, page_bytes: int) -> None:
        self._move(pages, _PROTECTED)
        self._protected_bytes_of[pages] = page_bytes
        self.protected_bytes += len(pages) * page_bytes

    def protected_bytes_among(self, pages: Pages) -> int:
        return int(self._protected_bytes_of[pages].sum())

    def _move(self, pages: Pages, priority: int) -> None:
        self.remove(pages)
        self._priority_of[pages] = priority
        self._queues[priority].push(pages)
        self.size += len(pages)

    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        self._priority_of[pages] = _USUAL
        self._usual.add(pages, keys, request)
        self.size += len(pages)

    def add_few(self, pages: list[int], keys: list[int], request: Request) -> None:
        for page in pages:
            self._priority_of[page] = _USUAL
        self._usual.add_few(pages, keys, request)
        self.size += len(pages)

    def remove(self, pages: Pages) -> None:
        priorities = self._priority_of[pages]
        for priority in set(priorities.tolist()):
            self._orders[priority].remove(pages[priorities == priority])
        self._left(pages)

    def pop(self, count: int) -> Pages:
        victims = []
        for order in self._orders.values():
            if some := min(count, order.size):
                victims.append(order.pop(some))
                count -= some
        return self._left(join(victims))

    def pop_one(self) -> int:
        if self._queues[_DEMOTED].size or not self._usual.size:
            return self.pop(1).item()
        self.size -= 1
        return self._usual.pop_one()

    def pop_bytes(self, amount: int, page_bytes: NDArray[np.int64]) -> Pages:
        victims = []
        for order in self._orders.values():
            if amount > 0 and order.size:
                victims.append(pages := order.pop_bytes(amount, page_bytes))
                amount -= int(page_bytes[pages].sum())
        return self._left(join(victims))

    def _left(self, pages: Pages) -> Pages:
        self.size -= len(pages)
        if self.protected_bytes and (protected := self.protected_bytes_among(pages)):
            self.protected_bytes -= protected
            self._protected_bytes_of[pages] = 0
        return pages
