"""In turn."""

from jsim.request import Request
from jsim.sim.routers.base import Router


class RoundRobin(Router):
    """In turn, by order of arrival, from replica 0."""

    draws = False
    _last = -1

    def route(self, request: Request) -> int:
        self._last = (self._last + 1) % self.replicas.count
        return self._last
