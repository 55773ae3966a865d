"""How vLLM 0.35.0's hybrid manager brings layers to one page size, and deals them into groups."""

import math
from collections.abc import Hashable

from jsim.allocators.base import PageGroup, Setup
from jsim.allocators.layouts import ruled_policies
from jsim.models.blocks import LatentAttention
from jsim.models.model import Kind, LayerGroup
from jsim.units import ceil_div, round_up

_LATENT_KERNEL_BLOCK = 128
_MOST_PADDING = 1.5


def hybrid_layout(setup: Setup) -> tuple[list[PageGroup], int]:
    """The groups, and the common multiple of their block sizes."""
    layers = {index: group for index, group in enumerate(setup.groups) if group.kind is not Kind.EMBEDDING}
    block_size, state_page = _align_states(list(layers.values()), setup.block_size)
    # One layer's block size and page.
    sizes = dict.fromkeys(layers, block_size)
    pages = {index: block_size * group.bytes_per_token or state_page for index, group in layers.items()}
    if len(types := _types(layers, sizes)) > 1:
        largest = max(pages.values())
        for index, group in layers.items():
            if largest % pages[index] == 0 and group.kind is not Kind.STATE:
                sizes[index] *= largest // pages[index]
        pages, types = dict.fromkeys(layers, largest), _types(layers, sizes)

    alignment = math.lcm(*sizes.values())
    policies = ruled_policies(setup, alignment, alignment, block_size)
    counts = [sum(layers[index].layers for index in members) for members in types]
    width = max(counts) if max(counts) < _MOST_PADDING * min(counts) else min(counts)
    layout = []
    for members, count in zip(types, counts, strict=True):
        each_layer = [index for index in members for _ in range(layers[index].layers)]
        policy, num_groups = policies[members[0]], ceil_div(count, width)
        size = sizes[members[0]]
        for number in range(num_groups):
            dealt = each_layer[number::num_groups]
            present = tuple(dict.fromkeys(dealt))
            page_bytes = sum(pages[index] for index in dealt)
            used = sum(layers[index].page_bytes(size) // layers[index].layers for index in dealt)
            shares = tuple(map(dealt.count, present))
            layout.append(PageGroup(present, policy, size, page_bytes, page_bytes - used, shares))
    return layout, alignment


def _align_states(groups: list[LayerGroup], block_size: int) -> tuple[int, int]:
    """The attention block grows until its page holds one state. Returns that, and the state's padded page."""
    state_bytes = max(group.state_bytes for group in groups)
    attention = next((group for group in groups if group.kind is not Kind.STATE), None)
    if not (state_bytes and attention):
        return block_size, state_bytes
    if isinstance(attention.mixer, LatentAttention):
        block_size = max(block_size, _LATENT_KERNEL_BLOCK)
    block_size = round_up(ceil_div(state_bytes, attention.bytes_per_token), block_size)
    return block_size, block_size * attention.bytes_per_token


def _types(layers: dict[int, LayerGroup], sizes: dict[int, int]) -> list[list[int]]:
    """Layer groups that can share a table, in the order of their first layer."""
    types: dict[Hashable, list[int]] = {}
    for index, group in layers.items():
        alike = (group.kind, group.window, group.budget, group.inner_checkpoint, sizes[index])
        types.setdefault(alike, []).append(index)
    return list(types.values())
