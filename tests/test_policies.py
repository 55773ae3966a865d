"""The closed forms against their definitions."""

from random import Random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jsim.policies.eviction import Lru
from jsim.policies.kinds import policy_for
from tests.audit import first_read
from tests.cases import full, sliding

groups = st.just(full()) | st.integers(1, 20).map(sliding)
counts = st.integers(1, 40)


@given(groups, st.integers(0, 40), counts)
def test_visible_pairs(group, start, length):
    pairs = sum(query + 1 - first_read(group, query) for query in range(start, start + length))
    assert policy_for(group).visible_pairs(start, start + length) == pairs


@given(groups, st.lists(st.booleans(), max_size=12), st.integers(1, 5))
def test_longest_hit(group, present, block_size):
    valid = [
        n
        for n in range(len(present) + 1)
        if all(present[first_read(group, n * block_size) // block_size : n])
    ]
    assert policy_for(group).longest_hit(np.array(present, bool), block_size) == valid[-1]


@given(groups, st.integers(0, 9), counts, counts, st.integers(1, 5))
def test_max_pages_bounds_what_is_held(group, lag, length, chunk, block_size):
    policy = policy_for(group, lag)
    held = [
        -(-min(start + chunk, length) // block_size) - policy.first_kept(start) // block_size
        for start in range(length)
    ]
    assert max(held) <= policy.max_pages(length, chunk, block_size)


@given(st.integers(0, 1000))
def test_lru_is_a_queue_with_removal(seed):
    draw = Random(seed)
    lru, model = Lru(400), []
    for _ in range(60):
        action = draw.choice(["add", "add", "remove", "pop"])
        if action == "add":
            outside = sorted(set(range(400)) - set(model))
            pages = draw.sample(outside, draw.randint(0, len(outside) // 2))
            lru.add(np.array(pages, np.int64))
            model += pages
        elif action == "remove":
            pages = draw.sample(model, draw.randint(0, len(model)))
            lru.remove(np.array(pages, np.int64))
            model = [page for page in model if page not in pages]
        else:
            count = min(len(model), draw.choice([0, 1, 1, 7, 300]))
            assert lru.pop(count).tolist() == model[:count]
            del model[:count]
        assert lru.size == len(model)
