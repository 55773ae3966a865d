"""Each router's rule by hand, what it can and cannot see, and a user's own."""

import hashlib
from collections import Counter, OrderedDict
from dataclasses import replace
from random import Random

import numpy as np
import pytest

import jsim
import jsim.plugin
from jsim.cache.manager import KVCacheManager
from jsim.sim.invariants.case import Case, Row, full, state
from jsim.sim.invariants.check import starts
from jsim.sim.invariants.random_cases import FAMILIES, random_case
from jsim.sim.invariants.stepper import VaryingTime
from jsim.sim.routers.arrays import drawn
from jsim.sim.routers.registry import ROUTERS, RouterSpec
from jsim.sim.routers.round_robin import RoundRobin
from jsim.sim.routers.session import _jump_hash
from jsim.timing.predictors import FixedTime
from tests import ROOT
from tests.sim.test_cluster import EveryStep

EXAMPLE = ROOT / "examples/two_choices.py"
BLOCK = 64
TINY = {"workload": "fixed", "num_requests": 4, "output_len": 2, "step_time": 1, "replicas": 2}
TINY["kv_cache_memory_bytes"] = "1GiB"


def row(arrival_s, blocks, output_len=1, **more):
    """A letter for each block of the prompt."""
    return Row(arrival_s, BLOCK * len(blocks), output_len, blocks, **more)


def cluster(router, rows, replicas=2, pool_blocks=100, groups=None, **more):
    router = RouterSpec.parse(router) if isinstance(router, str) else router
    sizes = {"block_size": BLOCK, "trace_block_size": BLOCK, "replicas": replicas}
    case = Case(rows, groups or (full(),), pool_blocks * BLOCK, router=router, **sizes, **more)
    return case.build(FixedTime(1))[0]


def choices(router, rows, **more):
    return cluster(router, rows, **more).run().replicas


def follows(router, rows, earlier=0, **more):
    """Whether the last request goes where the earlier one went: the answers over some seeds."""
    runs = (choices(router, rows, limits={"seed": seed}, **more) for seed in range(10))
    return {each[-1] == each[earlier] for each in runs}


def seen(ask, rows, **more):
    """`ask` gets the view, and returns what to read of each request as it arrives."""

    class Looks(RoundRobin):
        def start(self):
            self.read = ask(self.replicas)

        def route(self, request):
            found.append(np.array(self.read(request)).tolist())
            return super().route(request)

    found = []
    cluster(Looks, rows, **more).run()
    return found


def test_least_loaded_avoids_a_long_reply_and_equals_take_turns():
    rows = [row(0, "a", 100), *(row(2 * n + 2, "b") for n in range(4))]
    assert choices("least-loaded", rows, replicas=3) == [0, 1, 2, 1, 2]


@pytest.mark.parametrize(("age", "expected"), [(0, [0, 1, 0, 1]), (5, [0, 1, 1, 1])])
def test_a_burst_between_two_reports_goes_to_one_replica(age, expected):
    rows = [row(0, "a", 100), *(row(10, "b", 9) for _ in range(3))]
    assert choices(f"least-loaded:load=reported,max_age_s={age}", rows) == expected


def test_random_follows_the_seed_and_each_side_draws_its_own():
    rows = [row(n, "a") for n in range(12)]
    first, again, other = (choices("random", rows, limits={"seed": seed}) for seed in (0, 0, 1))
    assert first == again != other
    record = cluster("random", rows, prefill_replicas=2).run()
    assert record.replicas != [each.replica for each in record.prefill.requests]


def test_a_draw_goes_by_the_weights():
    random = Random(0)
    counts = Counter(drawn(np.array([0.0, 3.0, 1.0]), random) for _ in range(2000))
    assert (counts[0], counts[1]) == (0, pytest.approx(1500, abs=60))
    assert {drawn(np.zeros(2), random) for _ in range(20)} == {0, 1}


def test_session_keeps_a_conversation_together_and_else_takes_turns():
    rows = [row(0, "a") for _ in range(8)] + [row(1, "ab", parent=n) for n in range(8)]
    replicas = choices("session", rows, replicas=4)
    assert replicas[:8] == replicas[8:] == [_jump_hash(n, 4) for n in range(8)]
    assert choices("session", [row(100 * n, "a") for n in range(4)], replicas=3) == [0, 1, 2, 0]


def test_the_sessions_hash_is_even_and_one_more_replica_moves_only_what_it_takes():
    pairs = [(_jump_hash(key, 7), _jump_hash(key, 8)) for key in range(0, 32_000, 8)]
    assert all(after in (before, 7) for before, after in pairs)
    assert list(Counter(after for _, after in pairs).values()) == pytest.approx([500] * 8, abs=70)


@pytest.mark.parametrize("router", ["prefix", "prefix:index=precise", "kv-aware", "kv-aware:events=false"])
def test_a_prefix_is_followed_and_a_tie_goes_to_any_replica(router):
    assert follows(router, [row(0, "abc"), row(5, "abd")]) == {True}
    assert follows(router, [row(0, "abc"), row(5, "xbc")]) == {True, False}


@pytest.mark.parametrize(("prompt", "stays"), [("abcz", True), ("abyz", False)])
def test_one_waiting_request_outweighs_a_hit_on_under_two_thirds_of_the_prompt(prompt, stays):
    rows = [row(0, "abcd", 100), row(1.5, "abcd"), row(5, prompt)]
    replicas = choices("prefix:kv_weight=0", rows, limits={"max_num_seqs": 1})
    assert (replicas[1] == replicas[0], replicas[2] == replicas[0]) == (True, stays)


@pytest.mark.parametrize(("pool_blocks", "stays"), [(100, True), (10, False)])
def test_a_full_pool_outweighs_a_short_hit(pool_blocks, stays):
    rows = [row(0, "abcdefg", 50), row(5, "axyz")]  # 3 x 1/4 against 2 x 8 blocks of the pool
    assert follows("prefix", rows, pool_blocks=pool_blocks) == {stays}


def test_the_lru_scorer_deals_out_new_prompts_and_the_token_scorer_avoids_a_prefill():
    assert choices("prefix:lru_weight=2", [row(5 * n, x) for n, x in enumerate("abacde")], replicas=3) == [
        *(0, 1, 0, 2, 0, 1)
    ]
    assert follows("prefix:token_weight=1", [row(0, "a"), row(0, "b")]) == {False}


@pytest.mark.parametrize(("penalty_s", "stays"), [(6, True), (4, False), (0, True)])
def test_the_affinity_filter_gives_way_to_a_long_wait(penalty_s, stays):
    router = "prefix:affinity=0.8,prefix_weight=0,token_weight=1,prefill_tokens_per_s=64"
    rows = [row(0, "abcde"), row(0, "abcdx")]  # the first has 5 s of prefill
    assert follows(f"{router},max_ttft_penalty_s={penalty_s}", rows) == {stays}


@pytest.mark.parametrize("router", ["prefix:picker=weighted-random", "kv-aware:temperature=5"])
def test_a_drawn_choice_does_not_always_follow_the_prefix(router):
    assert follows(router, [row(0, "abc"), row(5, "abd")]) == {True, False}
    assert follows("kv-aware:temperature=0.01", [row(0, "abc"), row(5, "abd")]) == {True}


@pytest.mark.parametrize(("scale", "stays"), [(1, False), (3, True)])
def test_kv_aware_weighs_a_hit_against_the_blocks_in_flight(scale, stays):
    rows = [row(0, "abcdefg", 50), row(5, "abx")]  # scale x 1 + 8 there, and scale x 3 + 3 elsewhere
    assert follows(f"kv-aware:scale={scale}", rows) == {stays}


def test_without_events_a_prompt_is_forgotten_after_two_minutes():
    assert follows("kv-aware:events=false", [row(0, "abc"), row(119, "abd")]) == {True}
    assert follows("kv-aware:events=false", [row(0, "abc"), row(120, "abd")]) == {True, False}


def test_the_books_count_a_prompt_until_its_first_token_and_shared_blocks_once():
    def ask(view):
        counts = view.requests_in_flight(), view.prefill_tokens(view.approximate_index())
        blocks = view.blocks_in_flight()
        return lambda request: [each[0] for each in (*counts, blocks.with_request(request))]

    rows = [row(0, "ab", 5), row(0, "abc", 5), row(0.5, "z" * 200), row(2, "ax"), row(9, "a")]
    assert seen(ask, rows, replicas=1) == [[0, 0, 2], [1, 128, 3], [2, 192, 203], [2, 0, 4], [0, 0, 1]]


def test_only_the_precise_index_waits_for_a_prefill_and_sees_replies_and_evictions():
    def ask(view):
        indexes = view.precise_index(), view.approximate_index()
        return lambda request: [index.hits(request)[0] // BLOCK for index in indexes]

    reply = Row(0, 2 * BLOCK, BLOCK + 1, "abc", shared_output=BLOCK)
    rows = [reply, row(0.5, "abx"), row(70, "abcd"), row(80, "stuvwxy"), row(90, "abcd")]
    assert seen(ask, rows, replicas=1, pool_blocks=8) == [[0, 0], [0, 2], [3, 2], [0, 0], [0, 4]]


def test_the_precise_index_sees_a_decode_evict_a_prefix_that_it_was_just_asked_about():
    too_long = "ab" + "z" * 20  # so it is rejected, and computes nothing
    rows = [row(0, "abc"), row(2, "x", 6 * BLOCK), row(10, too_long), row(380, too_long)]
    found = seen(lambda view: view.precise_index().hits, rows, replicas=1, pool_blocks=8)
    assert found[2:] == [[2 * BLOCK], [0]]


def test_the_approximate_index_is_an_lru_list_of_blocks():
    random, capacity = Random(0), 12
    prompts = ["".join(random.choices("ab", k=random.randint(1, 6))) for _ in range(150)]
    lists, expected = [OrderedDict(), OrderedDict()], []
    for number, prompt in enumerate(prompts):
        blocks, own = [prompt[: n + 1] for n in range(len(prompt))], lists[number % 2]
        expected.append([BLOCK * [*(b in each for b in blocks), False].index(False) for each in lists])
        for block in blocks:
            own.pop(block, None)
            own[block] = None
        while len(own) > capacity:
            own.popitem(last=False)
    rows = [row(n, prompt) for n, prompt in enumerate(prompts)]
    found = seen(lambda view: view.approximate_index(capacity_tokens=capacity * BLOCK).hits, rows)
    assert found == expected


def test_a_router_is_told_nothing_of_a_reply():
    def ask(view):
        return lambda request: [request.output_len is None, request.segments[-1][1]]

    rows = [Row(0, BLOCK, 2 * BLOCK, "abc", shared_output=2 * BLOCK)]
    assert seen(ask, rows, alloc="reserve:length=known", prefix_caching=False) == [[True, BLOCK]]


@pytest.mark.parametrize("router", ["kv-aware", "kv-aware:temperature=1", "prefix:index=precise"])
@pytest.mark.parametrize("more", [{}, {"groups": (full(), state()), "alloc": "jenga"}], ids=["kept", "lost"])
def test_a_prefix_that_all_have_seen_is_not_looked_for_in_all(router, more, monkeypatch):
    rows = [row(0, ("a", n)) for n in range(32)] + [row(2 * n + 2, ("a", 32 + n)) for n in range(40)]
    built, lookups, lookup = cluster(router, rows, replicas=32, **more), [], KVCacheManager.lookup
    monkeypatch.setattr(KVCacheManager, "lookup", lambda *args: lookups.append(1) or lookup(*args))
    built.run()
    assert len(rows) < len(lookups) < 4 * len(rows)


@pytest.mark.parametrize(
    "router",
    [
        "prefix",
        "kv-aware",
        "prefix:index=precise,lru_weight=1,max_age_s=3",
        "kv-aware:temperature=0.3",
    ],
)
def test_a_router_that_looks_into_replicas_chooses_the_same_with_fast_forward_as_without(router):
    for seed, family in enumerate(FAMILIES):
        case = random_case(f"{router}/{seed}", "jenga:lag=1,checkpoint=4", family)
        limits = case.limits | {"max_concurrent_batches": 1 + seed // 2 % 2}
        case = replace(
            case, limits=limits, replicas=3, prefill_replicas=seed % 2 * 2, router=RouterSpec.parse(router)
        )
        assert starts(case)
        timing = VaryingTime(case.groups)
        fast, slow = (case.build(executor)[0].run() for executor in (timing, EveryStep(timing)))
        assert repr((fast.replicas, fast.requests)) == repr((slow.replicas, slow.requests))


def test_a_file_routes_both_sides_and_the_result_says_which_version(tmp_path):
    routers = {"router": f"{EXAMPLE}:choices=3", "decode_router": EXAMPLE}
    jsim.run(**TINY, prefill_replicas=2, **routers, out=tmp_path / "out")
    stored = (tmp_path / "out/summary.json").read_text()
    assert stored.count(hashlib.sha256(EXAMPLE.read_bytes()).hexdigest()) == 2
    assert f'"{ROOT}' not in stored


def test_a_class_is_a_router_given_or_registered_and_may_listen(monkeypatch):
    monkeypatch.setattr(ROUTERS, "_classes", {})

    @jsim.plugin.register("fixed")
    class Fixed(jsim.plugin.Router, jsim.plugin.Listener):
        def __init__(self, *, replica: int = 1):
            self.replica = replica

        def start(self):
            self.replicas.listen(self)

        def route(self, request):
            return np.int64(self.replica)

        def finished(self, request, replica):
            self.replica = 1 - replica

    assert jsim.run(**TINY, router="fixed").requests["replica"].tolist() == [1] * 4
    alone = jsim.run(**TINY, router=(Fixed, {"replica": 0}), max_concurrency=1)
    assert alone.requests["replica"].tolist() == [0, 1, 0, 1]


def written(tmp_path, body):
    head = "from jsim.plugin import Router\nclass Mine(Router):\n    def route(self, request):\n"
    (path := tmp_path / "mine.py").write_text(f"{head}        return {body}\n")
    return path


@pytest.mark.parametrize(
    ("body", "message"),
    [
        *((each, f"mine.py: route must return .* 0 to 1, not {each}") for each in (-1, 2, None, True, 1.0)),
        ("self.replicas.requests_in_flight().argmin()", "in start, not in route"),
    ],
)
def test_a_plug_ins_nonsense_is_an_error(tmp_path, body, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.run(**TINY, router=written(tmp_path, body))


def test_a_sweep_does_not_resume_with_an_edited_router(tmp_path):
    options = TINY | {"vary": {"router": ["random", str(written(tmp_path, 0))]}, "alloc": "jenga"}
    jsim.sweep(**options, seeds=1, jobs=1, out=tmp_path / "out")
    written(tmp_path, 1)
    with pytest.raises(jsim.InputError, match=r"mine\.py"):
        jsim.sweep(**options, seeds=1, jobs=1, out=tmp_path / "out")
