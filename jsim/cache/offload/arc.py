"""`arc`, as vLLM's connector has it: the adaptive replacement cache of Megiddo and Modha (FAST 2003)."""

from collections.abc import Iterator

import numpy as np

from jsim.cache.offload.blocks import HostBlocks
from jsim.cache.offload.ghosts import Ghosts
from jsim.cache.offload.lines import NO_STAMP, Lines, first_of
from jsim.cache.offload.policy import INSERTED, REUSED, Marks, TierPolicy
from jsim.policies.pages import NO_PAGES, Keys, Pages
from jsim.request import Request


class TierArc(TierPolicy):
    """T1 has the blocks that were used once, and T2 those that a finished request has reused. B1 and B2 have
    the keys that were evicted from them. A miss on one of those moves the target size of T1.

    A block of T1 has an *owner* while the request that brought it in, or came across it, is unfinished. When
    the turn of such a block comes, the owner's blocks go in its place, from the request's end backwards.

    Where blocks differ in size, each counts for its bytes.
    """

    heeds_misses = True

    def __init__(self, blocks: HostBlocks) -> None:
        super().__init__(blocks)
        self._t1, self._t2, self._owners = Lines(blocks), Lines(blocks), Lines(blocks)
        self._b1, self._b2 = Ghosts(), Ghosts()
        self._t1_bytes = self._unit_bytes = 0
        self._target = 0.0
        """In blocks like the first that was stored."""
        self._no_ghosts: Keys = NO_PAGES
        """What the latest offer missed, if neither B1 nor B2 had any of it."""

    def missed(self, request: Request, keys: Keys) -> None:
        b1_bytes, b2_bytes = self._b1.size_bytes, self._b2.size_bytes
        if not (self._b1.may_have(keys) or self._b2.may_have(keys)):
            self._no_ghosts = keys
            return
        keys, self._no_ghosts = keys[::-1], NO_PAGES
        changes = np.zeros(len(keys))
        for ghosts, sign, other_bytes in ((self._b1, 1, b2_bytes), (self._b2, -1, b1_bytes)):
            own_bytes = ghosts.size_bytes
            if len(hits := (sizes := ghosts.take(keys)).nonzero()[0]):
                ghosts.push(keys[hits], sizes[hits])
                changes[hits] = sizes[hits] / self._unit_bytes * (sign * max(1, other_bytes / own_bytes))
        if len(changes := changes[changes != 0]):
            capacity = self.blocks.size_bytes // self._unit_bytes
            for run in np.split(changes, np.flatnonzero(np.diff(changes > 0)) + 1):
                run[0] += self._target  # and the rest one by one, which rounds as vLLM does
                self._target = min(max(run.cumsum().item(-1), 0.0), capacity)

    def noted(self, request: Request, ids: Pages) -> None:
        if len(ids):
            is_free = (self._t1.stamp_of[ids] != NO_STAMP) & (self._owners.stamp_of[ids] == NO_STAMP)
            self._owners.add(request, ids[is_free])

    def inserted(self, request: Request, ids: Pages) -> None:
        self._unit_bytes = self._unit_bytes or self.blocks.total_bytes(ids[:1])
        self._t1_bytes += self.blocks.total_bytes(ids)
        self._t1.push(ids)
        self._owners.add(request, ids)
        if not np.array_equal(keys := self.blocks.keys[ids], self._no_ghosts):
            self._b1.take(keys)
            self._b2.take(keys)
        self._no_ghosts = NO_PAGES

    def closed(self, request: Request, ids: Pages, marks: Marks) -> None:
        self._owners.close(request, ids)
        in_t1, is_reused, is_inserted = self._t1.stamp_of[ids] != NO_STAMP, marks & REUSED, marks & INSERTED
        to_t2 = np.where(in_t1, is_reused, is_reused | is_inserted) != 0
        self._leave_t1(ids[in_t1 & to_t2])
        self._t1.push(ids[in_t1 & ~to_t2 & (is_inserted != 0)])
        self._t2.push(ids[to_t2])

    def evict(self, amount: int) -> Pages:
        """From T1 until it is below its target, then from T2, and then from T1 again."""
        blocks, excess = self.blocks, self._t1_bytes - int(self._target) * self._unit_bytes
        of_t1 = first_of(self._t1_candidates(), min(amount, excess + 1), blocks)
        of_t2 = first_of(self._t2.idle(), amount - blocks.total_bytes(of_t1), blocks)
        if (rest := amount - blocks.total_bytes(of_t2)) > blocks.total_bytes(of_t1):
            of_t1 = first_of(self._t1_candidates(), rest, blocks)
        self._leave_t1(of_t1)
        self._t2.remove(of_t2)
        for ghosts, ids in ((self._b1, of_t1), (self._b2, of_t2)):
            if len(ids):
                ghosts.push(blocks.keys[ids], blocks.bytes_of[ids])
                ghosts.cut_to(blocks.size_bytes)
        return np.concatenate((of_t1, of_t2))

    def _t1_candidates(self) -> Iterator[Pages]:
        met = set()
        for line in self._t1.idle():
            while len(owned := (owners := self._owners.stamp_of[line]).nonzero()[0]):
                first = owned.item(0)
                yield line[:first]
                if (owner := owners.item(first)) not in met:
                    met.add(owner)
                    yield self._owners.idle_in(owner)
                line = line[first:][owners[first:] != owner]
            yield line

    def _leave_t1(self, ids: Pages) -> None:
        self._t1_bytes -= self.blocks.total_bytes(ids)
        self._t1.remove(ids)
        self._owners.remove(ids)
