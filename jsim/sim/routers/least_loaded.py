"""By the count of requests."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from jsim.request import Request
from jsim.sim.routers.arrays import Counts, lowest_after
from jsim.sim.routers.base import Router


class LeastLoaded(Router):
    """The replica with the fewest requests. Equals take turns.

    Args:
        load: `in-flight` is the router's own count. `reported` is the running and waiting requests that the
            replicas last reported, so that a burst between two reports can all go to one.
        max_age_s: How old the reports may be. vLLM's replicas send theirs every 0.1 s.
    """

    draws = False

    def __init__(
        self, *, load: Literal["in-flight", "reported"] = "in-flight", max_age_s: float = 0.1
    ) -> None:
        self._is_reported, self._max_age_s, self._last = load == "reported", max_age_s, -1

    @staticmethod
    def without_effect(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if options["load"] != "reported":
            yield "max_age_s", "it is only for load=reported"

    def start(self) -> None:
        if self._is_reported:
            self._read_metrics = self.replicas.metrics(self._max_age_s)
        else:
            self._in_flight = self.replicas.requests_in_flight()

    def route(self, request: Request) -> int:
        self._last = lowest_after(self._loads(), self._last)
        return self._last

    def _loads(self) -> Counts:
        if not self._is_reported:
            return self._in_flight
        metrics = self._read_metrics()
        return metrics.running + metrics.waiting
