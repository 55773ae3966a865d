"""`lru`, as vLLM's connector has it."""

from collections import OrderedDict
from itertools import count

import numpy as np

from jsim.cache.index import group_of
from jsim.cache.offload.blocks import HostBlocks
from jsim.cache.offload.policy import Marks, TierPolicy
from jsim.policies.pages import NO_PAGES, Pages, join, prefix_lengths
from jsim.request import Request

_NO_STAMP = 0


class TierLru(TierPolicy):
    """The blocks of the request that finished longest ago go first, from its end backwards.

    A request draws a rising stamp when it first comes across a block, and again when it finishes. A block has
    the latest stamp of those that used it. So a request that is under way ages from its start.
    """

    def __init__(self, blocks: HostBlocks) -> None:
        super().__init__(blocks)
        self._stamps = count(_NO_STAMP + 1)
        self._stamp_of = np.zeros(len(blocks.keys), np.int64)
        self._lines: OrderedDict[int, Pages] = OrderedDict()
        """The blocks by stamp. One counts only while it has that stamp."""
        self._unsorted: dict[int, list[Pages]] = {}
        """Those that have yet to be put in line, by the stamps of unfinished requests."""
        self._unfinished: dict[Request, int] = {}
        self._num_lined_up = 0

    def noted(self, request: Request, ids: Pages) -> None:
        if request not in self._unfinished:
            self._unfinished[request] = stamp = next(self._stamps)
            self._lines[stamp], self._unsorted[stamp] = NO_PAGES, []
        if len(ids):
            self.inserted(request, ids[self._stamp_of[ids] < self._unfinished[request]])

    def inserted(self, request: Request, ids: Pages) -> None:
        self._stamp_of[ids] = stamp = self._unfinished[request]
        self._unsorted[stamp].append(ids)

    def closed(self, request: Request, ids: Pages, marks: Marks) -> None:
        if stamp := self._unfinished.pop(request, _NO_STAMP):
            del self._lines[stamp], self._unsorted[stamp]
        self._stamp_of[ids] = stamp = next(self._stamps)
        self._lines[stamp] = ids
        self._num_lined_up += len(ids) + 1
        if self._num_lined_up > 2 * len(self._stamp_of):
            self._compact()

    def evict(self, amount: int) -> Pages:
        blocks, victims, emptied = self.blocks, [], []
        for stamp in self._lines:
            line = self._line(stamp)
            victims.append(some := blocks.enough_for(amount, line[np.logical_not(blocks.locks[line])]))
            if len(some) == len(line) and stamp not in self._unsorted:
                emptied.append(stamp)
            if (amount := amount - blocks.total_bytes(some)) <= 0:
                break
        for stamp in emptied:
            del self._lines[stamp]
        self._stamp_of[ids := join(victims)] = _NO_STAMP
        return ids

    def _line(self, stamp: int) -> Pages:
        """Brought up to date. Of one position, an unfinished request's first group goes first."""
        line = self._lines[stamp]
        if later := self._unsorted.get(stamp):
            line = np.unique(np.concatenate((line, *later)))
            keys = self.blocks.keys[line]
            line = line[np.lexsort((group_of(keys, self.blocks.num_groups), -prefix_lengths(keys)))]
            later.clear()
        self._lines[stamp] = line[self._stamp_of[line] == stamp]
        return self._lines[stamp]

    def _compact(self) -> None:
        """A tier that seldom evicts would otherwise keep every line that it ever had."""
        for stamp in self._lines.keys() - self._unsorted.keys():
            if not len(self._line(stamp)):
                del self._lines[stamp]
        self._num_lined_up = 0
