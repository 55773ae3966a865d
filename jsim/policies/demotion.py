"""A queue in front of an eviction order."""

import numpy as np

from jsim.policies.eviction import EvictionOrder
from jsim.policies.pages import Keys, Pages, as_pages
from jsim.step import Request


class Demoting(EvictionOrder):
    """Demoted pages go first, oldest first. The order behind is told of requests by its allocator."""

    def __init__(self, rest: EvictionOrder) -> None:
        self.size = rest.size
        self._rest = rest
        self._demoted: dict[int, None] = {}

    def demote(self, pages: Pages) -> None:
        self.remove(pages)
        self._demoted.update(dict.fromkeys(pages.tolist()))
        self.size += len(pages)

    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        self.size += len(pages)
        self._rest.add(pages, keys, request)

    def remove(self, pages: Pages) -> None:
        self.size -= len(pages)
        if self._demoted:
            demoted = np.isin(pages, list(self._demoted))
            for page in pages[demoted].tolist():
                del self._demoted[page]
            pages = pages[~demoted]
        self._rest.remove(pages)

    def pop(self, count: int) -> Pages:
        self.size -= count
        if not self._demoted:
            return self._rest.pop(count)
        first = [page for page, _ in zip(self._demoted, range(count), strict=False)]
        for page in first:
            del self._demoted[page]
        return np.concatenate((as_pages(*first), self._rest.pop(count - len(first))))
