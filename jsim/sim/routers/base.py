"""The contract of a router."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from jsim.request import Request
from jsim.sim.engine import Engine


class Router(ABC):
    """It is asked as a request arrives."""

    def join(self, engines: Sequence[Engine]) -> None:
        self.engines, self.turn = engines, -1

    @abstractmethod
    def route(self, request: Request) -> int: ...
