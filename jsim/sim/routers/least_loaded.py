"""By the count of requests."""

from jsim.request import Request
from jsim.sim.routers.arrays import Counts, lowest_after
from jsim.sim.routers.base import Router


class LeastLoaded(Router):
    """The replica with the fewest requests in flight, by the router's own count. Equals take turns.

    Args:
        max_age_s: Go instead by the running and waiting requests that the replicas have reported, up to so
            long ago. A burst between two reports can then all go to one replica.
    """

    draws = False

    def __init__(self, *, max_age_s: float | None = None) -> None:
        self._max_age_s, self._last = max_age_s, -1

    def start(self) -> None:
        if self._max_age_s is None:
            self._in_flight = self.replicas.requests_in_flight()
        else:
            self._read_metrics = self.replicas.metrics(self._max_age_s)

    def route(self, request: Request) -> int:
        self._last = lowest_after(self._loads(), self._last)
        return self._last

    def _loads(self) -> Counts:
        if self._max_age_s is None:
            return self._in_flight
        metrics = self._read_metrics()
        return metrics.running + metrics.waiting
