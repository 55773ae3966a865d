"""A tier's policies by name, in the `NAME:key=value,...` form of `--kv-offloading-policy`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from jsim.allocators.plugins import Catalog, digests, split_settings
from jsim.cache.offload.blocks import HostBlocks
from jsim.cache.offload.policy import TierPolicy
from jsim.config.settings import defaults_of, keywords, read_settings
from jsim.policies.eviction import EvictionOrder
from jsim.policies.rules import Rules

TIER_POLICIES = {"lru": "jsim.cache.offload.lru:TierLru", "arc": "jsim.cache.offload.arc:TierArc"}
_NO_ORDERS = Catalog[EvictionOrder]("eviction order", EvictionOrder, "jsim.eviction_orders", {})


@dataclass(frozen=True)
class TierPolicySpec:
    """Calling it makes one."""

    name: str
    kind: type[TierPolicy] | type[EvictionOrder]
    options: Mapping[str, Any]
    digests: Mapping[str, str]

    @classmethod
    def parse(cls, text: str, orders: Catalog[EvictionOrder] = _NO_ORDERS) -> Self:
        """`lru` and `arc` are vLLM's. Any other name is looked up among the `orders`."""
        name, settings = split_settings(text)
        catalog: Catalog[Any] = copy(orders)
        catalog.built_in = {**orders.built_in, **TIER_POLICIES}
        parameters = keywords(kind := catalog.find(name))
        if issubclass(kind, EvictionOrder) and kind.takes_alpha:
            parameters["alpha"] = keywords(Rules)["alpha"]
        options = defaults_of(parameters, name) | read_settings(settings, parameters, name)
        return cls(name, kind, options, digests(name))

    @property
    def oracle(self) -> bool:
        return issubclass(self.kind, EvictionOrder) and self.kind.oracle

    def __call__(self, blocks: HostBlocks) -> TierPolicy:
        if issubclass(self.kind, TierPolicy):
            return self.kind(blocks)
        from jsim.cache.offload.ordered import OrderedPolicy

        return OrderedPolicy(blocks, self.name, self.kind, self.options)

    def describe(self) -> dict[str, Any]:
        """For a result."""
        files = {"sha256": dict(self.digests)} if self.digests else {}
        oracle = {"oracle": True} if self.oracle else {}
        return {"name": self.name, "options": dict(self.options)} | files | oracle
