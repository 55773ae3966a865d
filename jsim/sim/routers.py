"""Which replica serves a request."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import cycle

from jsim.request import Request
from jsim.sim.engine import Engine


class Router(ABC):
    """It is asked as a request arrives.

    It may read what a server reports, all of which is as of that instant: an engine's `load` and `usage`, and
    its cache's `lookup`. A running request's own counts are not for it: they lag in a decode run.
    """

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.engines = engines

    @abstractmethod
    def route(self, request: Request) -> Engine: ...


class RoundRobin(Router):
    """In turn, by order of arrival, from replica 0."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        super().__init__(engines)
        self._turns = cycle(engines)

    def route(self, request: Request) -> Engine:
        return next(self._turns)
