"""Routers by name."""

from dataclasses import dataclass
from typing import Any, Self

from jsim.sim.routers.base import Router
from jsim.sim.routers.round_robin import RoundRobin


@dataclass(frozen=True)
class RouterSpec:
    """What `NAME:key=value,...` names. Calling it makes a router."""

    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(text)

    def __call__(self) -> Router:
        return RoundRobin()

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "options": {}}
