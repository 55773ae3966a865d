"""Marconi's checkpoints and eviction, by hand and against the records of its authors' simulator."""

import json

import numpy as np
import pytest

from jsim.policies.eviction import EvictionSetup
from jsim.policies.marconi import FlopAware
from jsim.policies.marconi_tuning import tuning_in_words
from jsim.policies.pages import make_key
from jsim.request import Request
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.sim.invariants.content_audit import ContentAudit
from jsim.timing.predictors import FixedTime
from tests.policies.marconi_driver import hits, sequences

HYBRID = (full(), state(8))
ALLOCS = ["marconi", "jenga:checkpoint=marconi,evict=marconi"]


def served(rows, groups=HYBRID, alloc="marconi", pool_bytes=4000, **settings):
    return ContentAudit(Case(rows, groups, pool_bytes, alloc, **settings)).run().cached_tokens


@pytest.mark.parametrize("alloc", ALLOCS)
@pytest.mark.parametrize("groups", [HYBRID, (state(8),)], ids=["hybrid", "pure"])
def test_a_shared_prompt_hits_from_its_third_appearance(alloc, groups):
    rows = [Row(20 * n, 12, 2, "system" + 6 * question) for n, question in enumerate("abcd")]
    assert served(rows, groups, alloc) == [0, 0, 6, 6]


@pytest.mark.parametrize("alloc", ALLOCS)
@pytest.mark.parametrize("block_size", [1, 4])
@pytest.mark.parametrize("groups", [HYBRID, (sliding(3), state(8))], ids=["full", "window"])
def test_a_conversation_resumes_at_its_last_decoded_token_whatever_the_page(alloc, block_size, groups):
    """The last output token never went through the model."""
    text = range(100)
    rows = [Row(0, 5, 6, text[:11], (), 6), Row(20, 14, 9, text[:23], (), 9), Row(40, 25, 1, text[:25])]
    assert served(rows, groups, alloc, block_size=block_size) == [0, 10, 22]


def test_a_page_that_comes_without_a_key_is_evicted_first():
    """As a large page does under `reclaim`, when the last small page to leave it holds no prefix."""
    order = order_of(0.0, 5)
    order.add(np.array([7]), np.array([0]), Request(7, 3))
    assert order.pop(2).tolist() == [7, 0]


def test_a_request_leaves_at_most_two_states():
    rows = [Row(0, 40, 30, "s" * 20 + "a" * 20), Row(99, 40, 30, "s" * 20 + "b" * 20)]
    engine, cache = Case(rows, (state(1),), 100, "marconi").build(FixedTime(1))
    engine.run()
    assert np.count_nonzero(cache.allocator.keys) == 1 + 2


def order_of(alpha, *lengths):
    """Unrelated sequences, oldest first. Page n is the state at the end of sequence n."""
    setup = EvictionSetup(
        pool_bytes=10**6, prefix_bytes=lambda tokens: 100 + tokens, prefill_flops=lambda n: n * n, alpha=alpha
    )
    order = FlopAware(10, setup)
    for number, length in enumerate(lengths):
        request = Request(number, length, [(number, length)])
        order.begin(request)
        order.add(np.array([number]), np.array([make_key(number, length, state=True)]), request)
        order.end(request, finished=True)
    order.begin(Request(9, 1))
    return order


def test_alpha_weighs_flops_per_byte_against_recency():
    assert order_of(0.0, 900, 10, 50).pop(3).tolist() == [0, 1, 2]
    assert order_of(2.0, 900, 10, 50).pop(3).tolist() == [1, 2, 0]


def test_the_state_that_a_running_request_resumed_from_goes_last():
    order, running = order_of(2.0, 900, 10), Request(5, 20, [(1, 10)], num_computed=10)
    order.begin(running)
    assert order.pop(2).tolist() == [0, 1]


def test_a_node_with_one_child_loses_its_state_and_keeps_its_tokens():
    text = range(100)
    turns = [Row(0, 5, 1, text[:5]), Row(10, 9, 1, text[:9]), Row(15, 12, 1, text[:12])]
    rows = [*turns, Row(20, 1, 1), Row(30, 13, 1, text[:13])]
    assert served(rows, alloc="marconi:alpha=0", pool_bytes=12 + 3 * 8 + 1) == [0, 5, 9, 0, 12]


@pytest.fixture
def records(reference_data):
    found = [json.loads(path.read_text()) for path in sorted((reference_data / "marconi").glob("*.json"))]
    assert len(found) == 6
    return found


def replays(record, wanted):
    """The recorded hits and ours, for each wanted run of the repaired simulator."""
    requests = list(sequences(record))
    for run in record["results"]:
        if run["variant"] == "repaired" and wanted(run):
            options = {"lru": "evict=lru", "alpha": f"alpha={run['alpha']}", "tuned": "alpha=tuned"}
            ours = hits(record["model"], requests, run["capacity_bytes"], f"marconi:{options[run['policy']]}")
            yield run["hits"], ours


@pytest.mark.slow
def test_without_eviction_every_hit_is_the_authors(records):
    for record in records:
        largest = max(run["capacity_bytes"] for run in record["results"])
        runs = list(replays(record, lambda run, largest=largest: run["capacity_bytes"] == largest))
        assert runs
        assert all(ours == theirs for theirs, ours in runs), record["name"]


@pytest.mark.slow
def test_with_eviction_the_hit_rate_is_within_two_points_on_average(records):
    errors = []
    for record in records:
        largest = max(run["capacity_bytes"] for run in record["results"])

        def evicts_within_capacity(run, largest=largest):
            return run["capacity_bytes"] < largest and not run["requests_over_capacity"]

        for theirs, ours in replays(record, evicts_within_capacity):
            errors.append(abs(sum(ours) - sum(theirs)) / record["input_tokens"])
    assert len(errors) == 72
    assert np.mean(errors) < 0.02


@pytest.mark.parametrize(
    ("alloc", "requests", "tuning", "words"),
    [
        ("marconi:alpha=1", 30, "given", ""),
        ("marconi", 1, "never ran", "nothing was evicted"),
        ("marconi", 5, "never ran", "waits for 15 requests"),
        ("marconi", 30, "chose", "alpha of 0 after 15 requests, as every alpha saved the same"),
    ],
)
def test_a_result_says_what_became_of_the_tuning(alloc, requests, tuning, words):
    """The third request is the first to evict."""
    rows = [Row(9 * n, 10, 1) for n in range(requests)]
    cluster, cache = Case(rows, (full(),), 25, alloc).build(FixedTime(1))
    cluster.run()
    report = cache.allocator.orders[0].report()
    assert report["tuning"] == tuning
    assert words in tuning_in_words(report) if words else not tuning_in_words(report)
