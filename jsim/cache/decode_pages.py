"""What `KVCacheManager.grow` does for a decode, without arrays: free a page, or take one, in each group."""

from collections.abc import Sequence
from typing import cast

from jsim.cache.group import Group
from jsim.cache.manager import Holding, KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.cache.token_table import TokenTable
from jsim.request import Request
from jsim.units import NEVER


class DecodePages:
    def __init__(self, cache: KVCacheManager, log: PoolLog) -> None:
        self._cache, self._allocator, self._log = cache, cache.allocator, log
        self._groups = cache.decode_groups
        growing = [cache.groups[number] for number in self._groups]
        self._table_entries = sum(group.block_tables for group in growing)
        self._slot_bytes = sum(group.block_size * group.token_bytes for group in growing)
        self._sliding = None if cache.protects_pages else _sliding_together(cache.groups)
        self._backdate = self._allocator.setup.rules.backdate

    def free(self, request: Request, holding: Holding) -> None:
        """What the request has left behind."""
        cache = self._cache
        if self._sliding is None or request.num_computed != holding.free_at or request.images:
            cache.free_skipped(request)
            return
        pages, free_at = {}, NEVER
        for number in self._sliding:
            table = cast("TokenTable", holding.tables[number])
            if table.first == table.end:
                cache.tables(request)  # which enters its new pages
            if (page := table.slide()) is not None:
                pages[number] = page
            if (own := table.next_free()) < free_at:
                free_at = own
        holding.free_at = free_at
        if pages:
            self._allocator.last_use.step = cache.step - self._backdate
            self._allocator.give_back_one_each(request, pages)
        cache.openings += 1

    def take(self, request: Request, holding: Holding) -> bool:
        """A page in each of the cache's `decode_groups`, if there is room."""
        if pages := self._allocator.take_one_each(request, self._groups):
            holding.new_pages += pages
            self._cache.pages_taken += self._table_entries
            self._cache.slot_bytes += self._slot_bytes
        return pages is not None

    def grow(self, request: Request, holding: Holding, upto: int) -> bool:
        """The cache's `grow`, for a decode with a draft's tokens."""
        cache = self._cache
        room = min(holding.room + cache.decode_block_size, holding.room_elsewhere)
        only_takes = request.num_computed < holding.free_at and request.num_tokens < holding.publish_at
        if not (only_takes and holding.room < upto <= room):
            return cache.grow(request, upto)
        if has_room := self.take(request, holding):
            holding.room, request.num_cacheable, cache.was_used = room, request.num_tokens, True
        return has_room

    def room_in_bulk(self) -> int:
        return self._allocator.room_in_bulk(self._groups) if self._groups else 0

    def take_in_bulk(self, takers: list[list[int]], counts: list[int]) -> None:
        """Make a take for each of these lists of `new_pages`. The `counts` are for the pool's log."""
        self._log.expect_takes(counts)
        while takers:
            rows = self._allocator.take_in_bulk(self._groups, len(takers))
            for pages, new_pages in zip(rows, takers, strict=False):
                new_pages += pages
            del takers[: len(rows)]
            self._cache.pages_taken += len(rows) * self._table_entries
            self._cache.slot_bytes += len(rows) * self._slot_bytes
            self._log.note_takes(len(rows))


def _sliding_together(groups: Sequence[Group]) -> list[int] | None:
    """The groups in which a decode leaves pages behind, if those are sliding windows and all alike."""
    leaving = {number: group for number, group in enumerate(groups) if group.forgetting}
    slide = all(policy.slides for group in leaving.values() for policy in group.forgetting)
    windows = {(g.block_size, g.policy.release_of(0, g.block_size)) for g in groups if g.policy.slides}
    return list(leaving) if slide and len(windows) <= 1 else None
