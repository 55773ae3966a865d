"""Which replicas hold which prefixes. They are kept by segment, so their length costs nothing."""

from bisect import bisect_left, insort
from itertools import repeat

import numpy as np

from jsim.request import Request, Segment
from jsim.sim.routers.arrays import Counts

Path = list[Segment]
"""Segments whose ends count blocks. A block belongs to the segment in which it ends."""


def path_of(request: Request, tokens: int, block_size: int) -> Path:
    """Of the whole blocks in its first so many tokens, as far as others may share them."""
    path, blocks = [], 0
    for segment, end in request.segments:
        if (reached := min(end, tokens) // block_size) > blocks:
            path.append((segment, blocks := reached))
    return path


class Holders(dict[int, dict[int, int]]):
    """For each segment: the replicas that hold some of it, and up to which block."""

    def matches(self, path: Path, num_replicas: int) -> Counts:
        """How many leading blocks each replica holds."""
        found: dict[int, int] = {}
        for segment, end in path:
            if holders := self.get(segment):
                found.update(zip(holders, map(min, holders.values(), repeat(end)), strict=False))
        blocks = np.zeros(num_replicas, np.int64)
        blocks[list(found)] = list(found.values())
        return blocks

    def match(self, path: Path, replica: int) -> int:
        for segment, end in reversed(path):
            if held := self.get(segment, {}).get(replica):
                return min(end, held)
        return 0


class PromptSets:
    """The prompts under each replica. A block that several share is there once, until the last has gone."""

    def __init__(self, num_replicas: int) -> None:
        self.holders = Holders()
        self.blocks: Counts = np.zeros(num_replicas, np.int64)
        self._ends: dict[tuple[int, int], list[int]] = {}
        """By segment and replica, in order."""

    def add(self, replica: int, path: Path, blocks: int) -> None:
        """Those of its `blocks` that lie past the path are its own."""
        self.blocks[replica] += blocks - self.holders.match(path, replica)
        for segment, end in path:
            insort(ends := self._ends.setdefault((segment, replica), []), end)
            self.holders.setdefault(segment, {})[replica] = ends[-1]

    def remove(self, replica: int, path: Path, blocks: int) -> None:
        for segment, end in path:
            ends, holders = self._ends[segment, replica], self.holders[segment]
            del ends[bisect_left(ends, end)]
            if ends:
                holders[replica] = ends[-1]
            else:
                del self._ends[segment, replica], holders[replica]
                if not holders:
                    del self.holders[segment]
        self.blocks[replica] -= blocks - self.holders.match(path, replica)
