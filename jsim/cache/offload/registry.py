"""A tier's policies by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from jsim.cache.offload.blocks import HostBlocks
from jsim.cache.offload.lru import TierLru
from jsim.cache.offload.policy import TierPolicy


@dataclass(frozen=True)
class TierPolicySpec:
    """What `--kv-offloading-policy` names. Calling it makes one."""

    name: str
    make: Callable[[HostBlocks], TierPolicy]

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(text, {"lru": TierLru}[text])

    def __call__(self, blocks: HostBlocks) -> TierPolicy:
        return self.make(blocks)

    def describe(self) -> dict[str, Any]:
        """For a result."""
        return {"name": self.name, "options": {}}
