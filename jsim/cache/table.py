"""One request's pages in one page group."""

from dataclasses import dataclass

import numpy as np

from jsim.cache.group import Group
from jsim.cache.refcounts import RefCounts
from jsim.policies.layer import LayerPolicy
from jsim.policies.pages import NO_PAGES, Pages
from jsim.step import Request
from jsim.units import NEVER

_ROOM_TO_DECODE = 32  # slots; a table that outgrows them doubles


@dataclass(slots=True)
class _Reading:
    """The slots from `first` up to `stop` that one of the group's `Readers` may still read in this table."""

    policy: LayerPolicy
    counts: RefCounts
    first: int
    stop: int


class Table:
    """Slot `i` is the page for tokens `i * block_size` onwards.

        0           first           public          end
        | shed      | others may hit| private       |

    Public pages have keys and reference counts. Private ones have a single holder and get keys only when
    they are let go, which keeps the index out of the way of a decoding request.
    """

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        self.block_size = size = group.block_size
        self.policy = group.policy.of(request)
        self.page_bytes = size * group.token_bytes
        """Of a page that decoded tokens fill; else 0."""
        self._group = group
        self._request = request
        resumed = self.policy.resume_slots(hit_tokens, size)
        self.first = resumed.start
        self.public = self.end = resumed.stop
        self.pages: Pages = np.empty(request.num_tokens // size + _ROOM_TO_DECODE, np.int64)
        self._shareable = 0
        if request.segments and group.prefix_caching:
            shared_tokens = request.segments[-1][1]
            self._shareable = min(shared_tokens // size, self.policy.slots_for(shared_tokens, size))
        self._readings = []
        for readers in group.readers:
            policy = readers.policy.of(request)
            stop = NEVER if policy.per_token else policy.slots_for(request.num_tokens, size)
            self._readings.append(
                _Reading(policy, readers.counts, policy.first_needed(hit_tokens) // size, stop)
            )
        if len(hit_pages):
            self.pages[self.first : self.end] = hit_pages
            group.holders.add(hit_pages)
            for reading in self._readings:
                reading.counts.add(self.pages[reading.first : min(self.end, reading.stop)])

    def shortfall(self, upto: int) -> int:
        """The pages to add before a chunk that ends at `upto`."""
        missing = self.policy.slots_for(upto, self.block_size) - self.end
        return missing if missing > 0 else 0

    def extend(self, pages: Pages) -> int:
        """Returns the greatest `upto` that the table now has room for."""
        start = self.end
        self.end = end = start + len(pages)
        if end > len(self.pages):
            self.pages = np.concatenate((self.pages, np.empty(end, np.int64)))
        if end - start == 1:  # a decode; a slice takes three times as long
            self.pages[start] = pages.item()
        elif end > start:
            self.pages[start:end] = pages
        return self.policy.room(end, self.block_size)

    def publish(self, upto: int) -> int:
        """Make the shareable pages that `upto` tokens fill public. Returns the next `upto` that fills one."""
        start, stop = self.public, min(upto // self.block_size, self._shareable)
        if stop > start:
            self._group.index.publish(self._request, start, self.pages[start:stop])
            self._group.holders.start(self.pages[start:stop])
            for reading in self._readings:
                reading.counts.start(self.pages[max(start, reading.first) : min(stop, reading.stop)])
            self.public = stop
        return (self.public + 1) * self.block_size if self.public < self._shareable else NEVER

    def shed(self) -> Pages:
        """Let go of the pages that the request has left behind. Returns those that nobody holds now."""
        num_computed = self._request.num_computed
        for reading in self._readings:
            self._stop_reading(reading, reading.policy.first_needed(num_computed) // self.block_size)
        return self._let_go(self.policy.first_kept(num_computed, self.block_size))

    def next_shed(self) -> int:
        """The `num_computed` at which `shed` next has work."""
        soonest = self.policy.release_of(self.first, self.block_size)
        for reading in self._readings:
            if reading.first < self.public or reading.first < self._shareable:
                soonest = min(soonest, reading.policy.passes((reading.first + 1) * self.block_size))
        return soonest

    def release(self) -> Pages:
        """Let go of every page. Returns those that nobody holds now."""
        for reading in self._readings:
            self._stop_reading(reading, self.end)
        return self._let_go(self.end)

    def stale(self) -> Pages:
        """Cached pages that count as used for as long as the request runs, although it does not hold them."""
        return NO_PAGES

    def file_private(self) -> None:
        """After `release`, let the request find its private pages again."""
        filled = min(self.end, self._request.num_computed // self.block_size)
        if self._group.prefix_caching and filled > self.public:
            self._group.index.file_private(self._request, self.public, self.pages[self.public : filled])

    def _stop_reading(self, reading: _Reading, first: int) -> None:
        start, stop = reading.first, min(first, self.public, reading.stop)
        reading.first = first
        if start < stop:
            reading.counts.drop(self.pages[start:stop])

    def _let_go(self, stop: int) -> Pages:
        group, start = self._group, self.first
        if stop <= start:
            return NO_PAGES
        self.first = stop
        split = min(max(start, self.public), stop)
        filled = min(stop, self._request.num_computed // self.block_size)
        if group.prefix_caching and filled > split:
            group.index.label_private(self._request, split, self.pages[split:filled])
        pages = self.pages[split:stop]
        if split > start:
            pages = np.concatenate((group.holders.drop(self.pages[start:split]), pages))
        return pages[::-1]
