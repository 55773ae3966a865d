"""The size of a slab, and how each layer group's page is packed into slabs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from jsim.allocators.base import Packing, PageGroup, Setup, Spot
from jsim.allocators.layouts import joined, padded, page_groups
from jsim.errors import InputError
from jsim.models.model import Kind, LayerGroup
from jsim.units import ceil_div, round_up

_LENGTHS = (256, 1024, 4096, 16_384, 65_536)
"""A layout is chosen at start-up, so it is judged on requests from short to long."""
_NEAR_TIE = 0.001
"""The share of a request's bytes that it is worth to have fewer block tables."""
_ALIGNMENT_BYTES = 16
"""Of a kernel's widest load."""
_MOST_TRIALS = 10**8
"""Of a layer in a slab. The presets, with a draft, need under a hundredth of it."""


class _Page(NamedTuple):
    """One way to make a layer group's page."""

    loss: float
    slabs: int
    block_size: int
    spots: list[tuple[Spot, ...]]


def slab_layout(setup: Setup) -> tuple[list[PageGroup], int]:
    """A page group for each layer group, and the bytes of a slab. Several models count the same."""
    groups = [group for group in setup.groups if group.kind is not Kind.EMBEDDING]
    tensors = [size for group in groups for size in _tensors(group, setup.block_size)]
    alignment = max(math.gcd(size, _ALIGNMENT_BYTES) for size in tensors)
    embeddings = [group.entry_bytes for group in setup.groups if group.kind is Kind.EMBEDDING]
    sizes = _slab_sizes(groups, setup.block_size, alignment, round_up(max(tensors + embeddings), alignment))

    planners = [_Planner(own, alignment) for _, own in setup.of_each_model()]
    plans = {size: [planner.plan(size) for planner in planners] for size in sizes}
    losses = {  # those of the pages, and the share of the pool that is left over at its end
        size: sum(map(_Planner.loss, planners, plans[size])) / len(planners)
        + setup.pool_bytes % size / max(1, setup.pool_bytes)
        for size in sizes
    }
    tolerated = min(losses.values()) + _NEAR_TIE
    slab_bytes = min(
        (size for size, loss in losses.items() if loss <= tolerated),
        key=lambda size: (sum(page.slabs for plan in plans[size] for page in plan.values()), losses[size]),
    )
    return joined(setup, [planner.layout(slab_bytes) for planner in planners]), slab_bytes


def _slab_sizes(groups: Sequence[LayerGroup], block_size: int, alignment: int, least_bytes: int) -> list[int]:
    """Those that an even share of a group's layers fills, and the next that some group's tokens fill."""
    shares, blocks = {least_bytes}, {1}
    for group in groups:
        tensors = [round_up(size, alignment) for size in _tensors(group, block_size)]
        own = {count * size for count in _shares(group) for size in (tensors[0], sum(tensors))}
        shares |= own
        if group.kind is not Kind.STATE:
            blocks |= own
    spots = sum(len(_shares(group)) * group.layers for group in groups)
    if len(shares) * len(blocks) * spots > _MOST_TRIALS:
        raise InputError(
            "slab has too many layouts to try for a model of so many layers, or of so many sizes of "
            "layer. Choose another --alloc."
        )
    sizes = {round_up(share, block) for share, block in product(shares, blocks)}
    return sorted(size for size in sizes if size >= least_bytes)


class _Planner:
    """Of one model."""

    def __init__(self, setup: Setup, alignment: int) -> None:
        self._setup, self._alignment = setup, alignment
        self._groups = [group for group in setup.groups if group.kind is not Kind.EMBEDDING]
        self._needed = {length: setup.prefix_bytes(length) for length in _LENGTHS}
        self._missed_token_bytes = setup.prefix_caching * (setup.prefix_bytes(1) - setup.prefix_bytes(0))

    def _aligned(self, size: int) -> int:
        return round_up(size, self._alignment)

    def plan(self, slab_bytes: int) -> dict[LayerGroup, _Page]:
        """Each group's best page."""
        return {group: min(self._pages(group, slab_bytes)) for group in self._groups}

    def loss(self, plan: dict[LayerGroup, _Page]) -> float:
        return sum(plan[group].loss for group in self._groups)

    def layout(self, slab_bytes: int) -> list[PageGroup]:
        pages = self.plan(slab_bytes)

        def block_size(group: LayerGroup) -> int:
            is_embedding = group.kind is Kind.EMBEDDING
            return slab_bytes // group.entry_bytes if is_embedding else pages[group].block_size

        def packed(group: PageGroup) -> PageGroup:
            layers = self._setup.groups[group.layer_groups[0]]
            if layers.kind is Kind.EMBEDDING:
                return padded(group, slab_bytes)
            page = pages[layers]
            return replace(padded(group, page.slabs * slab_bytes), packing=Packing(slab_bytes, page.spots))

        return list(map(packed, page_groups(self._setup, block_size)))

    def _pages(self, group: LayerGroup, slab_bytes: int) -> Iterator[_Page]:
        """More blocks a page can fill slabs better. A state's tensors lie side by side, or kind by kind."""
        least = group.block_size(self._setup.block_size)
        if group.kind is Kind.STATE:
            ways = [(least, False), (least, True)]
        else:
            layer_bytes = self._aligned(least * group.bytes_per_token)
            multiples = {slab_bytes // (count * layer_bytes) for count in _shares(group)}
            ways = [(multiple * least, False) for multiple in multiples if multiple]
        for block_size, apart in ways:
            sizes = [self._aligned(size) for size in _tensors(group, block_size)]
            spots = _pack(sizes, group.layers, slab_bytes, apart=apart)
            slabs = spots[-1][-1].slab + 1
            yield _Page(self._loss(group, block_size, slabs * slab_bytes), slabs, block_size, spots)

    def _loss(self, group: LayerGroup, block_size: int, page_bytes: int) -> float:
        """What the group's pages take beyond their content, as a share of all that a request needs."""

        def lost_bytes(length: int) -> float:
            if group.kind is Kind.STATE:
                return page_bytes - group.entry_bytes
            kept = min(length, group.window or group.budget or length)
            ends = 1 + (kept < length)  # half a page goes unused at each
            taken = (kept + ends * (block_size - 1) / 2) / block_size * page_bytes
            # A hit stops half a page short of what is shared, and every layer stores those tokens again.
            return taken - kept * group.entry_bytes + (block_size - 1) / 2 * self._missed_token_bytes

        shares = [lost_bytes(length) / needed for length, needed in self._needed.items()]
        return math.fsum(shares) / len(shares)


def _tensors(group: LayerGroup, block_size: int) -> list[int]:
    """The bytes of what a kernel must find in one piece in a layer's page."""
    if group.kind is Kind.STATE:
        return [size for size in (group.state_bytes - group.conv_bytes, group.conv_bytes) if size]
    return [group.block_size(block_size) * group.bytes_per_token]


def _shares(group: LayerGroup) -> set[int]:
    """The layers in a slab, for each number of slabs that they could be dealt into."""
    return {ceil_div(group.layers, slabs) for slabs in range(1, group.layers + 1)}


def _pack(sizes: Sequence[int], layers: int, slab_bytes: int, *, apart: bool) -> list[tuple[Spot, ...]]:
    """Fill one slab after another, layer by layer or else `apart`: tensor by tensor."""
    if apart:
        order = [(layer, size) for size in sizes for layer in range(layers)]
    else:
        order = [(layer, size) for layer in range(layers) for size in sizes]
    spots: list[list[Spot]] = [[] for _ in range(layers)]
    slab = offset = 0
    for layer, size in order:
        if offset + size > slab_bytes:
            slab, offset = slab + 1, 0
        spots[layer].append(Spot(slab, offset))
        offset += size
    return list(map(tuple, spots))
