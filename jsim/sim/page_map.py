"""What each large page of a pool holds at one instant."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.allocators.base import Allocator
from jsim.allocators.model_share import whole_of
from jsim.cache.index import group_of
from jsim.cache.manager import KVCacheManager
from jsim.policies.pages import NO_KEY

COLUMNS = ("time_s", "page", "holds", "small_pages", "held", "cached")

MOST_PAGES = 1 << 16


def page_map(caches: Mapping[str, KVCacheManager], time_s: float) -> dict[str, NDArray[Any]]:
    """Of one replica's caches, by their models' names. No rows if the allocator has no large pages.

    It is counted from tables and keys, as the ledger's tests do.
    """
    allocator = whole_of(next(iter(caches.values())).allocator)
    if not (large := allocator.large_pages):
        return {name: np.empty(0) for name in COLUMNS}
    is_held, owner = np.zeros(len(allocator.keys), np.bool_), np.full(large.number, -1)
    names: list[str] = []
    for model, cache in caches.items():
        cache.catch_up()
        for request in cache.running:
            for group, table in enumerate(cache.tables(request), cache.allocator.first_group):
                is_held[table.held()], owner[large.under(table.held())] = True, group
        names += [f"{model} {name}" if len(caches) > 1 else name for name in _group_names(cache.allocator)]
    cached = np.flatnonzero((allocator.keys != NO_KEY) & ~is_held)
    owner[large.under(cached)] = group_of(allocator.keys[cached], len(allocator.layout))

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


def _group_names(allocator: Allocator) -> list[str]:
    kinds = [allocator.setup.groups[group.layer_groups[0]].kind.value for group in allocator.layout]
    return [
        f"{kind} {kinds[: n + 1].count(kind)}" if kinds.count(kind) > 1 else kind
        for n, kind in enumerate(kinds)
    ]
