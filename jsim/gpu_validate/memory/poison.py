"""Spoiling what has been freed, so that a kernel which reads it cannot get the right answer."""

from collections.abc import Sequence

from jsim.cache.manager import KVCacheManager
from jsim.gpu_validate.memory.pool import MisplacedError, Pool
from jsim.policies.pages import NO_KEY

NAN = 0xFF
"""As every byte of any float."""
LARGE = 0x70
"""9,088 in float16: for a kernel that must not meet NaN."""


class Poison:
    """Every byte that is neither held nor cached holds the `filler`."""

    def __init__(self, pool: Pool, filler: int) -> None:
        self._pool, self.filler = pool, filler
        self._live: dict[tuple[int, int], tuple[tuple[int, int], ...]] = {}
        pool.bytes.fill_(filler)

    def spread(self, cache: KVCacheManager) -> None:
        """Call it once a step is scheduled, and before it or any load runs."""
        live = {
            (group, page): tuple(self._pool.spans(group, page))
            for request in cache.running
            for group, table in enumerate(cache.tables(request))
            for page in table.held().tolist()
        }
        held, keys = {page for _, page in live}, cache.allocator.keys
        for (group, page), spans in self._live.items():
            if page not in held and keys[page] != NO_KEY:
                live[group, page] = spans
            elif live.get((group, page)) != spans:
                for start, size in spans:
                    self._pool.bytes[start : start + size] = self.filler
        self._live = live

    def spans(self, group: int, page: int) -> Sequence[tuple[int, int]]:
        """Where a page lay at the last `spread`. Its allocator can tell only while it is held."""
        if (group, page) not in self._live:
            raise MisplacedError(f"page {page} of table {group} is copied, but is neither held nor cached.")
        return self._live[group, page]
