"""Jenga's rules one at a time, and the small examples of its paper (arXiv 2503.18292v1, sections 4 and 5).

The paper's W counts earlier tokens only, so its W = 2 is a window of 3.
"""

from dataclasses import replace

import numpy as np
import pytest

from jsim.allocators.base import USAGE, Setup
from jsim.allocators.jenga import Jenga
from jsim.policies.full import FullAttention
from jsim.policies.pages import NO_PAGES, make_key, make_keys
from jsim.policies.sliding import SlidingWindow
from jsim.request import Request
from jsim.sim.admission import Refusal
from jsim.sim.invariants.case import Case, Row, full, sliding
from jsim.sim.invariants.stepper import Stepper
from jsim.timing.predictors import FixedTime

A, B, C = (Request(n, 1) for n in range(3))


def toy(num_large, **options):
    """The paper's toy model: three small pages of group 0, or two of group 1, to a large page."""
    return Jenga(
        Setup(groups=(full(128, 2), full(128, 3)), pool_bytes=num_large * 768, block_size=1), **options
    )


def take(jenga, request, *counts):
    return [pages.copy() for pages in jenga.take(request, counts)]


def large_pages(jenga, group, pages):
    return [jenga.address(group, page) // 768 for page in pages]


def cache(jenga, group, pages):
    """Give pages back with keys on them."""
    jenga.keys[pages] = make_keys(make_key(group, 1, False), 1, len(pages))
    jenga.give_back(A, [pages[::-1] if n == group else NO_PAGES for n in range(2)])


def usage(jenga):
    return dict(zip(USAGE, jenga.usage(), strict=False))


def steps(jenga):
    return list(jenga.report([1] * 7)["allocation_steps"].values())


def test_paper_page_sizes():
    report = toy(3).report([1] * 7)
    assert (report["small_page_bytes"], report["large_page_bytes"]) == ([256, 384], 768)


def test_paper_placement_of_four_image_and_two_text_tokens():
    jenga = toy(3)
    images, text = take(jenga, A, 3, 2)
    last, _ = take(jenga, A, 1, 0)
    assert large_pages(jenga, 0, [*images, *last]) == [0, 0, 0, 2]
    assert large_pages(jenga, 1, text) == [1, 1]


def test_paper_eviction_is_balanced_and_aligned():
    """ABCD gives EF; then ABCDG gives H."""
    rows = [Row(0, 4, 2, "ABCD"), Row(10, 5, 1, "ABCDG")]
    stepper = Stepper(Case(rows, (full(), sliding(3)), pool_bytes=12, alloc="jenga:lag=0"))
    names = {}

    def name_pages(step):
        for request, group, end, page in stepper.held():
            names[page] = ("full ", "window ")[group] + ("ABCDE", "ABCDG")[request.id][end - 1]

    stepper.inspect = name_pages
    assert stepper.run().cached_tokens == [0, 4]
    victims = [names[take(stepper.allocator, A, 1, 0)[0][0]] for _ in range(12)]
    assert victims == [
        *("window B", "window A"),  # left the window after step 1
        *("full E", "window E"),  # last read in step 2; F has no KV
        *("full G", "window G", "full D", "window D", "full C", "window C", "full B", "full A"),
    ]


PAPER_CACHED = {"full": "ABCDEFGHI", "window": "CDHIJ"}


def test_paper_valid_prefixes_of_each_layer():
    def valid(policy, cached):
        present = np.array([token in cached for token in "ABCDEFGHIJ"])
        return [n for n in range(1, 11) if policy.longest_hit(present[:n], 1) == n]

    assert valid(FullAttention(), PAPER_CACHED["full"]) == list(range(1, 10))
    assert valid(SlidingWindow(3), PAPER_CACHED["window"]) == [4, 9, 10]


@pytest.mark.parametrize(("in_full", "hit"), [(PAPER_CACHED["full"], 9), ("ABCDEFGH", 4), ("ABC", 0)])
def test_paper_hit_is_the_longest_that_every_layer_accepts(in_full, hit):
    stepper = Stepper(Case([Row(0, 10, 1, "ABCDEFGHIJ")], (full(), sliding(3)), 20, alloc="jenga"))
    slots = []
    stepper.inspect = lambda step: slots.extend(stepper.held())
    stepper.run()
    for _, group, end, page in slots:
        if "ABCDEFGHIJ"[end - 1] not in (in_full, PAPER_CACHED["window"])[group]:
            stepper.allocator.keys[page] = 0
    assert stepper.cache.lookup(Request(1, 11, [(0, 10)])).tokens == hit


def test_requests_that_take_turns_keep_to_their_own_large_pages():
    jenga = toy(4)
    pages = [take(jenga, request, 1, 0)[0][0] for request in (A, B, A, B, A, B)]
    assert large_pages(jenga, 0, pages) == [0, 1, 0, 1, 0, 1]
    assert steps(jenga) == [4, 2, 0, 0, 0]


def test_a_large_page_returns_when_its_last_small_page_does():
    jenga = toy(1)
    pages, _ = take(jenga, A, 3, 0)
    jenga.give_back(A, [pages[:2], NO_PAGES])
    assert jenga.take(B, [0, 1]) is None
    assert usage(jenga)["stranded"] == 512
    jenga.give_back(A, [pages[2:], NO_PAGES])
    assert len(take(jenga, B, 0, 2)[1]) == 2


def test_another_kinds_large_page_is_evicted_before_a_strangers_hole_is_used():
    jenga = toy(2)
    _, old = take(jenga, A, 0, 2)
    cache(jenga, 1, old)
    take(jenga, B, 1, 0)
    pages, _ = take(jenga, C, 1, 0)
    assert large_pages(jenga, 0, pages) == [0]
    assert not jenga.keys.any()
    assert steps(jenga) == [1, 2, 1, 0, 0]


def test_a_strangers_hole_is_used_before_a_small_page_is_evicted():
    jenga = toy(1)
    pages, _ = take(jenga, A, 2, 0)
    cache(jenga, 0, pages[:1])
    take(jenga, B, 1, 0)
    assert (steps(jenga)[3:], usage(jenga)["cached"]) == ([1, 0], 256)
    assert take(jenga, B, 1, 0)[0] == pages[:1]
    assert (steps(jenga)[3:], usage(jenga)["cached"]) == ([1, 1], 0)


def test_a_large_page_is_as_old_as_its_newest_small_page():
    jenga = toy(2)
    (_, first), (_, second) = take(jenga, A, 0, 2), take(jenga, B, 0, 2)
    for pages in (first[:1], second, first[1:]):
        cache(jenga, 1, pages)
    assert large_pages(jenga, 0, take(jenga, C, 1, 0)[0]) == [1]


def test_one_group_does_not_take_the_large_page_that_another_needs():
    jenga = toy(2)
    take(jenga, A, 1, 0)
    holes, fresh = take(jenga, B, 2, 1)
    assert (large_pages(jenga, 0, holes), large_pages(jenga, 1, fresh)) == ([0, 0], [1])


@pytest.mark.parametrize(("reclaim", "stranded"), [(False, 512), (True, 0)])
def test_a_page_that_mixes_empty_and_cached_is_reclaimed_only_on_request(reclaim, stranded):
    jenga = toy(1, reclaim=reclaim)
    cache(jenga, 0, take(jenga, A, 1, 0)[0])
    assert usage(jenga)["stranded"] == stranded
    assert (jenga.take(B, [0, 1]) is not None) == reclaim


def test_large_page_fill():
    case = Case([Row(0, 1, 1)], (full(128, 2), full(128, 3)), 4 * 768, alloc="jenga")
    engine, cache = case.build(FixedTime(1))
    report = cache.allocator.report(engine.run().accounts.mean_usage)
    assert report["large_page_fill"] == pytest.approx((256 + 384) / (2 * 768))


def test_lag_keeps_the_pages_that_the_next_question_needs():
    """A long answer pushes the document's end out of the window, where another request evicts it."""
    document = tuple(range(40))
    rows = [Row(0, 42, 12, (*document, "q", "1")), Row(50, 8, 1), Row(100, 42, 1, (*document, "q", "2"))]
    limits = {"max_num_batched_tokens": 2}
    case = Case(rows, (full(), sliding(4)), pool_bytes=75, trace_block_size=1, limits=limits)

    def hit(lag):
        return replace(case, alloc=f"jenga:lag={lag}").build(FixedTime(1))[0].run().cached_tokens[-1]

    assert (hit(0), hit(16)) == (0, 41)


def test_lagging_pages_are_dead():
    def dead(lag):
        case = Case([Row(0, 1, 100)], (sliding(4),), pool_bytes=200, alloc=f"jenga:lag={lag}")
        return case.build(FixedTime(1))[0].run().accounts.timeline["dead_bytes"][-1]

    assert (dead(0), dead(10)) == pytest.approx((0, 10))


def test_mixed_pages_do_not_hang_a_request_that_has_the_pool_to_itself():
    """Short requests leave group 0's large pages part cached, so by the paper's rule group 1 gets none."""
    rows = [*(Row(0, 1, 1) for _ in range(4)), Row(10, 6, 1)]
    case = Case(rows, (full(1), full(3)), pool_bytes=24, alloc="jenga")
    record = case.build(FixedTime(1))[0].run()
    assert Refusal.STUCK not in record.refusals.values()
    assert (record.e2e_s[-1], record.num_cache_resets) == (1, 1)
