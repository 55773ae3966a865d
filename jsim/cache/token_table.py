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


class TokenTable(BlockTable):
    """Slot `i` is the page for tokens `i * block_size` onwards.

        0           first           public          end
        | freed     | others may hit| private       |

    Public pages have keys and reference counts. Private ones have a single holder and get keys only when
    they are let go, which keeps the index out of the way of a decoding request.
    """

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        self.block_size = size = group.block_size
        self.policy = group.policy.of(request)
        self.page_bytes = size * group.token_bytes
        self._group = group
        self._request = request
        self.first = self.policy.resume_slots(hit_tokens, size).start
        self.public = self.end = self.first + len(hit_pages)
        self.pages: Pages = np.empty(request.num_tokens // size + _ROOM_TO_DECODE, np.int64)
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
            self._readings.append(_Reading(policy, readers, policy.first_needed(hit_tokens) // size, stop))
        if len(hit_pages):
            self.pages[self.first : self.end] = hit_pages
            if hit_tokens % size:  # a part-filled page is not shared but taken over, and written on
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

    def shortfall(self, upto: int) -> int:
        missing = self.policy.slots_for(upto, self.block_size) - self.end
        return missing if missing > 0 else 0

    def extend(self, pages: Pages, upto: int) -> int:
        self.append(pages)
        return self.policy.room(self.end, self.block_size)

    def append(self, pages: Pages | list[int]) -> None:
        start = self.end
        self.end = end = start + len(pages)
        if end > len(self.pages):
            self.pages = np.concatenate((self.pages, np.empty(end, np.int64)))
        if end - start == 1:  # a slice takes three times as long
            self.pages[start] = pages[0]
        else:
            self.pages[start:end] = pages

    def publish(self, upto: int) -> int:
        group, size = self._group, self.block_size
        if self.public >= self._shareable:
            return NEVER
        start, stop = max(self.public, self.first), min(self._keyed_slots(upto), self._shareable)
        if stop > start:
            chosen = self.policy.retained(self._request, range(start, stop), size)
            if self._uncached is not None:
                chosen = self._uncached[start:stop] & (True if chosen is None else chosen)
            group.index.publish(self._request, start, self.pages[start:stop], chosen)
            group.holders.start(self.pages[start:stop])
            for reading in self._readings:
                reading.readers.counts.start(self.pages[max(start, reading.first) : min(stop, reading.stop)])
        self.public = max(self.public, stop)
        if self.public >= self._shareable:
            return NEVER
        return round_up((self.public + 1) * size, group.key_step)

    def _num_cacheable(self) -> int:
        return max(self._request.num_computed, self._request.num_cacheable)

    def _keyed_slots(self, num_tokens: int) -> int:
        return (num_tokens - num_tokens % self._group.key_step) // self.block_size

    def free_skipped(self) -> Pages:
        num_computed = self._request.num_computed
        for reading in self._readings:
            self._stop_reading(reading, reading.policy.first_needed(num_computed) // self.block_size)
        return self._free_to(self.policy.first_kept(num_computed, self.block_size))

    def next_free(self) -> int:
        soonest = self.policy.release_of(self.first, self.block_size)
        for reading in self._readings:
            if reading.first < self.public or reading.first < self._shareable:
                soonest = min(soonest, reading.policy.passes((reading.first + 1) * self.block_size))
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
        filled = min(stop, self._keyed_slots(self._num_cacheable()))
        if group.prefix_caching and filled > split:
            slots = range(split, filled)
            chosen = None if keep_all else self.policy.retained(self._request, slots, self.block_size)
            group.index.label_private(self._request, split, self.pages[split:filled], chosen)
        pages = self.pages[split:stop]
        if split > start:
            last = group.holders.drop(self.pages[start:split])
            pages = np.concatenate((last, pages)) if stop > split else last
        return pages[::-1]
