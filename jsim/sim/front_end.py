"""A replica's API servers, through which a request passes on its way to the engine."""

from collections.abc import Callable
from heapq import heapreplace

from jsim.request import Request
from jsim.sim.clock import ARRIVAL, Alarm, Clock
from jsim.timing.front_end import FrontEndCost


class FrontEnd:
    """Requests wait in order of arrival for a server that is free."""

    def __init__(self, clock: Clock, cost: FrontEndCost) -> None:
        self._clock, self._cost = clock, cost
        self._free_at_ps = [0] * cost.servers  # a heap
        self._work_ps = 0

    def receive(self, request: Request, pass_on: Callable[[], None]) -> None:
        work_ps = self._cost.work_ps(request)
        done_ps = max(self._clock.now, self._free_at_ps[0]) + work_ps
        heapreplace(self._free_at_ps, done_ps)
        self._work_ps += work_ps
        Alarm(self._clock, done_ps + self._cost.latency_ps, ARRIVAL).callbacks.append(lambda _: pass_on())

    @property
    def busy_ps(self) -> float:
        """Of the average server."""
        return self._work_ps / self._cost.servers
