"""`evict=queue`: the requests that wait show which cached pages are needed next."""

from bisect import bisect_left, insort
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jsim.policies.branches import segments_to
from jsim.policies.eviction import EvictionOrder, EvictionSetup, Lru
from jsim.policies.pages import NO_PAGES, Keys, Pages, join, prefix_lengths
from jsim.request import Request, Segment

_ABSENT, _UNWANTED = -2, -1


class QueueAware(EvictionOrder):
    """Spares the pages that waiting requests will hit, and longest those of the earliest to arrive.

    Between equals the least recently used goes first, so with no queue this is `Lru`. A page's *turn* is the
    `arrival_order` of its first taker. Turns are brought up to date only when a page has to go.
    """

    def __init__(self, num_pages: int, setup: EvictionSetup) -> None:
        super().__init__(num_pages, setup)
        self._unwanted = Lru(num_pages, setup)
        self._wanted: dict[int, Pages] = {}
        """By turn, oldest first. A page counts only while it has that turn."""
        self._in_segment: dict[int, list[Pages]] = {}
        """A page counts only while it is in that segment."""
        self._takers: dict[int, list[tuple[int, int]]] = {}
        """For each segment, in order: a waiting request's turn, and the token up to which it is there."""
        self._waiting: dict[Request, list[Segment]] = {}
        self._changed: set[int] = set()
        self._turn = np.full(num_pages, _ABSENT)
        self._segment, self._length, self._age = np.zeros((3, num_pages), np.int64)
        self._num_added = 0

    def enqueue(self, request: Request) -> None:
        length = request.num_tokens
        own = [(request.private_segment, length)] if request.num_preemptions else []
        self._waiting[request] = segments = segments_to(request, length) + own
        for segment, end in segments:
            insort(self._takers.setdefault(segment, []), (request.arrival_order, end))
            self._changed.add(segment)

    def dequeue(self, request: Request) -> None:
        for segment, end in self._waiting.pop(request, ()):
            takers = self._takers[segment]
            del takers[bisect_left(takers, (request.arrival_order, end))]
            self._changed.add(segment)
            if not takers:
                del self._takers[segment]

    def end(self, request: Request, *, finished: bool) -> None:
        if finished:
            self._in_segment.pop(request.private_segment, None)

    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        if not (count := len(pages)):
            return
        self._unwanted.push(pages)
        self._turn[pages] = _UNWANTED
        self._length[pages] = lengths = prefix_lengths(keys)
        self._age[pages] = np.arange(self._num_added, self._num_added + count)
        self._num_added += count
        self.size += count
        ids, ends = np.array(request.path).T
        self._segment[pages] = segments = ids[ends.searchsorted(lengths)]
        for segment in set(segments.tolist()):
            self._in_segment.setdefault(segment, []).append(pages[segments == segment])
            if segment in self._takers:
                self._changed.add(segment)

    def remove(self, pages: Pages) -> None:
        self._unwanted.remove(pages[self._turn[pages] == _UNWANTED])
        self._left(pages)

    def pop(self, count: int) -> Pages:
        self._update_turns()
        spare = min(count, self._unwanted.size)
        return self._with_wanted(self._unwanted.pop(spare), count - spare, np.ones_like)

    def pop_bytes(self, amount: int, page_bytes: NDArray[np.int64]) -> Pages:
        self._update_turns()
        victims = self._unwanted.pop_bytes(amount, page_bytes)
        short = 0 if self._unwanted.size else amount - int(page_bytes[victims].sum())
        return self._with_wanted(victims, short, page_bytes.__getitem__)

    def _with_wanted(self, first: Pages, amount: int, sizes: Callable[[Pages], NDArray[np.int64]]) -> Pages:
        """The first victims, and wanted pages whose `sizes` come to at least `amount` more."""
        victims = [self._left(first)]
        while amount > 0 and self.size:
            line = self._wanted.pop(turn := max(self._wanted))
            if len(line := line[self._turn[line] == turn]):
                freed = sizes(line).cumsum()
                count = min(len(line), int(freed.searchsorted(amount)) + 1)
                amount -= freed.item(count - 1)
                victims.append(self._left(line[:count]))
                if count < len(line):
                    self._wanted[turn] = line[count:]
        return join(victims)

    def _left(self, pages: Pages) -> Pages:
        self._turn[pages] = _ABSENT
        self.size -= len(pages)
        return pages

    def _update_turns(self) -> None:
        if not self._changed:
            return
        moves = [self._new_turns(segment) for segment in self._changed if segment in self._in_segment]
        self._changed.clear()
        pages, turns = join([each for each, _ in moves]), join([each for _, each in moves])
        self._unwanted.remove(pages[self._turn[pages] == _UNWANTED])
        self._turn[pages] = turns
        for turn in set(turns.tolist()):
            if turn == _UNWANTED:
                self._unwanted.push(self._oldest_first(pages[turns == turn]))
            else:
                line = np.concatenate((self._wanted.get(turn, NO_PAGES), pages[turns == turn]))
                self._wanted[turn] = self._oldest_first(line[self._turn[line] == turn])

    def _new_turns(self, segment: int) -> tuple[Pages, NDArray[np.int64]]:
        """The segment's pages whose turn has changed, and what it is now."""
        pages = join(self._in_segment.pop(segment))
        pages = self._oldest_first(pages[(self._turn[pages] != _ABSENT) & (self._segment[pages] == segment)])
        if not len(pages):
            return pages, pages
        self._in_segment[segment] = [pages]
        lengths, turns = self._length[pages], np.full(len(pages), _UNWANTED)
        taken, longest = 0, lengths.max()
        for turn, end in self._takers.get(segment, ()):
            if end > taken:
                turns[(taken < lengths) & (lengths <= end)] = turn
                if (taken := end) >= longest:
                    break
        moved = turns != self._turn[pages]
        return pages[moved], turns[moved]

    def _oldest_first(self, pages: Pages) -> Pages:
        """Each once."""
        return pages[np.unique(self._age[pages], return_index=True)[1]]
