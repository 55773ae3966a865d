"""One pool of one page size, on which every page group draws."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from operator import mul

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
        self._paddings = [group.padding_bytes for group in self.layout]
        self._padding_bytes = 0
        self._pool = Pool(range(min(null_pages, num_pages), num_pages), self.keys, self.new_order(num_pages))

    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        kept = int(watermark * len(self.keys)) + self.guarded_bytes(pins) // self._page_bytes
        return sum(counts) + sum(map(len, pins)) + kept <= self._pool.available

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        if sum(counts) > self._pool.available:
            return None
        self._padding_bytes += sum(map(mul, counts, self._paddings))
        pages = self._pool.take(sum(counts))
        return [pages[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]

    def take_one_each(self, request: Request, groups: Sequence[int]) -> list[int] | None:
        if len(groups) > self._pool.available:
            return None
        self._padding_bytes += self._padding_of(groups)
        pages: list[int] = self._pool.take(len(groups)).tolist()  # at once, as an eviction order may tell
        return pages

    def room_in_bulk(self, groups: Sequence[int]) -> int:
        return 0 if self.guarded_bytes() else self._pool.room_in_bulk(len(groups))

    def take_in_bulk(self, groups: Sequence[int], most: int) -> list[list[int]]:
        pages = self._pool.take_in_bulk(len(groups), most)
        self._padding_bytes += len(pages) * self._padding_of(groups)
        return pages

    def pin(self, pages: Sequence[Pages]) -> None:
        self._padding_bytes += sum(map(mul, map(len, pages), self._paddings))
        self._pool.cached.remove(join(list(pages)))

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        self._padding_bytes -= sum(map(mul, map(len, pages), self._paddings))
        self._pool.give_back(request, self._in_order([some for some in pages if len(some)]))

    def give_back_one_each(self, request: Request, pages: Mapping[int, int]) -> None:
        self._padding_bytes -= self._padding_of(pages)
        self._pool.give_back_few(request, pages.values())

    def _padding_of(self, groups: Iterable[int]) -> int:
        return sum(map(self._paddings.__getitem__, groups))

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
