"""Who sends a trace's requests, and when."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TypeVar

import simpy

from jsim.errors import InputError
from jsim.request import Request
from jsim.sim.clock import ARRIVAL, Alarm, Clock, Process
from jsim.traces.trace import UNTIMED, Stream, Trace
from jsim.units import NEVER, PS_PER_NS, PS_PER_S

_SETTLED = 0.8

_Item = TypeVar("_Item")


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

    @property
    def sessions(self) -> int:
        """Of a stream that keeps so many under way, and else 0."""
        return (self.stream and self.stream.sessions) or 0

    @cached_property
    def warmup_ps(self) -> int:
        return round((self.warmup_s or 0) * PS_PER_S)


class Clients(ABC):
    """A later turn is never sent before the replies that it waits for. A request arrives when it is sent.

    Requests that are due at one instant go in the order in which their times became known: when the row
    before came due, for those that go at a trace's times, and otherwise when the last awaited reply ended.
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
        self._think_ps: list[int] = [ns * PS_PER_NS for ns in trace.think_ns.tolist()]
        self._awaited_by = trace.awaited()
        self._followers: dict[int, list[int]] = {}
        """By row, the turns that wait for its reply."""
        for row, awaited in self._awaited_by.items():
            for each in awaited:
                self._followers.setdefault(each, []).append(row)

    @abstractmethod
    def answer(self, request: Request) -> None:
        """The request has just finished, or been rejected."""

    def is_warmup(self, request: Request) -> bool:
        """Whether a request that was sent is one of the `num_warmups`, or is not reported."""
        return request.id not in self.reported

    def _alarm(self, delay_ps: int) -> simpy.Event:
        return Alarm(self._clock, self._clock.now + delay_ps, ARRIVAL + next(self._ranks))

    def _after(self, delay_ps: int, act: Callable[[_Item], None], item: _Item) -> None:
        def process(due: simpy.Event) -> Process:
            yield due
            act(item)

        self._clock.process(process(self._alarm(delay_ps)))


class TraceClients(Clients):
    """Each row is sent once: at its time if it has one, and else a think time after its replies.

    With `max_concurrency` there are only so many clients. A row with a time waits for one, and keeps it for
    the turns that follow by think times. After `num_warmups` requests, what is measured of the server depends
    on the load:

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
        self._client_of = trace.last_timed() if load.max_concurrency else []
        self._turns_left = Counter(self._client_of)
        self._times_ns: list[int] = trace.arrival_ns.tolist()
        self._num_awaited = {
            row: len(awaited) + (self._times_ns[row] != UNTIMED) for row, awaited in self._awaited_by.items()
        }
        """By later turn: the replies that it still waits for, and its own time."""
        clock.process(self._keep_times(trace.arrival_order().tolist()))

    def _keep_times(self, rows: list[int]) -> Process:
        for row in rows:
            if (delay_ps := self._times_ns[row] * PS_PER_NS - self._clock.now) > 0:
                yield self._alarm(delay_ps)
            if row not in self._num_awaited or self._ends_wait(row):
                self._find_client(row)

    def _ends_wait(self, row: int) -> bool:
        """Count off one thing that a turn waits for, and say whether it was the last."""
        self._num_awaited[row] -= 1
        return not self._num_awaited[row]

    def _find_client(self, row: int) -> None:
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
        for row in filter(self._ends_wait, self._followers.get(request.id, ())):
            if self._times_ns[row] == UNTIMED:
                self._after(self._think_ps[row], self._send_row, row)
            else:
                self._after(0, self._find_client, row)
        if self._client_of:
            self._turns_left[client := self._client_of[request.id]] -= 1
            if not self._turns_left[client]:
                if self._backlog:
                    self._after(0, self._begin, self._backlog.popleft())
                else:
                    self._idle += 1

    def _begin(self, row: int) -> None:
        """Send a row that has a time. After the last, a closed loop drains."""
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
            is_last = self._num_sent + 1 == len(self.requests)
            self.measured = range(self._num_ended if is_last and self._ends_measuring else NEVER)
        self._num_sent += 1
        self._send(self.requests[row])

    @property
    def _ends_measuring(self) -> bool:
        """Whether sending the last request does. It may at a rate or at a trace's times, after a warm-up.

        The drain that follows is left out if about as many have ended since the warm-up as were sent. If not,
        the server never settled, and what it did before the drain says nothing of its rate.
        """
        is_open = self._load.warms_up and not (self._load.max_concurrency or self._holds_back)
        has_settled = self._num_ended - self._num_ended_in_warmup > _SETTLED * self._num_measured
        return is_open and has_settled
