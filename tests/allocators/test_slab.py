"""`slab`: its layout, and `retention=likely`."""

from itertools import pairwise

import pytest

import jsim
from jsim.allocators.base import Setup
from jsim.allocators.slab_layout import slab_layout
from jsim.config.server import ServerOptions
from jsim.experiments.server import set_up
from jsim.models.catalog import preset_names
from jsim.models.model import Kind
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.timing.predictors import FixedTime

DOCUMENT = list(range(60))


def cached_tokens(rows, groups, pool_bytes, alloc="slab:lag=4", **settings):
    return Case(rows, groups, pool_bytes, alloc, **settings).build(FixedTime(1))[0].run().cached_tokens


@pytest.mark.parametrize("model", preset_names())
def test_every_tensor_lies_whole_and_aligned_in_one_slab_with_little_padding(model):
    setup = set_up(ServerOptions(kv_cache_memory_bytes=40 << 30), model).setup
    layout, slab_bytes = slab_layout(setup)
    assert slab_bytes <= 32 << 20
    for group in layout:
        if (layers := setup.groups[group.layer_groups[0]]).kind is Kind.EMBEDDING:
            continue
        sizes = [group.block_size * layers.bytes_per_token]
        if layers.kind is Kind.STATE:
            sizes = [layers.state_bytes - layers.conv_bytes, layers.conv_bytes]
        tensors = sorted(each for spots in group.packing.spots for each in zip(spots, sizes, strict=False))
        assert len(group.packing.spots) == layers.layers
        assert all(spot.offset % 16 == 0 and spot.offset + size <= slab_bytes for spot, size in tensors)
        assert all(a.slab < b.slab or a.offset + size <= b.offset for (a, size), (b, _) in pairwise(tensors))
    assert sum(group.padding_bytes for group in layout) < 0.1 * sum(group.page_bytes for group in layout)


def test_it_holds_more_requests_where_the_lcm_blows_up():
    options = {"model": "nemotron-h-56b", "input_len": 4000, "kv_cache_memory_bytes": "40GiB"}
    jenga, slab = jsim.capacity(**options, alloc=["jenga", "slab"]).summaries
    assert slab["requests"] > 1.5 * jenga["requests"]
    assert slab["waste"] < 0.02


@pytest.mark.parametrize("other", [sliding(8), state(8, inner_checkpoint=True)])
def test_a_second_question_hits_the_document_and_a_next_turn_the_reply(other):
    first = Row(0, 63, 11, [*DOCUMENT, *"abc", *range(100, 110)], shared_output=10)
    question, turn = Row(50, 63, 2, [*DOCUMENT, *"xyz"]), Row(99, 75, 2, [*first.ids, *"uv"])
    _, asked, turned = cached_tokens([first, question, turn], (full(), other), 1000)
    assert asked >= 58
    assert turned == 73


def test_a_window_stays_protected_while_any_request_awaits_it():
    """The first ends while the second runs, and strangers then flush the cache."""
    rows = [
        Row(0, 63, 20, [*DOCUMENT, *"abc"]),
        Row(1, 63, 90, [*DOCUMENT, *"def"]),
        *(Row(arrival_s, 30, 2) for arrival_s in range(30, 80, 5)),
        Row(85, 63, 2, [*DOCUMENT, *"ghi"]),
    ]
    assert cached_tokens(rows, (full(), sliding(4)), 300)[-1] == 60


@pytest.mark.parametrize("groups", [(full(64, layers=4096),), tuple(full(1000 + n, 16) for n in range(256))])
def test_a_search_that_would_not_end_is_refused(groups):
    with pytest.raises(jsim.InputError, match="too many layouts"):
        slab_layout(Setup(groups=groups, pool_bytes=1 << 30))


def questions(document, arrivals, length=20):
    """Each is of tokens of its own."""
    return [
        Row(at, len(document) + length, 2, [*document, *((n, at, i) for i in range(length))])
        for n, at in enumerate(arrivals)
    ]


def other_document(name):
    return [(name, token) for token in DOCUMENT]


@pytest.mark.parametrize("other", [sliding(8), state(8, inner_checkpoint=True)])
def test_a_waiting_request_shows_where_to_keep_a_window_or_state(other):
    """The questions are five times the lag."""
    rows = questions(DOCUMENT, [0, 0])
    assert cached_tokens(rows, (full(), other), 1000, limits={"max_num_seqs": 1})[1] == 60


@pytest.mark.parametrize("other", [sliding(8), state(8, inner_checkpoint=True)])
def test_one_document_teaches_how_long_the_questions_on_the_next_are(other):
    rows = questions(DOCUMENT, [0, 10]) + questions(other_document("b"), [20, 30])
    _, untaught, _, taught = cached_tokens(rows, (full(), other), 1000)
    assert untaught == 0
    assert taught >= 59


@pytest.mark.parametrize("alloc", ["slab", "gcd", "jenga", "vllm"])
def test_documents_asked_in_turn_are_all_lost_to_lru_and_not_to_the_queue(alloc):
    """The pool holds two of the three."""
    rows = [row for name in "abcabc" for row in questions(other_document(name), [0], 1)]
    lru, queue = (
        sum(cached_tokens(rows, (full(),), 126, f"{alloc}:evict={order}", limits={"max_num_seqs": 1}))
        for order in ("lru", "queue")
    )
    assert lru < 20
    assert queue >= 120


@pytest.mark.parametrize("alloc", ["slab", "gcd", "vllm"])
def test_guarded_pages_count_as_waste(alloc):
    options = {"model": "gemma-3-12b", "workload": "arxivqa:lengths=30000,questions=1", "output_len": 20}
    guarded, unguarded = (
        jsim.run(**options, alloc=f"{alloc}:retention=likely,lag=512,guard={guard}").summary
        for guard in ("true", "false")
    )
    moved = guarded["memory"]["reserved"] - unguarded["memory"]["reserved"]
    assert moved == pytest.approx(unguarded["memory"]["cached"] - guarded["memory"]["cached"])
    assert moved > 0
    assert guarded["waste"] > unguarded["waste"]
