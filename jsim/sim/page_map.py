"""What each large page of a pool holds at one instant."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.cache.index import group_of
from jsim.cache.manager import KVCacheManager
from jsim.policies.pages import NO_KEY

COLUMNS = ("time_s", "page", "holds", "small_pages", "held", "cached")

MOST_PAGES = 1 << 16


def page_map(cache: KVCacheManager, time_s: float) -> dict[str, NDArray[Any]]:
    """Counted from tables and keys, as the ledger's tests do. No rows if the allocator has no large pages."""
    allocator = cache.allocator
    if not (large := allocator.large_pages):
        return {name: np.empty(0) for name in COLUMNS}
    cache.catch_up()
    is_held, owner = np.zeros(len(allocator.keys), np.bool_), np.full(large.number, -1)
    for request in cache.running:
        for group, table in enumerate(cache.tables(request)):
            is_held[table.held()], owner[large.under(table.held())] = True, group
    cached = np.flatnonzero((allocator.keys != NO_KEY) & ~is_held)
    owner[large.under(cached)] = group_of(allocator.keys[cached], len(allocator.layout))

    kinds = [allocator.setup.groups[group.layer_groups[0]].kind.value for group in allocator.layout]
    names = [
        f"{kind} {kinds[: n + 1].count(kind)}" if kinds.count(kind) > 1 else kind
        for n, kind in enumerate(kinds)
    ]
    columns = (
        np.full(large.number, time_s),
        np.arange(large.number),
        np.array([*names, ""], object)[owner],
        np.array([*(large.size_bytes // group.page_bytes for group in allocator.layout), 0])[owner],
        *(
            np.bincount(large.under(pages), minlength=large.number)
            for pages in (np.flatnonzero(is_held), cached)
        ),
    )
    return {name: column[:MOST_PAGES] for name, column in zip(COLUMNS, columns, strict=True)}
