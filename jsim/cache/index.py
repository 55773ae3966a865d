"""The prefix index of one page group: which pages hold which prefixes.

A trace describes content as segments, the edges of a radix tree, and a request lists its path through
them. The index keeps an array of page ids for each segment. An entry counts only while its page still
carries that entry's key, so eviction never has to visit the index.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jsim.cache.duplicates import NO_LINK, Duplicates, Links
from jsim.policies.pages import NO_PAGES, Keys, Pages, content_of, join, make_key, make_keys
from jsim.request import Request

ABSENT = -1

Mask = NDArray[np.bool_]


@dataclass(slots=True)
class _Entry:
    """A segment's slots."""

    pages: Pages
    """The oldest page filed for each. Filler is some page, which is no hit unless it has the key."""
    lines: Links | None = None
    """Two rows: the head and the tail of each slot's `Duplicates`. None until there are any."""


class PrefixIndex:
    def __init__(
        self, keys: Keys, block_size: int, group: int, num_groups: int, *, of_states: bool = False
    ) -> None:
        self._keys = keys
        self._of_states = of_states
        self._block_size = block_size
        self._group = group
        self._num_groups = num_groups
        self._entries: dict[int, _Entry] = {}
        self._duplicates = Duplicates(len(keys))

    def find(self, request: Request, num_slots: int, *, up_to_gap: bool, start: int = 0) -> Pages:
        """The page for each of the request's leading slots from `start` on, or `ABSENT`. With `up_to_gap` it
        may end early, once a slot has none."""
        found: list[Pages] = []
        for segment, origin, first, stop in self._walk(request, start, num_slots):
            entry, slots = self._entries.get(segment), slice(first - origin, stop - origin)
            pages = entry.pages[slots] if entry else NO_PAGES
            if entry and len(pages):
                if up_to_gap and entry.lines is None and not self._has(segment, first, pages.item(0)):
                    break
                lines = None
                if entry.lines is not None:  # a lookup changes nothing, so they move up in copies
                    pages, lines = pages.copy(), entry.lines[:, slots].copy()
                alive = self._refresh(pages, lines, self._keys_for(segment, first, len(pages)))
                if np.count_nonzero(alive) < len(pages):
                    if up_to_gap:
                        return join([*found, pages[: alive.argmin()]])
                    pages = np.where(alive, pages, ABSENT)
            found.append(pages)
            if unknown := stop - first - len(pages):
                if up_to_gap:
                    break
                found.append(np.full(unknown, ABSENT))
        return join(found)

    def publish(self, request: Request, start: int, pages: Pages, chosen: Mask | None = None) -> None:
        """Give keys to the request's pages from slot `start` on, or the chosen ones, and file them."""
        for segment, origin, first, stop in self._walk(request, start, start + len(pages)):
            some, keys = pages[first - start : stop - start], self._keys_for(segment, first, stop - first)
            mask = None if chosen is None else chosen[first - start : stop - start]
            self._file(segment, first - origin, some, keys, mask)
            self._label(some, keys, mask)

    def label_private(self, request: Request, start: int, pages: Pages, chosen: Mask | None) -> None:
        """Give keys to private pages. Only their own request can hit them, so filing them can wait."""
        self._label(pages, self._keys_for(request.private_segment, start, len(pages)), chosen)

    def keys_of(self, request: Request, slots: Pages) -> Keys:
        """Those that pages in these slots would have. The slots are in order, and there is at least one."""
        start = slots.item(0)
        parts = self._walk(request, start, slots.item(-1) + 1)
        return join([self._keys_for(segment, first, stop - first) for segment, _, first, stop in parts])[
            slots - start
        ]

    def private_key(self, request: Request, slot: int) -> int:
        return self._key_for(request.private_segment, slot)

    def _label(self, pages: Pages, keys: Keys, chosen: Mask | None) -> None:
        if chosen is None:
            self._keys[pages] = keys
        else:
            self._keys[pages[chosen]] = keys[chosen]

    def file_private(self, request: Request, start: int, pages: Pages) -> None:
        """Let a preempted request find those of its labelled pages that survive."""
        for segment, origin, first, stop in self._walk(request, start, start + len(pages)):
            some, keys = pages[first - start : stop - start], self._keys_for(segment, first, stop - first)
            self._file(segment, first - origin, some, keys, self._keys[some] == keys)

    def forget_private(self, request: Request) -> None:
        self._entries.pop(request.private_segment, None)

    def _walk(self, request: Request, start: int, stop: int) -> list[tuple[int, int, int, int]]:
        """Split slots by the segment of their last token: (segment, its first slot, start, stop)."""
        parts, origin = [], 0
        for segment, end in request.path:
            end_slot = end // self._block_size
            if end_slot >= stop:
                if stop > start:
                    parts.append((segment, origin, start, stop))
                break
            if end_slot > start:
                parts.append((segment, origin, start, end_slot))
                start = end_slot
            origin = end_slot
        return parts

    def _has(self, segment: int, slot: int, page: int) -> bool:
        return self._keys.item(page) == self._key_for(segment, slot)

    def _key_for(self, segment: int, slot: int) -> int:
        content = content_id(segment, self._group, self._num_groups)
        return make_key(content, (slot + 1) * self._block_size, self._of_states)

    def _keys_for(self, segment: int, start: int, count: int) -> Keys:
        return make_keys(self._key_for(segment, start), self._block_size, count)

    def _file(self, segment: int, start: int, pages: Pages, keys: Keys, chosen: Mask | None) -> None:
        entry = self._entries.get(segment) or self._entries.setdefault(segment, _Entry(NO_PAGES))
        stop, known = start + len(pages), len(entry.pages)
        if stop > known:
            is_sequel = start == known and chosen is None
            entry.pages = np.concatenate(
                (entry.pages, pages if is_sequel else np.zeros(stop - known, np.int64))
            )
            if entry.lines is not None:
                more = np.zeros((len(entry.lines), stop - known), entry.lines.dtype)
                entry.lines = np.concatenate((entry.lines, more), axis=1)
            if is_sequel:
                return
        slots, lines = entry.pages[start:stop], None if entry.lines is None else entry.lines[:, start:stop]
        if start >= known or not np.count_nonzero(taken := self._refresh(slots, lines, keys)):
            slots[:] = pages if chosen is None else np.where(chosen, pages, slots)
            return
        vacant = ~taken
        if chosen is not None:
            vacant, taken = vacant & chosen, taken & chosen
        np.copyto(slots, pages, where=vacant)
        if not np.count_nonzero(taken):
            return
        if entry.lines is None:
            entry.lines = np.zeros((2, len(entry.pages)), np.int64)
        heads, tails = entry.lines[:, start:stop]
        tails[taken] = self._duplicates.append(tails[taken], pages[taken])
        np.copyto(heads, tails, where=taken & (heads == NO_LINK))

    def _refresh(self, pages: Pages, lines: Links | None, keys: Keys) -> Mask:
        """Let duplicates move up where a slot's page has lost its key. Returns the slots that have a page."""
        alive: Mask = self._keys[pages] == keys
        if lines is not None:
            heads, tails = lines
            while len(slots := (~alive & (heads != NO_LINK)).nonzero()[0]):
                pages[slots], current, heads[slots] = self._duplicates.pop(heads[slots])
                alive[slots] = current & (self._keys[pages[slots]] == keys[slots])
                tails[heads == NO_LINK] = NO_LINK
        return alive


def content_id(segment: int, group: int, num_groups: int) -> int:
    """The high part of a key."""
    return segment * num_groups + group


def group_of(keys: Keys, num_groups: int) -> NDArray[np.int64]:
    return content_of(keys) % num_groups
