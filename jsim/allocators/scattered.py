"""One budget of bytes, for pages of several sizes that need not each be in one piece."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from operator import mul

import numpy as np

from jsim.allocators.base import Allocator, PageGroup, Setup
from jsim.allocators.pool import Pool
from jsim.policies.eviction import longest_first
from jsim.policies.pages import NO_KEY, Pages, by_key, join
from jsim.request import Request
from jsim.units import ceil_div

Extent = tuple[int, int]


class Pieces:
    """The free bytes of a pool, handed out in as many pieces as it takes."""

    def __init__(self, size: int) -> None:
        self._free: list[Extent] = [(0, size)]

    def take(self, size: int) -> list[Extent]:
        taken = []
        while size:
            offset, length = self._free.pop()
            if length > size:
                self._free.append((offset + size, length - size))
            taken.append((offset, min(size, length)))
            size -= taken[-1][1]
        return taken

    def put(self, extents: list[Extent]) -> None:
        self._free += extents


class ScatteredPages(Allocator):
    """The pool is cut into units that divide every page, and a page is any set of enough of them.

    So nothing fragments, and which units a page has changes nothing else. They are therefore chosen when
    `extents` is first asked, and the page keeps them until it is empty again.
    """

    def __init__(self, setup: Setup, layout: Sequence[PageGroup], unit_bytes: int) -> None:
        self._sizes = [group.page_bytes for group in layout]
        self._capacity = self._free_bytes = setup.pool_bytes - setup.pool_bytes % unit_bytes
        num_pages = self._capacity // min(self._sizes)
        super().__init__(setup, layout, num_pages)
        self._paddings = [group.padding_bytes for group in layout]
        self._padding_bytes = self._cached_bytes = 0
        self._ids = Pool(range(num_pages), self.keys, self.new_order(num_pages))
        if setup.rules.retention == "likely":
            self._ids.cached = self.with_priorities(self._ids.cached)
        self._bytes_of = np.zeros(num_pages, np.int64)  # of cached pages
        self._key_of, self._size_of = self.keys.data, self._bytes_of.data  # views that are fast for one page
        self._victims_alike = self._ids.cached.is_queue and len(set(self._sizes)) == 1
        self._pieces = Pieces(self._capacity)
        self._placed: dict[int, list[Extent]] = {}

    @property
    def _available_bytes(self) -> int:
        return self._free_bytes + self._cached_bytes

    def _bytes(self, counts: Sequence[int]) -> int:
        return sum(map(mul, counts, self._sizes))

    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        return self._left_after(counts, pins) >= int(watermark * self._capacity) + self.guarded_bytes(pins)

    def _left_after(self, counts: Sequence[int], pins: Sequence[Pages]) -> int:
        """The bytes that would still be free or cached."""
        return self._available_bytes - self._bytes(counts) - self._bytes([len(pages) for pages in pins])

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        need = self._bytes(counts)
        if need > self._free_bytes + self._cached_bytes:
            return None
        self._evict(need - self._free_bytes)
        self._free_bytes -= need
        self._count_padding(counts, 1)
        pages = self._ids.take(sum(counts))
        return [pages[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]

    def take_one_each(self, request: Request, groups: Sequence[int]) -> list[int] | None:
        need = sum(map(self._sizes.__getitem__, groups))
        if need > self._free_bytes + self._cached_bytes:
            return None
        while need > self._free_bytes:
            victim = self._ids.cached.pop_one()
            self._key_of[victim] = NO_KEY
            self._cached_bytes -= self._size_of[victim]
            self._empty_one(victim, self._size_of[victim])
        self._free_bytes -= need
        pages = []
        for group in groups:
            self._padding_bytes += self._paddings[group]
            pages.append(self._ids.take_one())
        return pages

    def room_in_bulk(self, groups: Sequence[int]) -> int:
        """Victims of several sizes, or guarded ones, would each change `usage` in their own way."""
        alike = self._victims_alike and not self.guarded_bytes()
        return (self._free_bytes + self._cached_bytes * alike) // sum(map(self._sizes.__getitem__, groups))

    def take_in_bulk(self, groups: Sequence[int], most: int) -> list[list[int]]:
        """Takes of free bytes, or the one take that has the last of them, or takes that only evict."""
        each = len(groups)
        need = sum(map(self._sizes.__getitem__, groups))
        if self._free_bytes >= min(self._sizes):
            count = min(most, self._free_bytes // need or 1)
            self._evict(count * need - self._free_bytes)
            pages = self._ids.take(count * each).reshape(count, each)
        else:
            self._evict(most * need - self._free_bytes)
            pages = self._ids.take(most * each).reshape(most, each)[::-1]  # the first victims lie deepest
        self._free_bytes -= len(pages) * need
        self._padding_bytes += len(pages) * sum(map(self._paddings.__getitem__, groups))
        return pages.tolist()

    def _evict(self, amount: int) -> None:
        if amount <= 0:
            return
        if self._victims_alike:
            victims = self._ids.cached.pop(ceil_div(amount, self._sizes[0]))
            freed = len(victims) * self._sizes[0]
        else:
            victims = self._ids.cached.pop_bytes(amount, self._bytes_of)
            freed = int(self._bytes_of[victims].sum())
        self.keys[victims] = NO_KEY
        self._cached_bytes -= freed
        self._empty(victims, freed)

    def _empty(self, pages: Pages, size: int) -> None:
        self._free_bytes += size
        self._ids.put_empty(pages)
        if self._placed:
            for page in pages.tolist():
                self._pieces.put(self._placed.pop(page, []))

    def _empty_one(self, page: int, size: int) -> None:
        self._free_bytes += size
        self._ids.put_one_empty(page)
        if self._placed:
            self._pieces.put(self._placed.pop(page, []))

    def _count_padding(self, counts: Iterable[int], sign: int) -> None:
        self._padding_bytes += sign * sum(map(mul, counts, self._paddings))

    def pin(self, pages: Sequence[Pages]) -> None:
        counts = [len(some) for some in pages]
        self._count_padding(counts, 1)
        self._cached_bytes -= self._bytes(counts)
        self._ids.cached.remove(join(list(pages)))

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        self._count_padding(map(len, pages), -1)
        cached, keys = [], []
        for size, some in zip(self._sizes, pages, strict=True):
            if len(some):
                blank, some, own = by_key(some, self.keys)
                self._empty(blank, len(blank) * size)
                self._bytes_of[some] = size
                self._cached_bytes += len(some) * size
                cached.append(some)
                keys.append(own)
        order = longest_first(join(keys)) if len(keys) > 1 else slice(None)
        self._ids.cached.add(join(cached)[order], join(keys)[order], request)

    def give_back_one_each(self, request: Request, pages: Mapping[int, int]) -> None:
        cached, keys = [], []
        for group, page in pages.items():
            self._padding_bytes -= self._paddings[group]
            size = self._sizes[group]
            if key := self._key_of[page]:
                self._size_of[page] = size
                self._cached_bytes += size
                cached.append(page)
                keys.append(key)
            else:
                self._empty_one(page, size)
        self._ids.cached.add_few(cached, keys, request)

    def evict_all(self) -> None:
        self._evict(self._cached_bytes)

    def usage(self) -> tuple[int, ...]:
        cached, free, padding = self._cached_bytes, self._free_bytes, self._padding_bytes
        held, guarded = self._capacity - cached - free, self.guarded_bytes()
        left_over = self.setup.pool_bytes - self._capacity
        return held - padding, padding, guarded, left_over, cached - guarded, free

    def address(self, group: int, page: int) -> int:
        return self.extents(group, page)[0][0]

    def extents(self, group: int, page: int) -> Sequence[Extent]:
        if page not in self._placed:
            self._placed[page] = self._pieces.take(self._sizes[group])
        return self._placed[page]
