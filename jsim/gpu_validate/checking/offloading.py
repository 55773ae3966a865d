"""An offload tier for the check, and a pool so small that prefixes come back from there."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from jsim.allocators.base import Allocator
from jsim.cache.offload.copies import Copy
from jsim.cache.offload.tier import TierConfig
from jsim.errors import InputError
from jsim.models.model import Kind
from jsim.sim.cluster import Cluster
from jsim.sim.invariants.case import Case
from jsim.sim.offloading import Offloading
from jsim.sim.record import Record, Watcher
from jsim.timing.predictors import FixedTime

_PAGES_PER_BLOCK = 2
"""Of the check's size. An allocator that makes its pages larger gets blocks of one."""
_STEPS_TO_COPY_POOL = 4
_SHRINKING = 0.8
_ROOMY_TIER = 16
"""In pools."""
_TIER_SHARE = 0.8
"""Of what a roomy tier takes in, so that blocks are evicted and used again."""


class Copies(Watcher):
    """Counts what goes to the tier and back."""

    def __init__(self) -> None:
        self._stored: Counter[int] = Counter()
        self._loaded: Counter[int] = Counter()
        self._pages_per_block = 0

    def copy_ended(self, replica: int, copy: Copy) -> None:
        for part in copy.parts:
            (self._loaded if copy.is_load else self._stored)[part.group.number] += len(part.pages)
            self._pages_per_block = max(self._pages_per_block, part.group.host.pages_per_block)

    def describe(self, allocator: Allocator, record: Record | None) -> dict[str, Any]:
        """For a result. There is no record of a run that failed."""
        return {
            "pages_per_block": self._pages_per_block,
            "stored_pages": _by_kind(self._stored, allocator),
            "loaded_pages": _by_kind(self._loaded, allocator),
            "loaded_tokens": sum(record.loaded_tokens) if record else 0,
            "evicted_bytes": record.tiers[0].traffic.evicted_bytes if record else 0,
        }


def _by_kind(pages: Counter[int], allocator: Allocator) -> dict[str, int]:
    """A page that has several kinds of layer counts for each."""
    groups, counts = allocator.setup.groups, Counter[str]()
    for number, page_group in enumerate(allocator.layout):
        for kind in dict.fromkeys(groups[index].kind for index in page_group.layer_groups):
            if kind is not Kind.EMBEDDING:
                counts[kind.value] += pages[number]
    return dict(counts)


class _Worth(NamedTuple):
    """Of a case, with what matters most first."""

    serves_all: bool
    loads: float
    """The share of the kinds of layer that are loaded. A load that is a request's hit counts as one more."""
    evicts: bool


def offloading_case(tight: Case) -> Case | None:
    """The largest pool that is worth the most, by simulation. None if the allocator can have no tier."""
    best, most = None, None
    for case, worth in _candidates(tight):
        if most is None or worth > most:
            best, most = case, worth
        if worth == (True, 1, True) or not worth.serves_all:
            break
    return best


def _candidates(case: Case) -> Iterator[tuple[Case, _Worth]]:
    """Ever smaller pools, each with a roomy tier and then a small one."""
    while True:
        tier_bytes = _ROOMY_TIER * case.pool_bytes
        for _ in range(2):
            with_tier, copies = _with_tier(case, tier_bytes), Copies()
            try:
                cluster, cache = with_tier.build(FixedTime(1), copies)
            except InputError:
                return
            moved = copies.describe(cache.allocator, record := cluster.run())
            loads = fmean(map(bool, (*moved["loaded_pages"].values(), moved["loaded_tokens"])))
            yield with_tier, _Worth(not record.refusals, loads, moved["evicted_bytes"] > 0)
            tier_bytes = int(_TIER_SHARE * (tier_bytes - _free_bytes(cluster)))
        case = replace(case, pool_bytes=int(case.pool_bytes * _SHRINKING))


def _free_bytes(cluster: Cluster) -> int:
    offloader = cluster.engines[0].offloader
    assert offloader
    return offloader.tier.blocks.free_bytes


def _with_tier(case: Case, size_bytes: int) -> Case:
    """Its link is so slow that steps run while a copy is under way."""
    tier = TierConfig(size_bytes=size_bytes, block_size=_PAGES_PER_BLOCK * case.block_size, prompt_only=False)
    rate = case.pool_bytes / _STEPS_TO_COPY_POOL
    return replace(case, offloading=Offloading(tier=tier, load_bytes_per_s=rate, store_bytes_per_s=rate))
