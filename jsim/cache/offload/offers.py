"""Which of its blocks a request offers the tier, as its steps complete them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jsim.cache.index import Mask
from jsim.cache.offload.groups import OffloadedGroup
from jsim.cache.table import BlockTable
from jsim.cache.token_table import TokenTable
from jsim.policies.pages import Pages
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
        self, request: Request, groups: Sequence[OffloadedGroup], tables: Sequence[BlockTable], start: int
    ) -> None:
        self._request = request
        self._tables = {
            group: table for group in groups if isinstance(table := tables[group.number], TokenTable)
        }
        self._next = {group: start // group.host.block_size for group in self._tables}
        self.due_at = 0
        """The tokens at which it next has something to offer."""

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
        slots = range(start * pages, stop * pages)
        if table.policy.keeps_all or (table.first <= slots.start and not group.retaining):
            return Offer(group, table, numbers)
        wanted: Mask = np.ones(len(slots), np.bool_)
        if group.retaining:
            wanted = group.retaining.retained(self._request, slots, table.block_size)
        wanted = wanted.reshape(-1, pages)
        is_offered = wanted.any(axis=1)
        if table.first <= slots.start:
            return Offer(group, table, numbers[is_offered])
        is_left = self._left(group, table, slots).reshape(-1, pages)
        num_skipped = pages - is_left[:, ::-1].cumprod(axis=1).sum(axis=1)
        is_offered &= num_skipped <= wanted.argmax(axis=1)
        return Offer(group, table, numbers[is_offered], num_skipped[is_offered])

    def _left(self, group: OffloadedGroup, table: TokenTable, slots: range) -> Mask:
        """Whether the request holds each slot's page, or has freed one that is still cached."""
        numbers = np.arange(slots.start, slots.stop)
        is_left: Mask = numbers >= table.first
        if len(freed := numbers[(numbers >= table.first_ever) & ~is_left]):
            keys = group.gpu.index.keys_of(self._request, freed)
            is_left[freed - slots.start] = group.gpu.keys[table.pages[freed]] == keys
        return is_left
