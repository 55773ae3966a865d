"""One allocator under several models."""

from dataclasses import replace

import pytest

from jsim.allocators.base import Setup, Usage
from jsim.allocators.layouts import one_table, page_groups
from jsim.allocators.model_share import shares_of
from jsim.allocators.registry import ALLOCATORS, AllocatorSpec
from jsim.allocators.several_models import FOR_SEVERAL_MODELS
from jsim.allocators.uniform import UniformPages
from jsim.errors import InputError
from jsim.models.model import Kind, LayerGroup
from jsim.policies.eviction import Lru
from jsim.policies.pages import NO_PAGES
from jsim.request import Request

POOL = 1 << 28
WINDOWS = Setup(
    groups=(LayerGroup(Kind.FULL, 2, 1024), LayerGroup(Kind.SLIDING, 6, 1024, window=64)), pool_bytes=POOL
)
STATES = Setup(
    groups=(LayerGroup(Kind.FULL, 3, 512), LayerGroup(Kind.STATE, 4, state_bytes=1 << 16)), pool_bytes=POOL
)
BOTH = Setup.of_models([WINDOWS, STATES])
NOTHING = [NO_PAGES] * 2


def build(alloc, setup=BOTH):
    return AllocatorSpec.parse(alloc).build(setup)


def partitions(alloc, setup=BOTH):
    allocator = build(alloc, setup)
    return [len(allocator.region(group)) for group in range(len(allocator.layout))]


def request_for(model, tokens=1):
    request = Request(model, tokens)
    request.model = model
    return request


@pytest.mark.parametrize("alloc", ALLOCATORS.built_in)
def test_an_allocator_serves_several_models_or_says_why_not(alloc):
    if alloc in FOR_SEVERAL_MODELS:
        assert [len(share.layout) for share in shares_of(build(alloc))] == [2, 2]
    else:
        with pytest.raises(InputError, match=f"{alloc} cannot serve several models, as .* --alloc static"):
            build(alloc)


@pytest.mark.parametrize("rule", ["evict=marconi", "evict=belady", "backdate=9", "allocate_first=true"])
def test_a_policy_that_knows_one_model_is_refused(rule):
    with pytest.raises(InputError, match=f"cannot serve several models.*{rule.partition('=')[0]}|{rule}"):
        build(f"jenga:{rule}")


@pytest.mark.parametrize(
    ("lay_out", "fault"), [(one_table, "layers of two"), (lambda setup: page_groups(setup)[::-1], "in turn")]
)
def test_a_plugin_must_keep_the_models_apart(lay_out, fault):
    class Mine(UniformPages):
        def __init__(self, setup):
            super().__init__(setup, lay_out(setup))

    with pytest.raises(InputError, match=fault):
        AllocatorSpec("mine", Mine, {}, Lru, {}).build(BOTH)


def test_an_eviction_order_is_not_told_one_models_costs_for_all():
    class Costly(Lru):
        def __init__(self, num_pages, setup):
            setup.prefill_flops(100)

    with pytest.raises(InputError, match="differ between the served models"):
        replace(AllocatorSpec.parse("gcd"), evict=Costly).build(BOTH)


@pytest.mark.parametrize("split", ["paper", "sglang"])
def test_static_splits_each_share_as_a_server_of_its_own_would(split):
    def alone(setup, size):
        return partitions(f"static:split={split}", replace(setup, pool_bytes=size))

    assert partitions(f"static:split={split}") == alone(WINDOWS, POOL // 2) + alone(STATES, POOL // 2)
    uneven = partitions(f"static:split={split},models=3:1")
    assert uneven == alone(WINDOWS, POOL * 3 // 4) + alone(STATES, POOL // 4)


def test_static_takes_a_share_for_every_group():
    shares = [size / POOL for size in partitions("static:split=4:2:1:1")]
    assert shares == pytest.approx([0.5, 0.25, 0.125, 0.125], rel=0.01)
    for settings, message in (("models=1:1:1", "needs 2 shares"), ("split=1:1:1:1,models=1:2", "Take out")):
        with pytest.raises(InputError, match=message):
            build(f"static:{settings}")


def test_a_full_model_strands_the_others_room_and_does_not_block_it():
    allocator = build("static:split=1:1:1:1")
    first, second = shares_of(allocator)
    counts = [len(allocator.region(n)) // group.page_bytes for n, group in enumerate(first.layout)]
    assert first.take(request_for(0), counts)
    usage = Usage(*allocator.usage()[:6])
    assert (usage.free, usage.stranded) == (0, pytest.approx(POOL / 2, rel=0.01))
    assert not first.fits(request_for(0), [1, 1], NOTHING, 0)
    assert second.fits(request_for(1), [1, 1], NOTHING, 0.1)


def test_state_slots_cap_only_their_own_models_requests():
    first, second = shares_of(build("static:split=sglang,max_mamba_cache_size=3,mamba_slots_per_request=3"))
    first.begin(request_for(0), NOTHING)
    assert second.fits(request_for(1), [1, 1], NOTHING, 0)
    second.begin(request_for(1), NOTHING)
    assert not second.fits(request_for(1), [1, 1], NOTHING, 0)
    assert first.fits(request_for(0), [1, 1], NOTHING, 0)


def test_vattention_maps_ahead_only_in_the_buffers_of_a_model_in_use():
    allocator = build("vattention:eager=1,page=64KB")
    allocator.begin(request_for(1), [NO_PAGES] * 4)
    allocator.drain()
    assert [list(map(len, rows)) for rows in allocator.spare_rows()] == [[0, 0, 0, 0], [0, 0, 1, 1]]
    allocator.begin(other := request_for(0), [NO_PAGES] * 4)
    assert allocator.slot_of(other) == 2


def test_slab_lays_out_a_model_that_is_served_twice_as_it_does_once():
    def pages(setup):
        return [(group.block_size, group.page_bytes, group.packing) for group in build("slab", setup).layout]

    assert pages(Setup.of_models([STATES, STATES])) == 2 * pages(STATES)


def test_each_model_keeps_its_own_prefix_caching():
    setup = Setup.of_models([replace(STATES, prefix_caching=False), WINDOWS])
    assert [share.setup.prefix_caching for share in shares_of(build("jenga", setup))] == [False, True]
