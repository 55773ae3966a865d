"""One request's pages of tokens in one page group."""

from dataclasses import dataclass

import numpy as np

from jsim.cache.group import Group, Readers
from jsim.cache.index import ABSENT, Mask
from jsim.cache.table import BlockTable
from jsim.policies.layer import LayerPolicy
from jsim.policies.pages import NO_KEY, NO_PAGES, Pages
from jsim.request import Request
from jsim.units import NEVER, round_up

_ROOM_TO_DECODE = 32  # slots; a table that outgrows them doubles


@dataclass(slots=True)
class _Reading:
    """The slots from `first` up to `stop` that one of the group's `Readers` may still read in this table."""

    policy: LayerPolicy
    readers: Readers
    first: int
    stop: int
    passes_at: int
    """The `num_computed` at which the first is read no more."""


class TokenTable(BlockTable):
    """Slot `i` is the page for tokens `i * block_size` onwards.

        0           first_ever  first           public          end
        | skipped   | freed     | others may hit| private       |

    Public pages have keys and reference counts. Private ones have a single holder and get keys only when
    they are let go, which keeps the index out of the way of a decoding request.
    """

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        self.block_size = size = group.block_size
        self.policy = group.policy.of(request)
        self.page_bytes = size * group.token_bytes
        self._group = group
        self._request = request
        self.first = self.first_ever = self.policy.first_slots(request, hit_tokens, size).start
        self.public = self.end = self.first + len(hit_pages)
        self.pages: Pages = np.empty(request.num_tokens // size + _ROOM_TO_DECODE, np.int64)
        self._release_at = self.policy.release_of(self.first, size)
        self._shareable = 0
        if request.segments and group.prefix_caching:
            shared_tokens = request.segments[-1][1]
            self._shareable = min(shared_tokens // size, self.policy.slots_for(shared_tokens, size))
        self._uncached: Mask | None = None
        """The shareable slots for which no other page had the key, if only those are to get one."""
        if group.one_page_a_key and hit_tokens and self._shareable:
            self._uncached = group.index.find(request, self._shareable, up_to_gap=False) == ABSENT
        self._readings = []
        for readers in group.readers:
            policy = readers.policy.of(request)
            stop = NEVER if policy.per_token else policy.slots_for(request.num_tokens, size)
            first = policy.first_needed(hit_tokens) // size
            self._readings.append(_Reading(policy, readers, first, stop, policy.passes((first + 1) * size)))
        if len(hit_pages):
            self.pages[self.first : self.end] = hit_pages
            # A part-filled page is not shared but taken over, and written on.
            if hit_tokens % size and self.end * size > hit_tokens:
                self.public -= 1
                group.keys[hit_pages[-1]] = NO_KEY
            group.holders.add(self.pages[self.first : self.public])
            for reading in self._readings:
                slots = range(reading.first, min(self.public, reading.stop))
                reading.readers.add(
                    self.pages[slots.start : slots.stop], reading.policy.unfilled(slots, size)
                )

    def held(self) -> Pages:
        return self.pages[self.first : self.end]

    def loaded_bytes(self, num_shared: int) -> int:
        end = min(self.end * self.block_size, self._request.num_tokens)
        return max(0, end - (self.first + num_shared) * self.block_size) * self._group.entry_bytes

    def remaining(self, chunk: int) -> int:
        size = self.block_size
        return self.policy.prefill_pages(self.end * size, self._request.num_tokens, chunk, size)

    def shortfall(self, upto: int) -> int:
        missing = self.policy.slots_for(upto, self.block_size) - self.end
        return missing if missing > 0 else 0

    def extend(self, pages: Pages, upto: int) -> int:
        if len(pages):
            self.append(pages)
        return self.policy.room(self.end, self.block_size)

    def append(self, pages: Pages | list[int]) -> None:
        start = self.end
        self.end = end = start + len(pages)
        if end > len(self.pages):
            self.pages = np.concatenate((self.pages, np.empty(end, np.int64)))
        self.pages[start:end] = pages

    def publish(self, upto: int) -> int:
        group, size = self._group, self.block_size
        if self.public >= self._shareable:
            return NEVER
        start, stop = max(self.public, self.first), min(self._keyed_slots(upto), self._shareable)
        if stop > start:
            chosen = self._retained(start, stop)
            if self._uncached is not None:
                chosen = self._uncached[start:stop] & (True if chosen is None else chosen)
            group.index.publish(self._request, start, pages := self.pages[start:stop], chosen)
            group.holders.start(pages)
            for reading in self._readings:
                reading.readers.counts.start(self.pages[max(start, reading.first) : min(stop, reading.stop)])
        self.public = max(self.public, stop)
        if self.public >= self._shareable:
            return NEVER
        return round_up((self.public + 1) * size, group.key_step)

    def keeps_unpublished(self) -> int:
        return self.policy.release_of(self.public, self.block_size)

    def _retained(self, start: int, stop: int) -> Mask | None:
        if self._group.retains_all:
            return None
        return self.policy.retained(self._request, range(start, stop), self.block_size)

    def _num_cacheable(self) -> int:
        return max(self._request.num_computed, self._request.num_cacheable)

    def _keyed_slots(self, num_tokens: int) -> int:
        return (num_tokens - num_tokens % self._group.key_step) // self.block_size

    def free_skipped(self) -> Pages:
        num_computed, size = self._request.num_computed, self.block_size
        for reading in self._readings:
            if num_computed >= reading.passes_at:
                self._stop_reading(reading, reading.policy.first_needed(num_computed) // size)
                reading.passes_at = reading.policy.passes((reading.first + 1) * size)
        if num_computed < self._release_at:
            return NO_PAGES
        pages = self._free_to(self.policy.first_kept(num_computed, size))
        self._release_at = self.policy.release_of(self.first, size)
        return pages

    def slide(self) -> int | None:
        """`free_skipped` for sliding windows, when `next_free` has only just come."""
        group, num_computed = self._group, self._request.num_computed
        for reading in self._readings:
            if num_computed == reading.passes_at:
                if reading.first < self.public:
                    reading.readers.counts.drop_one(self.pages.item(reading.first))
                reading.first += 1
                reading.passes_at += self.block_size
        if num_computed < self._release_at:
            return None
        page = self.pages.item(slot := self.first)
        self.first += 1
        self._release_at += self.block_size
        if slot < self.public:
            return page if group.holders.drop_one(page) else None
        if group.retains_all and group.key_step == self.block_size and group.prefix_caching:
            group.key_of[page] = group.index.private_key(self._request, slot)
        else:
            self._label_private(slot, slot + 1)
        return page

    def next_free(self) -> int:
        soonest = self._release_at
        for reading in self._readings:
            if reading.passes_at < soonest and (
                reading.first < self.public or reading.first < self._shareable
            ):
                soonest = reading.passes_at
        return soonest

    def release(self, *, finished: bool) -> Pages:
        group, request = self._group, self._request
        for reading in self._readings:
            self._stop_reading(reading, self.end)
        keep_all = group.prefix_caching and self.policy.retention.request_end
        if keep_all and self.first < self.public:
            public = self.pages[self.first : self.public]
            group.index.publish(request, self.first, public, group.keys[public] == NO_KEY)
        if group.prefix_caching and group.keeps_tails:
            self._key_tail(finished=finished)
        pages = self._free_to(self.end, keep_all=keep_all)
        filled = min(self.end, self._num_cacheable() // self.block_size)
        if finished:
            group.index.forget_private(request)
        elif group.prefix_caching and filled > self.public:
            group.index.file_private(request, self.public, self.pages[self.public : filled])
        return pages

    def _key_tail(self, *, finished: bool) -> None:
        slot, tokens = divmod(self._request.num_scheduled, self.block_size)
        if tokens:
            self._group.points.publish(self._request, self._request.num_scheduled, self.pages.item(slot))
        if finished:
            self._group.points.forget_private(self._request)

    def _stop_reading(self, reading: _Reading, first: int) -> None:
        start, stop = reading.first, min(first, self.public, reading.stop)
        reading.first = first
        if start < stop:
            reading.readers.drop(
                self.pages[start:stop], reading.policy.unfilled(range(start, stop), self.block_size)
            )

    def _free_to(self, stop: int, *, keep_all: bool = False) -> Pages:
        group, start = self._group, self.first
        if stop <= start:
            return NO_PAGES
        self.first = stop
        split = min(max(start, self.public), stop)
        self._label_private(split, stop, keep_all=keep_all)
        pages = self.pages[split:stop]
        if split > start:
            last = group.holders.drop(self.pages[start:split])
            pages = np.concatenate((last, pages)) if stop > split else last
        return pages[::-1]

    def _label_private(self, start: int, stop: int, *, keep_all: bool = False) -> None:
        stop = min(stop, self._keyed_slots(self._num_cacheable()))
        if self._group.prefix_caching and stop > start:
            chosen = None if keep_all else self._retained(start, stop)
            self._group.index.label_private(self._request, start, self.pages[start:stop], chosen)
