"""In turn."""

from jsim.request import Request
from jsim.sim.routers.base import Router


class RoundRobin(Router):
    """In turn, by order of arrival, from replica 0."""

    def route(self, request: Request) -> int:
        self.turn = (self.turn + 1) % len(self.engines)
        return self.turn
