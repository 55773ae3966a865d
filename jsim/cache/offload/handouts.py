"""Whether a window's page that waits to be offered is still the request's own to offer.

A window lets go of its pages while the request runs. So vLLM's connector drops a slot once its page has been
handed to any request in a later step: taken anew, or hit by one that starts.
"""

import numpy as np

from jsim.cache.index import Mask
from jsim.cache.manager import KVCacheManager
from jsim.cache.token_table import TokenTable
from jsim.policies.pages import Pages

_NEVER_HELD = -1


class Handouts:
    """How often each page has been handed to a request of one served model."""

    def __init__(self, cache: KVCacheManager) -> None:
        self.counts = np.zeros(len(cache.allocator.keys), np.int64)
        self._cache, cache.on_take = cache, self.note

    def note(self, pages: Pages | list[int]) -> None:
        self.counts[pages] += 1

    def catch_up(self) -> None:
        """With the pages that decodes have taken."""
        for request in self._cache.running:
            self._cache.tables(request)


class Slots:
    """Of one table. Each has its page's count as of the step in which it was filled."""

    def __init__(self, table: TokenTable, handouts: Handouts) -> None:
        self._table, self._counts = table, handouts.counts
        self._as_filled = np.full(len(table.pages), _NEVER_HELD)
        self._end = 0

    def end_step(self) -> None:
        """Once all of a step's pages have been handed out."""
        table = self._table
        if table.end > self._end:
            if more := len(table.pages) - len(self._as_filled):
                self._as_filled = np.append(self._as_filled, np.full(more, _NEVER_HELD))
            new, self._end = slice(max(self._end, table.first), table.end), table.end
            self._as_filled[new] = self._counts[table.pages[new]]

    def are_own(self, slots: range) -> Mask:
        is_own = np.zeros(len(slots), np.bool_)
        start, stop = max(slots.start, self._table.first_ever), min(slots.stop, self._end)
        is_own[start - slots.start : stop - slots.start] = (
            self._counts[self._table.pages[start:stop]] == self._as_filled[start:stop]
        )
        return is_own
