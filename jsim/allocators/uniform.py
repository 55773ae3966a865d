"""One pool of one page size, on which every page group draws."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from jsim.allocators.base import Allocator, PageGroup, Setup
from jsim.allocators.layouts import padded
from jsim.allocators.pool import Pool
from jsim.policies.eviction import longest_first
from jsim.policies.pages import Pages, join
from jsim.request import Request


class UniformPages(Allocator):
    """Each group's page is padded to the largest. A subclass has only to choose the groups."""

    def __init__(self, setup: Setup, layout: Sequence[PageGroup], *, null_pages: int = 0) -> None:
        self._page_bytes = max(group.page_bytes for group in layout)
        num_pages, self._leftover_bytes = divmod(setup.pool_bytes, self._page_bytes)
        super().__init__(setup, [padded(group, self._page_bytes) for group in layout], num_pages)
        self._padded = [
            (n, group.padding_bytes) for n, group in enumerate(self.layout) if group.padding_bytes
        ]
        self._padding_bytes = 0
        self._pool = Pool(range(min(null_pages, num_pages), num_pages), self.keys, self.new_order(num_pages))

    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        kept = int(watermark * len(self.keys)) + self.guarded_bytes(pins) // self._page_bytes
        return sum(counts) + sum(map(len, pins)) + kept <= self._pool.available

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        if sum(counts) > self._pool.available:
            return None
        for number, padding in self._padded:
            self._padding_bytes += counts[number] * padding
        pages = self._pool.take(sum(counts))
        return [pages[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]

    def take_one_each(self, request: Request, groups: Sequence[int]) -> list[int] | None:
        if len(groups) > self._pool.available:
            return None
        for number, padding in self._padded:
            self._padding_bytes += (number in groups) * padding
        pages: list[int] = self._pool.take(len(groups)).tolist()  # at once, as an eviction order may tell
        return pages

    def pin(self, pages: Sequence[Pages]) -> None:
        for number, padding in self._padded:
            self._padding_bytes += len(pages[number]) * padding
        self._pool.cached.remove(join(list(pages)))

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        for number, padding in self._padded:
            self._padding_bytes -= len(pages[number]) * padding
        self._pool.give_back(request, self._in_order([some for some in pages if len(some)]))

    def _in_order(self, groups: list[Pages]) -> Pages:
        """Pages released together, the first to be evicted first."""
        pages = join(groups)
        return pages[longest_first(self.keys[pages])] if len(groups) > 1 else pages

    def evict_all(self) -> None:
        self._pool.evict_all()

    def usage(self) -> tuple[int, ...]:
        size, pool, padding = self._page_bytes, self._pool, self._padding_bytes
        held, null = (pool.size - pool.available) * size, (len(self.keys) - pool.size) * size
        guarded = self.guarded_bytes()
        return (
            held - padding,
            padding,
            null + guarded,
            self._leftover_bytes,
            pool.cached.size * size - guarded,
            pool.num_empty * size,
        )

    def address(self, group: int, page: int) -> int:
        return page * self._page_bytes

    def region(self, group: int) -> range | None:
        return range(len(self.keys) * self._page_bytes)
