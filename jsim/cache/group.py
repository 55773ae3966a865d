"""What all requests' tables in one page group have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from jsim.allocators.base import Allocator
from jsim.cache.index import PrefixIndex
from jsim.cache.refcounts import RefCounts
from jsim.policies.layer import LayerPolicy


@dataclass(frozen=True)
class Readers:
    """For the ledger: how many requests read each page in a layer group that does not read all it holds."""

    policy: LayerPolicy
    counts: RefCounts
    page_bytes: int


class Group:
    def __init__(self, allocator: Allocator, number: int, model_policies: Sequence[LayerPolicy]) -> None:
        layout, num_pages = allocator.layout[number], len(allocator.keys)
        self.policy = layout.policy
        self.block_size = layout.block_size
        self.prefix_caching = allocator.prefix_caching and self.policy.reusable
        self.index = PrefixIndex(allocator.keys, self.block_size, number, len(allocator.layout))
        self.holders = RefCounts(num_pages)
        self.unready: set[int] = set()
        """Checkpoints that this step saves. Unlike keys and values, they cannot be read within it."""
        self.readers: list[Readers] = []
        self.token_bytes = 0
        """What a decoded token fills in a table of this group."""
        self._always_read_bytes = 0
        for index in layout.layer_groups:
            policy, entry_bytes = model_policies[index], allocator.setup.groups[index].entry_bytes
            self.token_bytes += entry_bytes * self.policy.per_token
            if policy.reads_all:
                self._always_read_bytes += self.block_size * entry_bytes
            elif self.prefix_caching and not policy.in_place:
                self.readers.append(Readers(policy, RefCounts(num_pages), self.block_size * entry_bytes))

    def reread_bytes(self) -> int:
        """A page's bytes for each reader of it beyond the first."""
        total = self.holders.surplus * self._always_read_bytes
        for readers in self.readers:
            total += readers.counts.surplus * readers.page_bytes
        return total
