"""The prefix index of one page group: which pages hold which prefixes.

A trace describes content as segments, the edges of a radix tree, and a request lists its path through
them. The index keeps an array of page ids for each segment. An entry counts only while its page still
carries that entry's key, so eviction never has to visit the index.
"""

from collections.abc import Iterator

import numpy as np

from jsim.policies.pages import NO_PAGES, Keys, Pages, make_keys
from jsim.step import Request
from jsim.units import NEVER

ABSENT = -1


class PrefixIndex:
    def __init__(self, keys: Keys, block_size: int, group: int, num_groups: int) -> None:
        self._keys = keys
        self._block_size = block_size
        self._group = group
        self._num_groups = num_groups
        # Per segment, a column for each slot. Requests that compute the same prefix at once each keep their
        # own page, so a column can have several; they stand in the order in which they were filed.
        self._entries: dict[int, Pages] = {}

    def find(self, request: Request, num_slots: int) -> Pages:
        """The page for each of the request's leading slots, or `ABSENT`. Absent tails may be left off."""
        found = NO_PAGES
        for segment, origin, _, stop in self._walk(request, 0, num_slots):
            entry = self._entries.get(segment)
            if entry is None:
                break  # a request files its segments in order, so no later one has been filed either
            columns = entry[:, : stop - origin]
            count = columns.shape[1]
            alive = self._keys[columns] == self._keys_for(segment, origin, count)
            if not np.count_nonzero(alive):
                continue
            pages = np.where(alive[-1], columns[-1], ABSENT)
            for row in range(len(columns) - 2, -1, -1):
                pages = np.where(alive[row], columns[row], pages)
            if origin > len(found):
                found = np.concatenate((found, np.full(origin - len(found), ABSENT)))
            found = np.concatenate((found, pages)) if origin else pages
        return found

    def publish(self, request: Request, start: int, pages: Pages) -> None:
        """Give keys to the request's pages from slot `start` on, and let lookups find them."""
        for segment, origin, first, stop in self._walk(request, start, start + len(pages)):
            some = pages[first - start : stop - start]
            keys = self._keys_for(segment, first, len(some))
            self._keys[some] = keys
            self._file(segment, first - origin, some, keys)

    def label_private(self, request: Request, start: int, pages: Pages) -> None:
        """Give keys to private pages. Only their own request can hit them, so filing them can wait."""
        self._keys[pages] = self._keys_for(_private_segment(request), start, len(pages))

    def file_private(self, request: Request, start: int, pages: Pages) -> None:
        """Let a preempted request find those of its labelled pages that survive."""
        for segment, origin, first, _ in self._walk(request, start, start + len(pages)):
            self._file(segment, first - origin, pages, self._keys_for(segment, first, len(pages)))

    def forget_private(self, request: Request) -> None:
        self._entries.pop(_private_segment(request), None)

    def _walk(self, request: Request, start: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
        """Split slots by the segment of their last token: (segment, its first slot, start, stop)."""
        origin = 0
        for segment, end in (*request.segments, (_private_segment(request), NEVER)):
            end_slot = min(end // self._block_size, stop)
            if end_slot > start:
                yield segment, origin, start, end_slot
                start = end_slot
            if start >= stop:
                return
            origin = end_slot

    def _keys_for(self, segment: int, start: int, count: int) -> Keys:
        content = segment * self._num_groups + self._group
        return make_keys(content, (start + 1) * self._block_size, self._block_size, count)

    def _file(self, segment: int, start: int, pages: Pages, keys: Keys) -> None:
        stop = start + len(pages)
        entry = self._entries.get(segment)
        if entry is None or entry.shape[1] <= start:
            self._enlarge(segment, 1, stop)[0, start:stop] = pages
            return
        columns = self._enlarge(segment, 1, stop)[:, start:stop]
        alive = (self._keys[columns] == keys) & (columns != pages)
        if not alive.any():
            columns[:] = pages
            return
        # Move each column's live pages up, in order, and fill the rest of it with the new page.
        older = np.take_along_axis(columns, np.argsort(~alive, axis=0, kind="stable"), axis=0)
        num_alive = alive.sum(axis=0)
        columns = self._enlarge(segment, int(num_alive.max()) + 1, stop)[:, start:stop]
        columns[: len(older)] = older
        np.copyto(columns, pages, where=np.arange(len(columns))[:, None] >= num_alive)

    def _enlarge(self, segment: int, rows: int, slots: int) -> Pages:
        """The segment's array, at least that large. Filler is page 0: no hit unless it has the key."""
        old = self._entries.get(segment)
        if old is None:
            new = np.zeros((rows, slots), np.int64)
        elif rows > old.shape[0] or slots > old.shape[1]:
            new = np.zeros((max(rows, old.shape[0]), max(slots, old.shape[1])), np.int64)
            new[: old.shape[0], : old.shape[1]] = old
        else:
            return old
        self._entries[segment] = new
        return new


def _private_segment(request: Request) -> int:
    return -1 - request.id
