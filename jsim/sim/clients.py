"""Who sends a trace's requests, and when."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import simpy

from jsim.errors import InputError
from jsim.request import Request
from jsim.sim.clock import ARRIVAL, Alarm, Clock, Process
from jsim.traces.trace import NO_PARENT, Stream, Trace
from jsim.units import NEVER, PS_PER_NS, PS_PER_S

_SETTLED = 0.8


@dataclass(frozen=True)
class Load:
    """The clients' settings."""

    max_concurrency: int | None = None
    warmup_s: float | None = None
    stream: Stream | None = None
    """If the trace is not played once, but sampled for conversations that go on without end."""
    reply_s: float | None = None
    """How long a stream should expect a reply to take, if a trial has shown that."""
    num_measured: int | None = None
    """Of a stream, if not as many as the trace has."""
    num_warmups: int | None = None
    """In place of `warmup_s`: the warm-up is the first so many requests to be sent."""

    @cached_property
    def warms_up(self) -> bool:
        return bool(self.stream or self.warmup_s or self.num_warmups)

    @cached_property
    def is_warm_loop(self) -> bool:
        """Whether it is a closed loop over a trace, of which neither the start nor the drain is measured."""
        return bool(self.num_warmups and self.max_concurrency and not self.stream)

    @property
    def is_steady_loop(self) -> bool:
        """That, or a closed loop of a stream's conversations."""
        return self.is_warm_loop or bool(self.stream and not self.request_rate)

    @property
    def request_rate(self) -> float | None:
        """Of a stream that has one."""
        return self.stream.request_rate if self.stream else None

    @cached_property
    def warmup_ps(self) -> int:
        return round((self.warmup_s or 0) * PS_PER_S)


class Clients(ABC):
    """A later turn is sent a think time after the reply before it. A request arrives when it is sent.

    Requests that are due at one instant go in the order in which their times became known: a first turn's
    when the first turn before it was sent, and a later turn's when the reply before it ended.
    """

    def __init__(self, clock: Clock, trace: Trace, send: Callable[[Request], None]) -> None:
        self.requests: list[Request] = []
        """By id, as is `rows`."""
        self.rows: list[int] = []
        self.reported = range(0)
        """The ids that a result has a row for."""
        self.measured = range(NEVER, NEVER)
        """Once the warm-up is over: the server is measured while so many requests have ended."""
        self.ran_out = False
        """Whether a request was ever due with no client free."""
        self._clock, self._send = clock, send
        self._ranks = count()
        self._times_ps: list[int] = [ns * PS_PER_NS for ns in trace.arrival_ns.tolist()]
        """Of each row: when it is due, or for a later turn its think time."""
        self._replies_to: dict[int, list[int]] = {}
        for row, parent in enumerate(trace.parent.tolist()):
            if parent != NO_PARENT:
                self._replies_to.setdefault(parent, []).append(row)

    @abstractmethod
    def answer(self, request: Request) -> None:
        """The request has just finished, or been rejected."""

    def is_warmup(self, request: Request) -> bool:
        """Whether a request that was sent is one of the `num_warmups`, or is not reported."""
        return request.id not in self.reported

    def _alarm(self, delay_ps: int) -> simpy.Event:
        return Alarm(self._clock, self._clock.now + delay_ps, ARRIVAL + next(self._ranks))


class TraceClients(Clients):
    """Each row is sent once, and a first turn at its time.

    With `max_concurrency` there are only so many clients, and a first turn waits for one to end its
    conversation. After `num_warmups` requests, what is measured of the server depends on the load:

        at their times   from when the next is sent, until the last is
        all at once      the rest are held back until those have ended, as in vLLM's benchmark; to the end
        closed loop      from when so many have ended, and one of each client, until the last is begun
    """

    def __init__(
        self, clock: Clock, trace: Trace, requests: list[Request], load: Load, send: Callable[[Request], None]
    ) -> None:
        super().__init__(clock, trace, send)
        self.requests, self.reported, self.rows = requests, range(len(trace)), list(range(len(trace)))
        self._load, self._num_warmups = load, load.num_warmups or 0
        self._warmups: set[Request] = set()
        self._num_ended, self._num_to_begin = 0, len(trace.arrival_order())
        self._num_sent = self._num_measured = self._num_ended_in_warmup = 0
        self._holds_back = not (trace.span_s or load.max_concurrency)
        self._held_back: list[int] = []
        if load.is_warm_loop:
            at_once = 0 if trace.span_s else min(load.max_concurrency or NEVER, self._num_to_begin)
            self.measured = range(max(self._num_warmups, at_once), NEVER)
        self._idle = load.max_concurrency or NEVER
        self._backlog: deque[int] = deque()
        self._openers = trace.openers() if load.max_concurrency else []
        self._turns_left = Counter(self._openers)
        clock.process(self._first_turns(trace.arrival_order().tolist()))

    def _first_turns(self, rows: list[int]) -> Process:
        for row in rows:
            if self._times_ps[row] > self._clock.now:
                yield self._alarm(self._times_ps[row] - self._clock.now)
            if self._idle:
                self._idle -= 1
                self._begin(row)
            else:
                self._backlog.append(row)
                self.ran_out = True

    def is_warmup(self, request: Request) -> bool:
        return request in self._warmups

    def answer(self, request: Request) -> None:
        self._num_ended += 1
        if self._num_ended == self._num_warmups:
            for row in self._held_back:
                self._after(0, self._send_row, row)
        for reply in self._replies_to.get(request.id, ()):
            self._after(self._times_ps[reply], self._send_row, reply)
        if self._openers:
            self._turns_left[opener := self._openers[request.id]] -= 1
            if not self._turns_left[opener]:
                if self._backlog:
                    self._after(0, self._begin, self._backlog.popleft())
                else:
                    self._idle += 1

    def _after(self, delay_ps: int, send: Callable[[int], None], row: int) -> None:
        def process(due: simpy.Event) -> Process:
            yield due
            send(row)

        self._clock.process(process(self._alarm(delay_ps)))

    def _begin(self, row: int) -> None:
        """Send a first turn. After the last, a closed loop drains."""
        self._num_to_begin -= 1
        if self._load.is_warm_loop and not self._num_to_begin:
            self.measured = range(self.measured.start, self._num_ended)
            if len(self.measured) < (least := (self.ran_out and self._load.max_concurrency) or 1):
                raise InputError(
                    f"--num-warmups {self._num_warmups} leaves too little to measure: {len(self.measured):,} "
                    f"requests end between the warm-up and the time when the clients run out of work, and it "
                    f"takes {least:,}. Raise --num-requests, or lower --num-warmups or --max-concurrency."
                )
        self._send_row(row)

    def _send_row(self, row: int) -> None:
        if len(self._warmups) < self._num_warmups:
            self._warmups.add(self.requests[row])
        elif self._holds_back and self._num_ended < self._num_warmups:
            self._held_back.append(row)
            return
        elif not self._load.is_warm_loop and self._clock.now >= self._load.warmup_ps:
            if not self._num_measured:
                self._num_ended_in_warmup = self._num_ended
            self._num_measured += 1
            self.measured = range(self._num_ended if self._ends_measuring else NEVER)
        self._num_sent += 1
        self._send(self.requests[row])

    @property
    def _ends_measuring(self) -> bool:
        """Whether the request being sent is the last at a rate or at a trace's times, after a warm-up.

        The drain that follows is left out if about as many have ended since the warm-up as were sent. If not,
        the server never settled, and what it did before the drain says nothing of its rate.
        """
        is_open = self._load.warms_up and not (self._load.max_concurrency or self._holds_back)
        has_settled = self._num_ended - self._num_ended_in_warmup > _SETTLED * self._num_measured
        return is_open and has_settled and self._num_sent + 1 == len(self.requests)
