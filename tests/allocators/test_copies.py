"""How many contiguous copies each allocator needs to reach an offload tier."""

import numpy as np
import pytest

from jsim.allocators.base import Setup
from jsim.allocators.registry import AllocatorSpec
from jsim.config.releases import release_of
from jsim.models.model import Kind, LayerGroup
from jsim.policies.pages import NO_PAGES
from jsim.request import Request

FULL = LayerGroup(Kind.FULL, 2, 1024)
WINDOW = LayerGroup(Kind.SLIDING, 8, 1024, window=64)


def build(alloc, *groups, **more):
    return AllocatorSpec.parse(alloc).build(Setup(groups=groups, pool_bytes=1 << 28, **more))


def first_pages(allocator, group, count):
    request, nothing = Request(0, 1), [NO_PAGES] * len(allocator.layout)
    allocator.begin(request, nothing)
    return allocator.take(request, [count * (n == group) for n in range(len(nothing))])[group]


@pytest.mark.parametrize("alloc", ["paged", "vllm", "max", "static", "jenga", "gcd", "slab", "marconi"])
def test_a_page_of_a_uniform_model_is_one_copy(alloc):
    allocator = build(alloc, FULL)
    assert allocator.num_copies(0, first_pages(allocator, 0, 6), np.arange(6)) == 6


@pytest.mark.parametrize(
    ("alloc", "group", "each"),
    [("vllm", 1, 2), ("max", 0, 2), ("max", 1, 8), ("static", 1, 8), ("gcd", 1, 4), ("jenga", 1, 1)],
)
def test_a_page_of_a_hybrid_model_is_a_copy_for_each_piece(alloc, group, each):
    allocator = build(alloc, FULL, WINDOW)
    assert allocator.num_copies(group, first_pages(allocator, group, 6), np.arange(6) // 3) == 6 * each


def test_slab_copies_each_slab_and_places_none_to_count_them():
    allocator = build("slab", FULL, WINDOW)
    slabs = allocator.layout[1].block_tables
    assert allocator.num_copies(1, first_pages(allocator, 1, 6), np.arange(6)) == 6 * slabs > 6
    assert not allocator._placed


@pytest.mark.parametrize("pages_per_block", [1, 2, 3, 4, 16])
def test_jenga_merges_the_neighbours_that_their_addresses_show(pages_per_block):
    allocator = build("jenga", FULL, WINDOW)
    pages, blocks = first_pages(allocator, 0, 14), np.arange(14) // pages_per_block
    size, large = allocator.layout[0].page_bytes, allocator.large_pages.size_bytes
    starts = [allocator.address(0, page) for page in pages.tolist()]
    breaks = [
        starts[n] != starts[n - 1] + size or starts[n] % large == 0 or blocks[n] != blocks[n - 1]
        for n in range(1, 14)
    ]
    assert allocator.num_copies(0, pages, blocks) == 1 + sum(breaks)
    assert allocator.num_copies(0, pages[::-1], blocks) == 14


@pytest.mark.parametrize(("alloc", "buffers"), [("vattention", 4), ("vattention:sliced=true", 2)])
def test_vattention_copies_each_buffer_of_each_host_block(alloc, buffers):
    allocator = build(alloc, FULL)
    assert allocator.num_copies(0, first_pages(allocator, 0, 6), np.arange(6) // 3) == 2 * buffers


def test_ideal_makes_one_copy():
    allocator = build("ideal", FULL)
    assert allocator.num_copies(0, first_pages(allocator, 0, 600), np.arange(600)) == 1


def test_a_request_that_has_begun_has_its_state_slots():
    state = LayerGroup(Kind.STATE, 2, state_bytes=4096)
    allocator = build("static:split=sglang,max_mamba_cache_size=3,mamba_slots_per_request=3", FULL, state)
    loaded, nothing = Request(0, 1), [NO_PAGES] * 2
    allocator.begin(loaded, nothing)
    assert allocator.fits(loaded, [1, 1], nothing, 0)
    assert not allocator.fits(Request(1, 1), [1, 1], nothing, 0)


@pytest.mark.parametrize(("version", "each"), [("0.11", 4), ("0.12", 1), ("0.30", 1), ("0.35", 2)])
def test_vllms_blocks_lie_as_in_its_release(version, each):
    allocator = build("vllm", FULL, release=release_of(f"vllm:{version}"))
    assert allocator.num_copies(0, first_pages(allocator, 0, 6), np.arange(6)) == 6 * each
