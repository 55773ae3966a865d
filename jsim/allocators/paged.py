"""PagedAttention, as vLLM runs it without its hybrid manager."""

from collections.abc import Sequence

from jsim.allocators.base import Allocator, PageGroup, Setup
from jsim.allocators.pool import Pool
from jsim.policies.full import FullAttention
from jsim.policies.pages import NO_KEY, Pages
from jsim.step import Request


class Paged(Allocator):
    """One page size and one table: every layer keeps every token. Page 0 is vLLM's null block."""

    def __init__(self, setup: Setup) -> None:
        self._page_bytes = setup.block_size * sum(group.token_bytes for group in setup.groups)
        self._num_pages, self._leftover_bytes = divmod(setup.pool_bytes, self._page_bytes)
        self._usable = range(1, self._num_pages)
        self._null_bytes = self._page_bytes if self._num_pages else 0
        every_layer = tuple(range(len(setup.groups)))
        group = PageGroup(every_layer, FullAttention(), setup.block_size, self._page_bytes)
        super().__init__(setup, [group], self._num_pages)
        self._pool = Pool(self._usable)

    def fits(self, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        return counts[0] + len(pins[0]) + int(watermark * self._num_pages) <= self._pool.available

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        if counts[0] > self._pool.available:
            return None
        pages, evicted = self._pool.take(counts[0])
        if len(evicted):
            self._clear_keys(evicted)
        return (pages,)

    def pin(self, pages: Sequence[Pages]) -> None:
        self._pool.cached.remove(pages[0])

    def give_back(self, pages: Sequence[Pages]) -> None:
        (released,) = pages
        keyed = self.keys[released] != NO_KEY
        self._pool.cached.add(released[keyed])
        self._pool.put_empty(released[~keyed])

    def evict_all(self) -> None:
        self.keys[:] = NO_KEY
        self._pool = Pool(self._usable)

    def usage(self) -> tuple[int, ...]:
        size, cached, empty = self._page_bytes, self._pool.cached.size, self._pool.num_empty
        held = len(self._usable) - cached - empty
        return held * size, 0, self._null_bytes, self._leftover_bytes, cached * size, empty * size

    def address(self, group: int, page: int) -> int:
        return page * self._page_bytes
