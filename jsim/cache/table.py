"""One request's pages in one page group."""

from dataclasses import dataclass

import numpy as np

from jsim.allocators.base import Allocator
from jsim.cache.index import PrefixIndex
from jsim.cache.refcounts import RefCounts
from jsim.policies.kinds import policy_for
from jsim.policies.layer import LayerPolicy
from jsim.policies.pages import NO_PAGES, Pages
from jsim.step import Request
from jsim.units import NEVER

_ROOM_TO_DECODE = 32  # slots; a table that outgrows them doubles


@dataclass(frozen=True)
class Readers:
    """For the ledger: how many requests read each page in a layer group that does not read all it holds."""

    policy: LayerPolicy
    counts: RefCounts
    page_bytes: int


class Group:
    """What all the tables of a page group have in common."""

    def __init__(self, allocator: Allocator, number: int, prefix_caching: bool) -> None:
        layout, num_pages = allocator.layout[number], len(allocator.keys)
        self.policy = layout.policy
        self.block_size = layout.block_size
        self.prefix_caching = prefix_caching
        self.index = PrefixIndex(allocator.keys, self.block_size, number, len(allocator.layout))
        self.holders = RefCounts(num_pages)
        self.readers: list[Readers] = []
        self.page_bytes = 0
        """Without padding."""
        self._always_read_bytes = 0
        for layers in (allocator.setup.groups[n] for n in layout.layer_groups):
            policy, size = policy_for(layers), self.block_size * layers.token_bytes
            self.page_bytes += size
            if policy.forgets:
                self.readers.append(Readers(policy, RefCounts(num_pages), size))
            else:
                self._always_read_bytes += size

    def reread_bytes(self) -> int:
        """A page's bytes for each reader of it beyond the first."""
        total = self.holders.surplus * self._always_read_bytes
        for readers in self.readers:
            total += readers.counts.surplus * readers.page_bytes
        return total


class Table:
    """Slot `i` is the page for tokens `i * block_size` onwards.

        0           first           public          end
        | shed      | others may hit| private       |

    Public pages have keys and reference counts. Private ones have a single holder and get keys only when
    they are let go, which keeps the index out of the way of a decoding request.
    """

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        self.block_size = size = group.block_size
        self._group = group
        self._request = request
        self._shareable = request.segments[-1][1] // size if request.segments and group.prefix_caching else 0
        self.public = self.end = hit_tokens // size
        self.first = self.end - len(hit_pages)
        self.pages: Pages = np.empty(request.num_tokens // size + _ROOM_TO_DECODE, np.int64)
        self._first_read = [readers.policy.first_needed(hit_tokens) // size for readers in group.readers]
        if len(hit_pages):
            self.pages[self.first : self.end] = hit_pages
            group.holders.add(hit_pages)
            for readers, first in zip(group.readers, self._first_read, strict=True):
                readers.counts.add(self.pages[first : self.end])

    def extend(self, pages: Pages) -> int:
        """Returns the tokens that the table now has room for."""
        start = self.end
        self.end = end = start + len(pages)
        if end > len(self.pages):
            self.pages = np.concatenate((self.pages, np.empty(end, np.int64)))
        if end - start == 1:  # a decode; a slice takes three times as long
            self.pages[start] = pages.item()
        else:
            self.pages[start:end] = pages
        return end * self.block_size

    def publish(self, upto: int) -> int:
        """Make the shareable pages that `upto` tokens fill public. Returns the next `upto` that fills one."""
        group = self._group
        stop = min(upto // group.block_size, self._shareable)
        if stop > self.public:
            pages = self.pages[self.public : stop]
            group.index.publish(self._request, self.public, pages)
            group.holders.start(pages)
            for readers in group.readers:
                readers.counts.start(pages)
            self.public = stop
        return (self.public + 1) * group.block_size if self.public < self._shareable else NEVER

    def shed(self) -> Pages:
        """Let go of the pages that the request has left behind. Returns those that nobody holds now."""
        group, num_computed = self._group, self._request.num_computed
        for n, readers in enumerate(group.readers):
            self._stop_reading(n, readers.policy.first_needed(num_computed) // group.block_size)
        return self._let_go(group.policy.first_kept(num_computed) // group.block_size)

    def next_shed(self) -> int:
        """The `num_computed` at which `shed` next has work."""
        group = self._group
        soonest = group.policy.passes((self.first + 1) * group.block_size) + group.policy.lag
        for readers, first in zip(group.readers, self._first_read, strict=True):
            if first < self.public or first < self._shareable:
                soonest = min(soonest, readers.policy.passes((first + 1) * group.block_size))
        return soonest

    def release(self) -> Pages:
        """Let go of every page. Returns those that nobody holds now."""
        for n in range(len(self._first_read)):
            self._stop_reading(n, self.end)
        return self._let_go(self.end)

    def file_private(self) -> None:
        """After `release`, let the request find its private pages again."""
        filled = self._request.num_computed // self._group.block_size
        if self._group.prefix_caching and filled > self.public:
            self._group.index.file_private(self._request, self.public, self.pages[self.public : filled])

    def _stop_reading(self, n: int, stop: int) -> None:
        start, self._first_read[n] = self._first_read[n], stop
        if start < min(stop, self.public):
            self._group.readers[n].counts.drop(self.pages[start : min(stop, self.public)])

    def _let_go(self, stop: int) -> Pages:
        group, start = self._group, self.first
        if stop <= start:
            return NO_PAGES
        self.first = stop
        split = min(max(start, self.public), stop)
        filled = min(stop, self._request.num_computed // group.block_size)
        if group.prefix_caching and filled > split:
            group.index.label_private(self._request, split, self.pages[split:filled])
        pages = self.pages[split:stop]
        if split > start:
            pages = np.concatenate((group.holders.drop(self.pages[start:split]), pages))
        return pages[::-1]
