"""Who sends a trace's requests, and when."""

from collections import Counter, deque
from collections.abc import Callable, Generator
from heapq import heappop, heappush

import simpy

from jsim.traces.trace import NO_PARENT, Trace
from jsim.units import NEVER, PS_PER_NS

Process = Generator[simpy.Event, None, None]

NO_ARRIVAL = 1 << 256
"""Later than any time: `NEVER` picoseconds are only days."""


class Clients:
    """A client sends a first turn at its time, and each later one a think time after the reply before it.

    With `max_concurrency` there are only so many clients, and a first turn waits for one to end its
    conversation. A request arrives when it is sent.
    """

    def __init__(
        self, env: simpy.Environment, trace: Trace, max_concurrency: int | None, send: Callable[[int], None]
    ) -> None:
        self.arrival_ps: list[int] = [ns * PS_PER_NS for ns in trace.arrival_ns.tolist()]
        """For a later turn, its think time until it has been sent."""
        self.next_arrival_ps = 0
        """The next that is known. A finish may bring an earlier one."""
        self._env = env
        self._send = send
        self._next_scheduled_ps = 0
        self._due: list[int] = []  # a heap of the times that finishes have set
        self._replies_to: dict[int, list[int]] = {}
        for row, parent in enumerate(trace.parent.tolist()):
            if parent != NO_PARENT:
                self._replies_to.setdefault(parent, []).append(row)
        self._idle = max_concurrency or NEVER
        self._backlog: deque[int] = deque()
        self._openers = trace.openers() if max_concurrency else []
        self._turns_left = Counter(self._openers)
        env.process(self._first_turns(trace.arrival_order().tolist()))

    def _first_turns(self, rows: list[int]) -> Process:
        now_ps = 0
        for row in rows:
            if (due_ps := self.arrival_ps[row]) > now_ps:
                self._next_scheduled_ps = due_ps
                self._look_ahead()
                yield self._env.timeout(due_ps - now_ps)
                now_ps = due_ps
            if self._idle:
                self._idle -= 1
                self._send(row)
            else:
                self._backlog.append(row)
        self._next_scheduled_ps = NO_ARRIVAL
        self._look_ahead()

    def answer(self, row: int, now_ps: int) -> None:
        """The request has finished, or has been rejected."""
        for reply in self._replies_to.pop(row, ()):
            self._send_at(reply, now_ps + self.arrival_ps[reply])
        if self._openers:
            self._turns_left[opener := self._openers[row]] -= 1
            if not self._turns_left[opener]:
                if self._backlog:
                    self._send_at(self._backlog.popleft(), now_ps)
                else:
                    self._idle += 1

    def _send_at(self, row: int, time_ps: int) -> None:
        def send(_: simpy.Event) -> None:
            heappop(self._due)
            self._look_ahead()
            self._send(row)

        self.arrival_ps[row] = time_ps
        heappush(self._due, time_ps)
        self._look_ahead()
        self._env.timeout(time_ps - self._env.now).callbacks.append(send)

    def _look_ahead(self) -> None:
        scheduled = self._next_scheduled_ps
        self.next_arrival_ps = min(self._due[0], scheduled) if self._due else scheduled
