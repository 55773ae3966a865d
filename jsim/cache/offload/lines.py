"""A queue of the tier's blocks, kept as arrays so that a request's blocks join and leave it at once."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray

from jsim.cache.offload.blocks import HostBlocks
from jsim.policies.pages import NO_PAGES, Pages, join
from jsim.request import Request

NO_STAMP = 0


class Lines:
    """Lines of blocks under rising stamps. A block is in the line whose stamp it has, and so in one at most.

    A line is either pushed whole, or is a request's own, to which blocks are added until it is closed.
    """

    def __init__(
        self, blocks: HostBlocks, places: Callable[[Pages], NDArray[np.int64]] | None = None
    ) -> None:
        """In a request's own line, the block with the highest of these `places` is first."""
        self.stamp_of = np.zeros(len(blocks.keys), np.int64)
        self._blocks, self._places, self._stamps = blocks, places or blocks.places, count(NO_STAMP + 1)
        self._lines: OrderedDict[int, Pages] = OrderedDict()
        self._open: dict[Request, int] = {}
        self._unsorted: dict[int, list[Pages]] = {}
        """For each open line, the blocks that have yet to be put in their places."""
        self._emptied: list[int] = []
        self._num_pushed = 0

    def push(self, ids: Pages) -> None:
        if len(ids):
            self.stamp_of[ids] = stamp = next(self._stamps)
            self._lines[stamp] = ids
            self._num_pushed += len(ids)
            if self._num_pushed > 2 * len(self.stamp_of):
                self._compact()

    def open(self, request: Request) -> int:
        """The stamp of its own line, which is begun if it has none."""
        if request not in self._open:
            self._open[request] = stamp = next(self._stamps)
            self._lines[stamp], self._unsorted[stamp] = NO_PAGES, []
        return self._open[request]

    def add(self, request: Request, ids: Pages) -> None:
        self.stamp_of[ids] = stamp = self.open(request)
        self._unsorted[stamp].append(ids)

    def close(self, request: Request, ids: Pages) -> None:
        """End its own line, all of whose blocks are among these."""
        if stamp := self._open.pop(request, NO_STAMP):
            self.remove(ids[self.stamp_of[ids] == stamp])
            del self._lines[stamp], self._unsorted[stamp]

    def remove(self, ids: Pages) -> None:
        self.stamp_of[ids] = NO_STAMP

    def idle(self) -> Iterator[Pages]:
        """The idle blocks of each line, from the oldest."""
        while self._emptied:
            self._lines.pop(self._emptied.pop(), None)
        return map(self.idle_in, self._lines)

    def idle_in(self, stamp: int) -> Pages:
        line = self._line(stamp)
        if not len(line) and stamp not in self._unsorted:
            self._emptied.append(stamp)
        return line[np.logical_not(self._blocks.locks[line])]

    def _line(self, stamp: int) -> Pages:
        """Brought up to date."""
        line = self._lines[stamp]
        if later := self._unsorted.get(stamp):
            line = np.unique(np.concatenate((line, *later)))
            line = line[np.argsort(-self._places(line))]
            later.clear()
        self._lines[stamp] = line[self.stamp_of[line] == stamp]
        return self._lines[stamp]

    def _compact(self) -> None:
        """A tier that seldom evicts would otherwise keep every line that it ever had."""
        for stamp in self._lines.keys() - self._unsorted.keys():
            if not len(self._line(stamp)):
                del self._lines[stamp]
        self._num_pushed = 0


def first_of(lines: Iterable[Pages], amount: int, blocks: HostBlocks) -> Pages:
    """The fewest leading blocks that come to so many bytes, or else all."""
    found = []
    for line in lines if amount > 0 else ():
        if len(line):
            found.append(some := blocks.enough_for(amount, line))
            if (amount := amount - blocks.total_bytes(some)) <= 0:
                break
    return join(found)
