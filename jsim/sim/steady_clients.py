"""A stream whose conversations begin at a rate, or as soon as a client is free."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from jsim.request import Request
from jsim.sim.clients import Load
from jsim.sim.clock import Clock, Process
from jsim.sim.requests import Requests
from jsim.sim.stream_clients import TOKEN_S, WARMUP_TURNS, StreamClients, Turn
from jsim.traces.trace import NO_PARENT, Trace, check_count
from jsim.units import NEVER, NS_PER_S, PS_PER_S

_TRIAL_TURNS = 3
_MOST_AWAITED = 128
"""Of the requests in the server that count as under way, so that an endless queue ends the warm-up too."""
_PULL = 4
"""By how many requests' time a conversation's start moves, for each request that is missing from the rate.
At 0 the rate would depend on the server. Without a limit, a brief stall would let in a crowd that no real
server meets, and whose histories would push each other out of the cache."""


class _Opening(NamedTuple):
    """A conversation's first request in the run."""

    row: int
    place: float
    """The requests that the stream has sent before it."""


class SteadyClients(StreamClients):
    """Conversations begin at the sample's times, over and over, once a client is free.

    The first ones join in the middle, so that those under way are of every age. Later turns wait for their
    replies, so conversations begin sooner while the requests sent are behind the rate, and later while ahead.
    """

    def __init__(
        self,
        clock: Clock,
        trace: Trace,
        requests: Requests,
        load: Load,
        send: Callable[[Request], None],
    ) -> None:
        super().__init__(clock, trace, requests, load, send)
        self._rate = load.request_rate or math.inf
        if load.warmup_s and self._rate < math.inf:
            check_count(round(self._rate * load.warmup_s))
        self._openings = _openings(trace, self._rate, _under_way(trace, load))
        self._to_open: deque[tuple[float, Turn]] = deque()
        """Each with its place. An oracle sees a period ahead."""
        for _ in range(len(trace) if self._future else 1):
            self._plan_opening()
        self._client_freed = clock.event()
        clock.process(self._begin_conversations())

    def answer(self, request: Request) -> None:
        super().answer(request)
        if not self._client_freed.triggered and self._has_free_client:
            self._client_freed.succeed()

    def _begin_conversations(self) -> Process:
        clock = self._clock
        while self._is_sending:
            if not self._has_free_client:
                self._client_freed = clock.event()
                yield self._client_freed
            yield self._alarm(max(0, self._opening_ps - clock.now))
            while self._opening_ps <= clock.now and self._has_free_client:
                self._plan_opening()
                self._send_turn(self._to_open.popleft()[1])
            self.ran_out |= self._is_sending and self._opening_ps <= clock.now

    def _plan_opening(self) -> None:
        row, place = next(self._openings)
        self._to_open.append((place, turn := self._turn(row, self._new_conversation())))
        if self._future:
            self._future.expect(turn.request, round(place / self._rate * PS_PER_S))

    @property
    def _opening_ps(self) -> int:
        place = (self._to_open[0][0] + _PULL * len(self.requests)) / (1 + _PULL)
        return round(place / self._rate * PS_PER_S)

    @property
    def _has_free_client(self) -> bool:
        busy = self._num_thinking + len(self._in_flight)
        return self._is_sending and busy < (self._load.max_concurrency or NEVER)

    @property
    def _num_under_way(self) -> int:
        return self._num_thinking + min(len(self._in_flight), self._load.max_concurrency or _MOST_AWAITED)


def trial_of(trace: Trace, load: Load) -> Load:
    """A few turns of each conversation. How many are under way at a rate depends on how long the server's
    replies take, and a run that began with too few would take its longest conversation's time to catch up."""
    count = min(_TRIAL_TURNS * _under_way(trace, load), len(trace))
    return replace(load, warmup_s=None, num_warmups=None, num_measured=count)


def _under_way(trace: Trace, load: Load) -> int:
    """The conversations, by Little's law."""
    thinks_s = trace.think_ns[trace.parent != NO_PARENT] / NS_PER_S
    reply_s = load.reply_s or trace.output_len.mean() * TOKEN_S
    busiest = (load.max_concurrency or math.inf) / (thinks_s.sum() / len(trace) + reply_s)
    rate = min(load.request_rate or math.inf, busiest)
    return math.ceil(float(rate * (thinks_s.mean() + reply_s)))


def _openings(trace: Trace, rate: float, under_way: int) -> Iterator[_Opening]:
    """The trace is one period of the stream, in which a conversation has a turn every `under_way` requests.

    Those that would outlast a period are the ones that join, at the turn that they would have reached. So any
    period sends each row about once, and a rare long conversation counts for what it should.

        | a1 c2 b1 a2 b2 c1 | a1 c2 b1 ...        c joins at its second turn
    """
    firsts, size, places = trace.arrival_order(), len(trace), np.zeros(len(trace))
    evenly = np.arange(len(firsts)) * size / len(firsts)
    places[firsts] = trace.arrival_ns[firsts] / NS_PER_S * rate if rate < math.inf else evenly
    for row in trace.later_turns():
        places[row] = places[trace.parent[row]] + under_way
    places = (places + WARMUP_TURNS * under_way) % size
    order, is_first = np.argsort(places, kind="stable").tolist(), trace.parent == NO_PARENT
    for start in count(0, size):
        for row in order:
            if (place := start + places.item(row)) < under_way or is_first[row]:
                yield _Opening(row, place)
