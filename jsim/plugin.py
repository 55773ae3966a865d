"""What a plug-in is written against: an allocator, an eviction order, a scheduling policy or a router.

docs/plugins.md is the guide. Later releases keep the names in `__all__`, and the members that it names.
`Pages` is a NumPy array of page ids, and `Keys` one of their keys, which say what prefix each holds.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from jsim.allocators.base import Allocator, PageGroup, Setup, Usage
from jsim.allocators.layouts import page_groups
from jsim.allocators.pool import Pool
from jsim.allocators.registry import ALLOCATORS, EVICTION_ORDERS
from jsim.policies.eviction import EvictionOrder, EvictionSetup
from jsim.policies.pages import Keys, Pages, prefix_lengths
from jsim.request import Request
from jsim.sim.routers.base import Router
from jsim.sim.routers.feed import Listener
from jsim.sim.routers.index import PrefixIndex
from jsim.sim.routers.registry import ROUTERS
from jsim.sim.routers.view import ReplicaView
from jsim.sim.scheduling_policies import SCHEDULING_POLICIES, SchedulingPolicy

__all__ = [
    "Allocator",
    "EvictionOrder",
    "EvictionSetup",
    "Keys",
    "Listener",
    "PageGroup",
    "Pages",
    "Pool",
    "PrefixIndex",
    "ReplicaView",
    "Request",
    "Router",
    "SchedulingPolicy",
    "Setup",
    "Usage",
    "page_groups",
    "prefix_lengths",
    "register",
]

_Plugin = TypeVar("_Plugin", bound=type[Allocator | EvictionOrder | SchedulingPolicy | Router])


def register(name: str) -> Callable[[_Plugin], _Plugin]:
    """A class decorator that gives a plug-in a name in this process, as in a notebook. A file needs none."""

    def decorate(plugin: _Plugin) -> _Plugin:
        bases = getattr(plugin, "__mro__", ())
        others: list[Any] = [EVICTION_ORDERS, SCHEDULING_POLICIES, ROUTERS]
        catalog: Any = next((each for each in others if each.base in bases), ALLOCATORS)
        catalog.register(name, plugin)
        return plugin

    return decorate
