"""By chance."""

from jsim.request import Request
from jsim.sim.routers.base import Router


class AtRandom(Router):
    """Any replica, with the same chance."""

    def route(self, request: Request) -> int:
        return self.replicas.random.randrange(self.replicas.count)
