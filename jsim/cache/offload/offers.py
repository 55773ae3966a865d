"""Which of its blocks a request offers the tier, as its steps complete them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jsim.cache.index import Mask
from jsim.cache.offload.groups import OffloadedGroup
from jsim.cache.offload.handouts import Handouts, Slots
from jsim.cache.table import BlockTable
from jsim.cache.token_table import TokenTable
from jsim.policies.pages import NO_PAGES, Pages
from jsim.request import Request
from jsim.units import NEVER, ceil_div


class Offer(NamedTuple):
    """In one group of tokens."""

    group: OffloadedGroup
    table: TokenTable
    numbers: Pages
    """Of the blocks, of which there is at least one."""
    num_skipped: Pages | None = None
    """For each, the pages at its start that the request does not have, if any."""


class Cursors:
    """For one stay of a request: the next block to offer in each group of tokens."""

    def __init__(
        self,
        request: Request,
        groups: Sequence[OffloadedGroup],
        tables: Sequence[BlockTable],
        start: int,
        handouts: Handouts | None,
    ) -> None:
        """There are `handouts` if any group is a window."""
        self._request, self._handouts = request, handouts
        self._tables = {
            group: table for group in groups if isinstance(table := tables[group.number], TokenTable)
        }
        self._next = {group: start // group.host.block_size for group in self._tables}
        self.due_at = 0
        """The tokens at which it next has something to offer."""
        self.has_run = False
        self._windows = {
            group: Slots(table, handouts)
            for group, table in self._tables.items()
            if handouts and group.is_window
        }
        self._last_held: dict[OffloadedGroup, int] = {}
        """Once it has finished: the first slot that it held to the end."""

    def share_windows(self) -> None:
        """It starts, or begins a load. Any pages of its hit are no longer others' own."""
        for group in self._windows:
            assert self._handouts
            self._handouts.note(self._tables[group].held())

    def end_step(self) -> None:
        """It has a chunk in the step that has been scheduled."""
        self.has_run = True
        for slots in self._windows.values():
            slots.end_step()

    def finish(self) -> None:
        """It is about to be released, and will make its last offer once the next step has been scheduled."""
        self._last_held = {group: self._tables[group].first for group in self._windows}

    def offers(self, tokens: int) -> list[Offer]:
        """The blocks that end by then. Each is offered once, unless it is `refused`."""
        offers, self.due_at = [], NEVER
        for group, table in self._tables.items():
            pages, size = group.host.pages_per_block, group.host.block_size
            start = max(self._next[group], table.first_ever // pages)
            stop = min(tokens // size, ceil_div(table.end, pages))
            if stop > start and len((offer := self._offer(group, table, start, stop)).numbers):
                offers.append(offer)
            self._next[group] = max(self._next[group], tokens // size)
            self.due_at = min(self.due_at, (self._next[group] + 1) * size)
        return offers

    def refused(self, group: OffloadedGroup, number: int) -> None:
        self._next[group], self.due_at = number, 0

    def _offer(self, group: OffloadedGroup, table: TokenTable, start: int, stop: int) -> Offer:
        """Of a window, a block is offered if it has pages worth storing, and those and all after are left."""
        pages, numbers = group.host.pages_per_block, np.arange(start, stop)
        if not group.is_window:
            return Offer(group, table, numbers)
        slots = range(start * pages, stop * pages)
        wanted: Mask = np.ones(len(slots), np.bool_)
        if group.retaining:
            wanted = group.retaining.retained(self._request, slots, table.block_size)
            if not np.count_nonzero(wanted):
                return Offer(group, table, NO_PAGES)
        if (has_freed := table.first > slots.start) and self._handouts:
            self._handouts.catch_up()
        is_own, wanted = self._windows[group].are_own(slots), wanted.reshape(-1, pages)
        is_offered = wanted.any(axis=1) & (is_own.reshape(-1, pages) >= wanted).all(axis=1)
        if not has_freed:
            return Offer(group, table, numbers[is_offered])
        is_left = self._left(group, table, slots, is_own).reshape(-1, pages)
        num_skipped = pages - is_left[:, ::-1].cumprod(axis=1).sum(axis=1)
        is_offered &= num_skipped <= wanted.argmax(axis=1)
        return Offer(group, table, numbers[is_offered], num_skipped[is_offered])

    def _left(self, group: OffloadedGroup, table: TokenTable, slots: range, is_own: Mask) -> Mask:
        """Whether the request holds each slot's page, or has freed one that is sure to be as it left it."""
        numbers = np.arange(slots.start, slots.stop)
        is_left: Mask = numbers >= self._last_held.get(group, table.first)
        if len(freed := numbers[(numbers >= table.first_ever) & ~is_left]):
            keys = group.gpu.index.keys_of(self._request, freed)
            is_left[freed - slots.start] = group.gpu.keys[table.pages[freed]] == keys
        return is_left | is_own if group.has_region else is_left
