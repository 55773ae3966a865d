"""`evict=belady`: by hand, against the best of all choices, and through the invariants."""

from functools import cache
from random import Random

import pytest

import jsim
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.sim.invariants.check import starts
from jsim.sim.invariants.content_audit import ContentAudit
from jsim.sim.invariants.random_cases import random_case
from jsim.sim.invariants.suite import nothing_lost, skipping_is_exact
from jsim.timing.predictors import FixedTime


def in_turn(*prompts):
    """Each letter is a token, and a private one follows."""
    return [Row(100 * n, len(prompt) + 1, 1, prompt) for n, prompt in enumerate(prompts)]


def hits(rows, pool_bytes, alloc="gcd:evict=belady", groups=None, **limits):
    return ContentAudit(Case(rows, groups or (full(),), pool_bytes, alloc, limits=limits)).run().cached_tokens


def test_a_cycle_that_defeats_lru_loses_only_the_end_of_what_is_needed_last():
    rows = in_turn("aaaa", "bbbb", "cccc", "aaaa", "bbbb", "cccc")
    assert hits(rows, 11, "gcd") == [0, 0, 0, 1, 1, 1]
    assert hits(rows, 11) == [0, 0, 0, 4, 2, 4]


@pytest.mark.parametrize("seed", range(5))
def test_no_choice_of_victims_has_more_hits_among_single_pages(seed):
    prompts, room = Random(seed).choices("abcde", k=14), 3

    @cache
    def best(position, cached):
        if position == len(prompts):
            return 0
        if (page := prompts[position]) in cached:
            return 1 + best(position + 1, cached)
        kept = [cached - {victim} for victim in cached] if len(cached) == room else [cached]
        return max(best(position + 1, each | {page}) for each in kept)

    assert sum(hits(in_turn(*prompts), room + 1)) == best(0, frozenset())


@pytest.mark.parametrize("name", ["gcd", "jenga"])
@pytest.mark.parametrize("group", [sliding(3), state(2)], ids=["window", "state"])
def test_only_the_window_or_state_that_a_request_resumes_from_is_kept(name, group):
    """There is room for both prefixes only without the windows and states along the way."""
    rows = in_turn("a" * 12, "b" * 12, "a" * 12, "b" * 12)
    alloc, limits = f"{name}:lag=0,checkpoint=2,evict=", {"max_num_batched_tokens": 2}
    assert hits(rows, 36, alloc + "belady", (full(), group), **limits) == [0, 0, 12, 12]
    assert sum(hits(rows, 36, alloc + "lru", (full(), group), **limits)) < 24


def test_pages_that_show_a_branch_point_are_kept_although_they_give_no_hit():
    rows = in_turn("ssssa", "xxxxx", "yyyyy", "ssssb", "ssssc")
    assert hits(rows, 18, "marconi:evict=belady", (full(), state(1)))[-1] == 4


def test_a_request_that_will_be_refused_claims_nothing():
    rows = in_turn("aaaa", "bbbb", "cccc", "a" * 40, "bbbb")
    assert hits(rows, 9)[-1] == 4


def test_the_turn_that_follows_sooner_keeps_its_history():
    later = [Row(900, 5, 1, "aaaa", parent=0), Row(300, 5, 1, "bbbb", parent=1)]
    assert hits([*in_turn("aaaa", "bbbb", "cccc"), *later], 9)[3:] == [0, 4]


@pytest.mark.parametrize("alloc", ["jenga:lag=2,checkpoint=4,", "slab:lag=3,"])
def test_invariants(alloc):
    for seed, family in enumerate(("windows", "states", "cross")):
        if starts(case := random_case(seed, f"{alloc}evict=belady", family)):
            for invariant in (nothing_lost, skipping_is_exact):
                invariant(case)


def test_it_foresees_an_endless_stream_and_is_named_an_oracle():
    options = {"workload": "sharegpt", "num_requests": 30, "max_concurrency": 3, "step_time": 0.01}
    options |= {"model": "llama-3.1-8b", "kv_cache_memory_bytes": "512MB", "max_model_len": 3000}
    lru, belady = (jsim.run(**options, alloc=f"paged:evict={each}").summary for each in ("lru", "belady"))
    assert belady["source"]["steady"]
    assert belady["prefix_hit_rate"] > lru["prefix_hit_rate"]
    assert belady["allocator"]["oracle"]
    assert "oracle" not in lru["allocator"]
    assert any("oracle" in warning for warning in belady["warnings"])


def test_several_replicas_are_refused():
    with pytest.raises(jsim.InputError, match="--replicas 1"):
        Case(in_turn("a"), (full(),), 9, "gcd:evict=belady", replicas=2).build(FixedTime(1))


@pytest.mark.parametrize(
    ("alloc", "groups", "hit", "cause"),
    [
        ("ideal", (full(), sliding(3)), 0, "lag=0"),
        ("ideal:lag=4", (full(), sliding(3)), 8, None),
        ("ideal:evict=belady", (full(), sliding(3)), 8, "lag=0"),
        ("ideal", (full(), state(1)), 0, "checkpoint=marconi"),
        ("ideal", (full(),), 8, None),
    ],
)
def test_ideal_names_the_policy_that_can_cost_it_hits(alloc, groups, hit, cause):
    rows = in_turn("a" * 8 + "xy", "bbb", "a" * 8 + "z")
    cluster, cache = Case(rows, groups, 22, alloc, limits={"max_num_batched_tokens": 1}).build(FixedTime(1))
    record = cluster.run()
    assert record.cached_tokens[-1] == hit
    assert [each.split()[-1] for each in cache.allocator.caveats(())] == [cause] * bool(cause)
