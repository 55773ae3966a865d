"""What a router knows of its replicas' host tiers, and of several models."""

import pytest

import jsim
from jsim.cache.offload.tier import TierConfig
from jsim.errors import InputError
from jsim.sim.invariants.case import full
from jsim.sim.offloading import Offloading
from jsim.sim.routers.round_robin import RoundRobin
from tests.sim.test_routers import BLOCK, TINY, cluster, follows, row, seen


def tier(blocks=20, store_s=0.001):
    """`store_s` is for one block."""
    config = TierConfig(size_bytes=blocks * BLOCK, alignment_bytes=1)
    return Offloading(tier=config, load_bytes_per_s=BLOCK, store_bytes_per_s=BLOCK / store_s)


def blocks_seen(index, rows, **more):
    found = seen(lambda view: index(view).hits, rows, replicas=1, **more)
    return [each[0] / BLOCK for each in found]


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_the_precise_index_counts_a_share_of_what_only_the_host_has(weight):
    rows = [row(0, "abcd"), row(5, "abcdx"), row(10, "stuvwy"), row(20, "abcdz")]
    found = blocks_seen(
        lambda view: view.precise_index(cpu_weight=weight), rows, pool_blocks=9, offloading=tier()
    )
    assert found == [0, 4, 0, 2 + 2 * weight]


def test_a_block_counts_only_once_it_is_stored_and_until_the_host_evicts_it():
    probe = "abcd" + "z" * 20  # too long for the pool, so that it changes nothing
    rows = [row(0, "ab"), row(30, "abcd"), *(row(at, probe) for at in (40, 60))]
    rows += [row(70, "stuvwx"), row(200, probe)]
    uncached = {"pool_blocks": 8, "prefix_caching": False, "offloading": tier(6, store_s=10)}
    assert blocks_seen(lambda view: view.precise_index(cpu_weight=1), rows, **uncached) == [0, 2, 2, 4, 0, 0]


def test_the_approximate_index_has_a_second_list_as_long_as_the_tier():
    def index(view):
        return view.approximate_index(capacity_tokens=4 * BLOCK, cpu_weight=0.5)

    rows = [
        row(0, "abcd"),
        row(5, "abcd"),
        row(10, "stuv"),
        row(20, "abcd"),
        row(30, "klmnop"),
        row(40, "abcd"),
    ]
    assert blocks_seen(index, rows, offloading=tier(8)) == [0, 4, 0, 2, 0, 0]
    assert blocks_seen(index, rows) == [0, 4, 0, 0, 0, 0]


@pytest.mark.parametrize("router", ["prefix:index_tokens=1,", "prefix:index=precise,", "kv-aware:"])
def test_a_prefix_is_followed_to_a_host_unless_that_counts_for_nothing(router):
    rows, uncached = [row(0, "abc"), row(10, "abcd")], {"prefix_caching": False, "offloading": tier()}
    assert follows(router[:-1], rows, **uncached) == {True}
    assert follows(f"{router}cpu_weight=0", rows, **uncached) == {True, False}


def test_looking_changes_nothing():
    class Looks(RoundRobin):
        def start(self):
            self.index = self.replicas.precise_index(cpu_weight=1)

        def route(self, request):
            self.index.hits(request)
            return super().route(request)

    rows = [row(n, ("abc", "abde", "stu", "klmn", "stv")[n * n % 7 % 5]) for n in range(40)]
    records = (cluster(each, rows, pool_blocks=6, offloading=tier(9)).run() for each in (Looks, RoundRobin))
    looked, plain = ([(each.loaded_tokens, each.finish_ps) for each in record.requests] for record in records)
    assert looked == plain
    assert any(loaded for loaded, _ in plain)


def test_each_model_has_its_own_prefixes_and_its_share_of_the_tokens():
    def ask(view):
        indexes = view.precise_index(), view.approximate_index()
        return lambda request: [
            view.pool_tokens // BLOCK,
            *(each.hits(request)[0] // BLOCK for each in indexes),
        ]

    rows = [row(0, "abc"), row(10, "abcd", model=1), row(20, "abcd")]
    found = seen(ask, rows, replicas=1, alloc="jenga", other_models=[(full(),)])
    assert found == [[100, 0, 0], [100, 0, 0], [100, 3, 3]]


def test_a_weight_is_a_share_and_needs_a_tier():
    with pytest.raises(InputError, match="from 0 to 1"):
        blocks_seen(lambda view: view.precise_index(cpu_weight=2), [row(0, "a")])
    for size in (0, 1):
        warnings = jsim.run(**TINY, router="prefix:cpu_weight=0.4", kv_offloading_size=size).summary[
            "warnings"
        ]
        assert any("prefix:cpu_weight has no effect" in each for each in warnings) == (not size)
