"""What a plug-in is written against: an allocator, or an eviction order. docs/plugins.md is the guide.

Like the names in `jsim` itself, those in `__all__` are public, and later releases keep them.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from jsim.allocators.base import Allocator, PageGroup, Setup
from jsim.allocators.layouts import page_groups
from jsim.allocators.pool import Pool
from jsim.allocators.registry import ALLOCATORS, EVICTION_ORDERS
from jsim.policies.eviction import EvictionOrder, EvictionSetup
from jsim.policies.pages import Keys, Pages, prefix_lengths
from jsim.step import Request

__all__ = [
    "Allocator",
    "EvictionOrder",
    "EvictionSetup",
    "Keys",
    "PageGroup",
    "Pages",
    "Pool",
    "Request",
    "Setup",
    "page_groups",
    "prefix_lengths",
    "register",
]

_Plugin = TypeVar("_Plugin", bound=type[Allocator] | type[EvictionOrder])


def register(name: str) -> Callable[[_Plugin], _Plugin]:
    """A class decorator that names a plug-in for this process, as in a notebook. A file needs none."""

    def decorate(plugin: _Plugin) -> _Plugin:
        catalog: Any = EVICTION_ORDERS if EvictionOrder in getattr(plugin, "__mro__", ()) else ALLOCATORS
        catalog.register(name, plugin)
        return plugin

    return decorate
