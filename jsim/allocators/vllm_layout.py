"""How vLLM 0.35.0's hybrid manager sizes each layer's page, and deals the layers into groups.

Most models have all their pages brought to one size, and groups of equally many layers. Those with compressed
entries or keys are *packed*: pages keep their sizes, and a group has as many as fit the pool's block.
"""

import math
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from jsim.allocators.base import PageGroup, Setup
from jsim.allocators.layouts import ruled_policies
from jsim.models.blocks import Buffer, Compressor, LatentAttention, SharedKvAttention
from jsim.models.model import Kind, LayerGroup
from jsim.units import ceil_div, round_up

_LATENT_KERNEL_BLOCK = 128
_SPARSE_KERNEL_BLOCK = 64
"""FlashMLA's sparse kernels take so many entries a block."""
_PACKED_ALIGNMENT_BYTES = 576
"""Of the pages of a model with compressed attention."""
_MOST_PADDING = 1.5

_Layers = dict[int, LayerGroup]
"""By their index among the setup's."""


class _Type(NamedTuple):
    """Layers that can share a table."""

    kind: Kind
    each_layer: list[int]
    """The index of its layer group."""


def hybrid_layout(setup: Setup) -> tuple[list[PageGroup], int]:
    """The groups, and the common multiple of their block sizes."""
    layers = {index: group for index, group in enumerate(setup.groups) if group.kind is not Kind.EMBEDDING}
    block_size, state_page = _align_states(layers, _kernel_block(layers, setup.block_size))
    # One layer's block size, and its page in each of its tensors.
    sizes = {index: _own_block(group, layers) or block_size for index, group in layers.items()}
    is_compressed = any(isinstance(group.mixer, SharedKvAttention) for group in layers.values())
    multiple = _PACKED_ALIGNMENT_BYTES if is_compressed else 1
    tensors = {
        index: [state_page] if group.kind is Kind.STATE else _tensor_pages(group, sizes[index], multiple)
        for index, group in layers.items()
    }
    pages, types = {index: sum(each) for index, each in tensors.items()}, _types(layers, sizes)
    if is_packed(setup):
        counts = _packed_groups(types, tensors)
    else:
        if len(types) > 1:
            sizes, pages = _unified(layers, sizes, pages)
            types = _types(layers, sizes)
        counts = _groups_of_equal_width(types)

    alignment = math.lcm(*sizes.values())
    policies = ruled_policies(setup, alignment, alignment, block_size)
    layout = []
    for (_, each_layer), num_groups in zip(types, counts, strict=True):
        policy, size = policies[each_layer[0]], sizes[each_layer[0]]
        for number in range(num_groups):
            dealt = each_layer[number::num_groups]
            present = tuple(dict.fromkeys(dealt))
            used = sum(layers[index].page_bytes(size) // layers[index].layers for index in dealt)
            page_bytes = max(used, sum(pages[index] for index in dealt))
            shares = tuple(map(dealt.count, present))
            layout.append(PageGroup(present, policy, size, page_bytes, page_bytes - used, shares))
    return layout, alignment


def is_packed(setup: Setup) -> bool:
    return any(isinstance(each.mixer, SharedKvAttention) or each.compress_ratio > 1 for each in setup.groups)


def _kernel_block(layers: _Layers, block_size: int) -> int:
    """The least multiple of the block size that every kernel takes, and that fills whole entries."""
    groups = layers.values()
    sizes = [group.block_size(block_size) for group in groups]
    sizes += [group.indexer.block_size for group in groups if group.indexer]
    ratios = [
        group.tensors[0].tokens
        for group in groups
        if group.topk and isinstance(group.mixer, LatentAttention | Compressor)
    ]
    return math.lcm(*sizes, _SPARSE_KERNEL_BLOCK * min(ratios) if ratios else 1)


def _own_block(group: LayerGroup, layers: _Layers) -> int | None:
    """The block size that vLLM's code for the layer fixes, whatever the server's."""
    match group.mixer:
        case Buffer():
            return 4 if (group.window or 0) <= 8 else 8
        case SharedKvAttention():  # DeepSeek-V4, whose compressors have buffers; or else V4.1
            return 64 if any(isinstance(each.mixer, Buffer) for each in layers.values()) else 32
    return None


def _align_states(layers: _Layers, block_size: int) -> tuple[int, int]:
    """The attention block grows until its page holds one state. Returns that, and the state's padded page."""
    state_bytes = max(group.state_bytes for group in layers.values())
    attention = next((group for group in layers.values() if group.kind is not Kind.STATE), None)
    if not (state_bytes and attention):
        return block_size, state_bytes
    if isinstance(attention.mixer, LatentAttention):
        block_size = max(block_size, _LATENT_KERNEL_BLOCK)
    token_bytes = attention.tensors[0].size_bytes
    block_size = round_up(ceil_div(state_bytes, token_bytes), block_size)
    return block_size, block_size * token_bytes


def _tensor_pages(group: LayerGroup, block_size: int, multiple: int) -> list[int]:
    return [round_up(block_size // tokens * size_bytes, multiple) for size_bytes, tokens in group.tensors]


def _unified(
    layers: _Layers, sizes: dict[int, int], pages: dict[int, int]
) -> tuple[dict[int, int], dict[int, int]]:
    """The block sizes, and pages of the largest size: a page that divides it gets more tokens."""
    largest = max(pages.values())
    grown = {
        index: sizes[index] * largest // pages[index]
        for index, group in layers.items()
        if largest % pages[index] == 0 and group.kind is not Kind.STATE
    }
    return sizes | grown, dict.fromkeys(layers, largest)


def _groups_of_equal_width(types: list[_Type]) -> list[int]:
    """How many each type becomes."""
    counts = [len(each.each_layer) for each in types]
    width = max(counts) if max(counts) < _MOST_PADDING * min(counts) else min(counts)
    return [ceil_div(count, width) for count in counts]


def _packed_groups(types: list[_Type], tensors: dict[int, list[int]]) -> list[int]:
    """How many each type becomes.

    A type is *balanced* if it has equally many pages of each size, and one of each size is a *repeat*.
    Balanced types are cut to a common number of repeats, if one has several sizes. States, and windows if
    there is no such number, are then cut until they fit the block that the others need.
    """
    pages = [Counter(page for index in each.each_layer for page in tensors[index]) for each in types]
    repeats = [max(each.values()) if len(set(each.values())) == 1 else 0 for each in pages]
    least = max((count for count, each in zip(repeats, pages, strict=True) if len(each) > 1), default=0)
    widths = range(max(repeats), least - 1, -1) if least else ()
    width = min(widths, key=lambda width: sum(-count % width for count in repeats), default=None)
    counts = [
        min(ceil_div(count, width), len(each.each_layer)) if count and width else 1
        for count, each in zip(repeats, types, strict=True)
    ]

    def widest_bytes(number: int, groups: int) -> int:
        return sum(page * ceil_div(count, groups) for page, count in pages[number].items())

    must_fit = [each.kind is Kind.STATE or (each.kind is Kind.SLIDING and not width) for each in types]
    most = [
        len(each.each_layer) if fit else count
        for each, fit, count in zip(types, must_fit, counts, strict=True)
    ]
    block_bytes = max(widest_bytes(number, groups) for number, groups in enumerate(most))
    return [
        next(
            groups for groups in range(count, most[number] + 1) if widest_bytes(number, groups) <= block_bytes
        )
        for number, count in enumerate(counts)
    ]


def _types(layers: _Layers, sizes: dict[int, int]) -> list[_Type]:
    """In the order of their first layer."""
    types: dict[Hashable, _Type] = {}
    for index, group in layers.items():
        alike = (group.kind, group.window, group.budget, group.inner_checkpoint, sizes[index])
        types.setdefault(alike, _Type(group.kind, [])).each_layer.extend([index] * group.layers)
    return list(types.values())
