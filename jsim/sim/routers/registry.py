"""Routers by name."""

import reprlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from jsim.allocators.plugins import Catalog, PluginSpec
from jsim.errors import InputError
from jsim.request import Request
from jsim.sim.routers.base import Router

ROUTERS: Catalog[Router] = Catalog(
    "router",
    Router,
    "jsim.routers",
    {
        "round-robin": f"{__package__}.round_robin:RoundRobin",
        "random": f"{__package__}.at_random:AtRandom",
        "least-loaded": f"{__package__}.least_loaded:LeastLoaded",
        "session": f"{__package__}.session:Session",
        "prefix": f"{__package__}.prefix:Prefix",
        "kv-aware": f"{__package__}.kv_aware:KvAware",
    },
)


class _Checked(Router):
    """A plug-in, whose -1 or True would otherwise pass for a replica."""

    def __init__(self, name: str, router: Router) -> None:
        self._name, self._router = name, router

    def start(self) -> None:
        self._router.join(self.replicas)

    def route(self, request: Request) -> int:
        replica: object = self._router.route(request)
        last = self.replicas.count - 1
        if isinstance(replica, bool) or not (isinstance(replica, Integral) and 0 <= int(replica) <= last):
            raise InputError(
                f"the router {self._name}: route must return a replica's number, from 0 to {last}, not "
                f"{reprlib.repr(replica)}."
            )
        return int(replica)


class RouterSpec(PluginSpec[Router]):
    catalog, checked = ROUTERS, _Checked


def report_age_s(router: type[Router], options: Mapping[str, Any]) -> float | None:
    """How old the loads that it sees may be, if it reads the replicas' reports."""
    return None if "max_age_s" in dict(router.without_effect(options)) else options.get("max_age_s")
