"""The turns in which decoding requests take pages. Each takes one in every group, once a block's tokens.

    step        0 1 2 3 4 5 6 7 8        blocks of 4 tokens
    request A     t       t
    request B         t       t

Where the allocator promises room, the takes are deferred, and made in bulk when the cache is next used.
"""

from bisect import insort
from collections import Counter, deque
from operator import attrgetter

from jsim.cache.decode_pages import DecodePages
from jsim.cache.slot import Slot
from jsim.units import NEVER

_TAKE_STEP = attrgetter("take_step")


class TakeCycle:
    def __init__(self, pages: DecodePages, period: int) -> None:
        """The `period` is `NEVER` if decodes take no pages."""
        self._pages, self._period = pages, period
        self._slots: deque[Slot] = deque()
        """By their next takes, and then in running order."""
        self._deferred: list[list[int]] = []
        """For each take, the `new_pages` that it adds to."""
        self._counts: list[int] = []
        """A step in which some of those were due and then how many, over and over."""

    def join(self, slot: Slot) -> None:
        if self._period < NEVER:
            self.defer_to(slot.first_step - 1)
            slot.take_step = slot.first_step + (slot.origin - slot.first_step) % self._period
            insort(self._slots, slot, key=_TAKE_STEP)

    def leave(self, slot: Slot, step: int) -> None:
        """It keeps the takes that were due by that step."""
        if self._period < NEVER:
            self.defer_to(step)
            self._slots.remove(slot)

    def next_step(self) -> int:
        return self._slots[0].take_step if self._slots else NEVER

    def deferrable_until(self) -> int:
        """There is room for all takes before this step."""
        if not self._slots:
            return NEVER
        periods = (self._pages.room_in_bulk() - len(self._deferred)) // len(self._slots)
        return self._slots[0].take_step + periods * self._period

    def pop(self, step: int) -> list[Slot]:
        """Those whose turn is in this step, which is no later than the `next_step`."""
        slots, due = self._slots, []
        while slots and (slot := slots[0]).take_step == step:
            due.append(slot)
            slot.take_step += self._period
            slots.rotate(-1)
        return due

    def defer_to(self, step: int) -> None:
        """List the takes that are due by that step: whole periods at once, and then the rest."""
        if not self._slots or self._slots[0].take_step > step:
            return
        slots, period, takers, counts = self._slots, self._period, self._deferred, self._counts
        if (periods := (step + 1 - slots[0].take_step) // period) > 1:
            takers += [slot.holding.new_pages for slot in slots] * periods
            first = Counter([slot.take_step for slot in slots]).items()
            for later in range(0, periods * period, period):
                for own, count in first:
                    counts += own + later, count
            for slot in slots:
                slot.take_step += periods * period
        while (slot := slots[0]).take_step <= step:
            takers.append(slot.holding.new_pages)
            counts += slot.take_step, 1
            slot.take_step += period
            slots.rotate(-1)

    def catch_up(self, step: int) -> None:
        """Make all takes that were due by that step."""
        self.defer_to(step)
        if takers := self._deferred:
            counts, self._deferred, self._counts = self._counts, [], []
            self._pages.take_in_bulk(takers, counts)
