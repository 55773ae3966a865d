"""`evict=queue`, and the branch points of `retention=likely`: what the requests that have arrived tell."""

import random

import numpy as np
import pytest

from jsim.policies.branches import Branches
from jsim.policies.eviction import EvictionSetup
from jsim.policies.pages import as_pages
from jsim.policies.queue_aware import QueueAware
from jsim.request import Request

PAGES = 40
SETUP = EvictionSetup(pool_bytes=PAGES, prefix_bytes=int, prefill_flops=float)


def request(number, prompt_len, *segments):
    return Request(number, prompt_len, segments, arrival_order=number)


@pytest.mark.parametrize("seed", range(10))
def test_no_victim_is_wanted_sooner_than_a_page_that_stays(seed):
    rng, order = random.Random(seed), QueueAware(PAGES, SETUP)
    cached, waiting = {}, []

    def first_taker(page):
        segment, length = cached[page]
        takers = (r for r in waiting if length <= r.prompt_len and r.segment_of(length) == segment)
        return min((each.arrival_order for each in takers), default=np.inf)

    for number in range(200):
        new = request(number, rng.randint(1, 10), (0, 3), (rng.randint(1, 4), 8))
        some = rng.sample(sorted(cached), min(len(cached), 3))
        match rng.randrange(6):
            case 0:
                waiting.append(new)
                order.enqueue(new)
            case 1 if waiting:
                order.dequeue(waiting.pop(rng.randrange(len(waiting))))
            case 2:
                order.remove(as_pages(*some))
                cached = {page: cached[page] for page in cached.keys() - some}
            case 3:
                for victim in order.pop(len(some)).tolist():
                    assert first_taker(victim) == max(map(first_taker, cached))
                    del cached[victim]
            case _:
                lengths = dict(
                    zip(set(range(PAGES)) - cached.keys(), range(new.prompt_len, 0, -1), strict=False)
                )
                order.add(as_pages(*lengths), as_pages(*lengths.values()), new)
                cached |= {page: (new.segment_of(length), length) for page, length in lengths.items()}
        assert order.size == len(cached)


def test_a_branch_point_is_known_only_once_both_prompts_have_arrived():
    """The first's segments end at the branch point, which a server could not see."""
    branches, first, second = Branches(), request(0, 120, (1, 100)), request(1, 150, (1, 100))
    branches.note(first)
    assert branches.outlook(first)[:2] == ([], 0)
    branches.note(second)
    assert branches.outlook(first)[:2] == ([100], 20)


def test_a_next_turn_is_no_branch_and_a_short_shared_prefix_teaches_no_tail():
    branches, turn = Branches(), request(1, 300, (1, 10), (2, 200))
    for each in request(0, 100, (1, 10), (2, 200)), turn, request(2, 100, (1, 10)):
        branches.note(each)
    assert branches.outlook(turn)[:2] == ([10], 0)


def test_a_running_requests_outlook_does_not_change():
    branches, first = Branches(), request(0, 120, (1, 100))
    branches.note(first)
    branches.begin(first)
    branches.note(request(1, 150, (1, 100)))
    assert branches.outlook(first).points == []
    branches.end(first)
    assert branches.outlook(first).points == [100]
