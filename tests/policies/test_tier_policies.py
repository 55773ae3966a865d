"""What an offload tier evicts, where vLLM's records cannot tell: blocks of unequal size, and other orders."""

import json
import pickle
from dataclasses import replace
from random import Random

import numpy as np
import pytest

import jsim
from jsim.allocators.registry import EVICTION_ORDERS
from jsim.cache.offload.ghosts import Ghosts
from jsim.cache.offload.registry import TierPolicySpec
from jsim.cache.offload.tier import TierConfig
from jsim.errors import InputError
from jsim.policies.eviction import Lru
from jsim.policies.pages import make_key, prefix_lengths
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.sim.invariants.suite import conservation, nothing_lost, skipping_is_exact
from jsim.sim.offloading import Offloading
from jsim.timing.predictors import FixedTime
from tests.goldens import FOLDER, allocators_for, to_case

KEEP_HITS = str(FOLDER.parents[2] / "examples" / "keep_hits.py")


def tiered(policy, documents, tier_bytes, groups=None, **settings):
    """One request after another, each on a document of 8 tokens. The GPU keeps no prefixes."""
    if isinstance(policy, str):
        policy = TierPolicySpec.parse(policy, EVICTION_ORDERS)
    else:
        policy = TierPolicySpec(policy.__name__, policy, {}, {})
    tier = TierConfig(size_bytes=tier_bytes, policy=policy, alignment_bytes=1)
    rows = [Row(10 * n, 9, 2, (each,)) for n, each in enumerate(documents)]
    settings = {"prefix_caching": False, "pool_bytes": 200, "block_size": 2, "alloc": "jenga"} | settings
    offloading = Offloading(tier=tier, load_bytes_per_s=100, store_bytes_per_s=100)
    return Case(rows, groups or (full(),), trace_block_size=8, offloading=offloading, **settings)


def loaded(case):
    return case.build(FixedTime(1))[0].run().loaded_tokens


@pytest.mark.parametrize(("groups", "size"), [((full(),), 8), ((full(1), full(3)), 32)])
def test_arc_keeps_a_reused_document_through_a_scan_that_lru_loses_it_to(groups, size):
    lru, arc = (loaded(tiered(name, "aabcda", 2 * size, groups)) for name in ("lru", "arc"))
    assert (lru[-1], arc[-1]) == (0, 8)


def test_arc_gives_room_back_to_documents_that_it_evicted_too_soon():
    assert loaded(tiered("arc", "aabcbcbcbc", 16))[-2:] == [8, 8]


def test_ghosts_are_a_queue_of_keys():
    draw, ghosts, model = Random(0), Ghosts(), {}
    known = [make_key(content, 16 * slot, False) for content in (-3, 0, 5) for slot in range(1, 30)]
    for _ in range(300):
        keys = draw.sample(known, draw.randint(0, 20))
        assert ghosts.take(np.array(keys, np.int64)).tolist() == [model.pop(key, 0) for key in keys]
        new = {key: draw.choice([1, 3]) for key in keys[: draw.randint(0, 20)]}
        ghosts.push(np.array(list(new), np.int64), np.array(list(new.values()), np.int64))
        ghosts.cut_to(60)
        model |= new
        while sum(model.values()) > 60:
            del model[next(iter(model))]
        assert ghosts.size_bytes == sum(model.values())


def test_an_order_hears_of_a_request_as_in_the_pool_and_a_prefix_loses_its_end_first():
    calls = []

    class Listening(Lru):
        def add(self, pages, keys, request):
            calls.append((request.id, "add", prefix_lengths(keys).tolist(), self.now_s))
            super().add(pages, keys, request)

        def enqueue(self, request):
            calls.append((request.id, "enqueue"))

        def dequeue(self, request):
            calls.append((request.id, "dequeue"))

        def begin(self, request):
            calls.append((request.id, "begin", request.num_computed))

        def end(self, request, *, finished):
            calls.append((request.id, "end", finished))

    assert loaded(tiered(Listening, "aba", 12)) == [0, 0, 4]
    assert [call[1:] for call in calls if call[0] == 0] == [
        ("enqueue",),
        ("dequeue",),
        ("begin", 0),
        ("add", [8, 6, 4, 2], 2),
        ("end", True),
    ]
    assert (2, "begin", 4) in calls


def test_belady_keeps_part_of_a_loop_that_is_too_long_for_lru():
    lru, belady = (sum(loaded(tiered(name, "abc" * 4, 16))) for name in ("lru", "belady"))
    assert (lru, belady) == (0, 5 * 8)  # every second request from the fourth on


@pytest.mark.parametrize("policy", ["arc", "queue", "marconi:alpha=1", "belady", KEEP_HITS])
def test_the_invariants_hold_in_a_crowded_tier_of_unequal_blocks(policy):
    groups, documents = (full(), sliding(4, 2), state(6)), Random(1).choices("abcd", k=12)
    case = tiered(policy, documents, 70, groups, alloc="jenga:lag=0,checkpoint=4", prefix_caching=True)
    slow = replace(case.offloading, store_bytes_per_s=12)
    rows = [row._replace(arrival_s=row.arrival_s / 4) for row in case.rows]
    case = replace(case, rows=rows, pool_bytes=108, offloading=slow)
    record = case.build(FixedTime(1))[0].run()
    assert any(record.loaded_tokens)
    assert record.tiers[0].traffic.evicted_bytes
    for invariant in (conservation, nothing_lost, skipping_is_exact):
        invariant(case)


class PopsTwice(Lru):
    def pop(self, count):
        return np.repeat(super().pop(count)[:1], count)


class LosesCount(Lru):
    def add(self, pages, keys, request):
        pass


class Weighs(Lru):
    def __init__(self, num_pages, setup):
        super().__init__(num_pages, setup)
        setup.prefix_bytes(1)


@pytest.mark.parametrize(
    ("policy", "settings", "cause"),
    [
        (PopsTwice, {}, "PopsTwice is at fault in the offload tier: it popped a page that it does not have"),
        (LosesCount, {}, "its size is 0"),
        ("belady", {"replicas": 2}, "--kv-offloading-policy belady cannot know which replica"),
        ("belady", {"prefill_replicas": 1}, "--kv-offloading-policy belady cannot know which replica"),
        *((each, {"other_models": [(full(),)]}, "several models") for each in ("belady", "marconi", Weighs)),
    ],
)
def test_an_order_that_cannot_work_is_refused_with_the_cause(policy, settings, cause):
    with pytest.raises(InputError, match=cause):
        loaded(tiered(policy, "abc", 16, **settings))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("acr", "Did you mean 'arc'. Choices: arc, belady, lru, marconi, queue"),
        ("arc:p=1", "unknown arc option 'p'"),
        ("queue:alpha=1", "unknown queue option 'alpha'"),
    ],
)
def test_a_bad_name_or_setting_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        TierPolicySpec.parse(text, EVICTION_ORDERS)


def test_a_spec_tells_a_result_what_ran_and_goes_to_a_worker():
    spec = TierPolicySpec.parse("marconi:alpha=0.5", EVICTION_ORDERS)
    assert pickle.loads(pickle.dumps(spec)).describe() == {"name": "marconi", "options": {"alpha": 0.5}}
    assert TierPolicySpec.parse("belady", EVICTION_ORDERS).describe()["oracle"]
    assert list(TierPolicySpec.parse(KEEP_HITS, EVICTION_ORDERS).describe()["sha256"]) == [KEEP_HITS]


def test_a_class_and_its_settings_can_be_given_in_python():
    shares = []

    class Mine(Lru):
        def __init__(self, num_pages, setup, *, share: float = 0.5):
            super().__init__(num_pages, setup)
            shares.append(share)

    jsim.run(
        workload="fixed", num_requests=2, kv_offloading_size=1, kv_offloading_policy=(Mine, {"share": 0.25})
    )
    assert shares == [0.25]


def test_every_request_finishes_where_vllm_hangs():
    golden = json.loads((FOLDER / "deadlock.json").read_text())
    record = to_case(golden, allocators_for(golden)[-1]).build(FixedTime(1))[0].run()
    assert record.num_deadlocks == 1
    assert np.isfinite(record.e2e_s).all()
