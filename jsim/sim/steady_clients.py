"""Conversations as a server meets them once it has been up for long.

Played once from first turn to last, conversations are all young at the start, when their prompts are short,
and the run ends with a trickle of old ones. Here the trace is a sample, from which conversations are begun
for as long as the run needs them:

    warm-up | as many requests as the trace has, which are measured | cool-down
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import simpy

from jsim.config.limits import MAX_REQUESTS
from jsim.request import Request, Segment
from jsim.sim.clients import Clients, Load
from jsim.sim.clock import Clock, Process
from jsim.sim.requests import Requests
from jsim.traces.trace import NO_PARENT, Trace, check_count
from jsim.units import NEVER, NS_PER_S, PS_PER_S

_WARMUP_TURNS = 6
"""For each conversation under way. The first finds nothing cached, and the others let that queue drain."""
_TRIAL_TURNS = 3
_MOST_AWAITED = 128
"""Of the requests in the server that count as under way, so that an endless queue ends the warm-up too."""
_TOKEN_S = 0.01
"""A first guess at the time per output token, which only sets how many conversations are expected."""
_PULL = 4
"""By how many requests' time a conversation's start moves, for each request that is missing from the rate.
At 0 the rate would depend on the server. Without a limit, a brief stall would let in a crowd that no real
server meets, and whose histories would push each other out of the cache."""


@dataclass(slots=True)
class _Conversation:
    number: int
    segments: dict[int, int] = field(default_factory=dict)
    """Its own ids for the segments that no other shares."""


class _Turn(NamedTuple):
    """It is made before it is due, so that an oracle can be told of it. Its request gets an id when sent."""

    row: int
    conversation: _Conversation
    request: Request


class _Opening(NamedTuple):
    """A conversation's first request in the run."""

    row: int
    place: float
    """The requests that the stream has sent before it."""


class SteadyClients(Clients):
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
        super().__init__(clock, trace, send)
        self._samples, self._load = requests, load
        self._rate = load.request_rate or math.inf
        if load.warmup_s and self._rate < math.inf:
            check_count(round(self._rate * load.warmup_s))
        self._openings = _openings(trace, self._rate, _under_way(trace, load))
        self._shared = _shared_segments(trace)
        self._fresh_segments = count(max(self._shared, default=-1) + 1)
        self._conversations = count()
        self._awaited: dict[Request, list[_Turn]] = {}
        """Each with the turns that wait for its reply."""
        self._future = requests.future
        self._to_open: deque[tuple[float, _Turn]] = deque()
        """Each with its place. An oracle sees a period ahead."""
        if self._future:
            self._future.clear()  # of the samples
        for _ in range(len(trace) if self._future else 1):
            self._plan_opening()
        self._num_thinking = 0
        self._most_sent = NEVER
        self._client_freed = clock.event()
        clock.process(self._begin_conversations())

    def answer(self, request: Request) -> None:
        if self._future:  # the engine knows nothing of a request that was refused
            self._future.end(request, self._clock.now)
        for reply in self._awaited.pop(request):
            self._num_thinking += 1
            self._clock.process(self._next_turn(self._alarm(self._times_ps[reply.row]), reply))
        if not self._client_freed.triggered and self._has_free_client:
            self._client_freed.succeed()

    def _next_turn(self, due: simpy.Event, turn: _Turn) -> Process:
        yield due
        if self._is_sending:
            self._num_thinking -= 1
            self._send_turn(turn)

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
        self._to_open.append((place, turn := self._turn(row, _Conversation(next(self._conversations)))))
        if self._future:
            self._future.expect(turn.request, round(place / self._rate * PS_PER_S))

    @property
    def _opening_ps(self) -> int:
        place = (self._to_open[0][0] + _PULL * len(self.requests)) / (1 + _PULL)
        return round(place / self._rate * PS_PER_S)

    @property
    def _is_sending(self) -> bool:
        return len(self.requests) < self._most_sent

    @property
    def _has_free_client(self) -> bool:
        busy = self._num_thinking + len(self._awaited)
        return self._is_sending and busy < (self._load.max_concurrency or NEVER)

    @property
    def _num_under_way(self) -> int:
        return self._num_thinking + min(len(self._awaited), self._load.max_concurrency or _MOST_AWAITED)

    def _turn(self, row: int, conversation: _Conversation) -> _Turn:
        sample = self._samples[row]
        path = [self._own(segment, conversation.segments) for segment in sample.segments]
        request = replace(sample, id=MAX_REQUESTS + 1, segments=path, conversation=conversation.number)
        return _Turn(row, conversation, request)

    def _send_turn(self, turn: _Turn) -> None:
        (row, conversation, request), number, now_ps = turn, len(self.requests), self._clock.now
        check_count(number)
        request.id = number
        self._awaited[request] = [self._turn(reply, conversation) for reply in self._replies_to.get(row, ())]
        if self._future:
            for reply in self._awaited[request]:
                self._future.expect_after(reply.request, request, self._times_ps[reply.row])
        self.requests.append(request)
        self.rows.append(row)
        if not self.measured and self._is_warm(now_ps):
            # By their ends, as under overload all of them may be sent before the first is served.
            self.measured = range(number, number + (self._load.num_measured or len(self._samples)))
            self.reported = range(number if self._warms_by_itself else 0, self.measured.stop)
        if number + 1 == self.measured.stop:  # one more turn of each keeps the load on while the last end
            self._most_sent = self.measured.stop + self._num_under_way
        self._send(request)

    def is_warmup(self, request: Request) -> bool:
        return super().is_warmup(request) or request.id < self.measured.start

    @property
    def _warms_by_itself(self) -> bool:
        return self._load.warmup_s is None and self._load.num_warmups is None

    def _is_warm(self, now_ps: int) -> bool:
        if self._warms_by_itself:
            return len(self.requests) > _WARMUP_TURNS * self._num_under_way
        return now_ps >= self._load.warmup_ps and len(self.requests) > (self._load.num_warmups or 0)

    def _own(self, segment: Segment, own: dict[int, int]) -> Segment:
        """Two conversations from one sample share only what the trace's do, such as a system prompt."""
        name, end = segment
        if name in self._shared:
            return segment
        if name not in own:
            own[name] = next(self._fresh_segments)
        return own[name], end


def trial_of(trace: Trace, load: Load) -> Load:
    """A few turns of each conversation. How many are under way at a rate depends on how long the server's
    replies take, and a run that began with too few would take its longest conversation's time to catch up."""
    count = min(_TRIAL_TURNS * _under_way(trace, load), len(trace))
    return replace(load, warmup_s=None, num_warmups=None, num_measured=count)


def _under_way(trace: Trace, load: Load) -> int:
    """The conversations, by Little's law."""
    thinks_s = trace.arrival_ns[trace.parent != NO_PARENT] / NS_PER_S
    reply_s = load.reply_s or trace.output_len.mean() * _TOKEN_S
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
    for row in np.flatnonzero(trace.parent != NO_PARENT).tolist():
        places[row] = places[trace.parent[row]] + under_way
    places = (places + _WARMUP_TURNS * under_way) % size
    order, is_first = np.argsort(places, kind="stable").tolist(), trace.parent == NO_PARENT
    for start in count(0, size):
        for row in order:
            if (place := start + places.item(row)) < under_way or is_first[row]:
                yield _Opening(row, place)


def _shared_segments(trace: Trace) -> set[int]:
    """Those that are in several conversations."""
    owners: dict[int, int] = {}
    return {
        name
        for opener, path in zip(trace.openers(), trace.segments, strict=True)
        for name, _ in path
        if owners.setdefault(name, opener) != opener
    }
