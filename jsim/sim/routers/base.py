"""The contract of a router."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from jsim.request import Request
from jsim.sim.routers.view import ReplicaView


class Router(ABC):
    """Chooses a replica for each request as it arrives. Its options are keyword-only, with defaults."""

    draws = True
    """Whether it may draw from `replicas.random`, so that the seed can change a result."""
    replicas: ReplicaView

    @staticmethod
    def without_effect(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        """Those of its options that the others leave nothing to do, and why."""
        yield from ()

    def join(self, replicas: ReplicaView) -> None:
        self.replicas = replicas
        self.start()

    def start(self) -> None:  # noqa: B027 - optional
        """Called before any request arrives, to ask `replicas` for what it will read."""

    @abstractmethod
    def route(self, request: Request) -> int:
        """A replica's number. The request is a copy, which tells nothing of its reply."""
