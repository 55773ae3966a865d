"""What all requests' tables in one page group have in common."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from jsim.allocators.base import Allocator
from jsim.allocators.model_share import whole_of
from jsim.cache.index import PrefixIndex
from jsim.cache.points import PointIndex
from jsim.cache.refcounts import RefCounts, Rereads
from jsim.policies.chains import Chains
from jsim.policies.layer import LayerPolicy
from jsim.policies.likely import Likely
from jsim.policies.pages import Pages
from jsim.request import Request


class Readers:
    """For the ledger: how many requests read each page in a layer group that does not read all it holds."""

    def __init__(self, policy: LayerPolicy, counts: RefCounts, rereads: Rereads, entry_bytes: int) -> None:
        self.policy, self.counts = policy, counts
        self._rereads, self._entry_bytes = rereads, entry_bytes

    def add(self, pages: Pages, unfilled: NDArray[np.int64] | None) -> None:
        self._rereads.size_bytes -= self._shared_bytes(pages, unfilled)
        self.counts.add(pages)

    def drop(self, pages: Pages, unfilled: NDArray[np.int64] | None) -> None:
        self.counts.drop(pages)
        self._rereads.size_bytes += self._shared_bytes(pages, unfilled)

    def _shared_bytes(self, pages: Pages, unfilled: NDArray[np.int64] | None) -> int:
        """Of the positions that nobody reads, in those of the pages that another request has."""
        return (
            0 if unfilled is None else int(unfilled[self.counts.referenced(pages)].sum()) * self._entry_bytes
        )


class Group:
    def __init__(
        self,
        allocator: Allocator,
        number: int,
        model_policies: Sequence[LayerPolicy],
        saving: set[int],
        rereads: Rereads,
    ) -> None:
        """`saving` gains the key of each checkpoint that the step being scheduled has yet to compute."""
        layout, num_pages = allocator.layout[number], len(allocator.keys)
        self.policy = layout.policy
        self.block_size, self.block_tables = layout.block_size, layout.block_tables
        self.prefix_caching = allocator.setup.prefix_caching and self.policy.reusable
        self.one_page_a_key = self.prefix_caching and allocator.setup.rules.allocate_first
        """Whether what a request computes again past its hit goes without a key, as a page has that one."""
        self.keys, self.key_of = allocator.keys, allocator.keys.data
        self.key_step = max(allocator.hit_alignment, self.block_size)
        """Pages get their keys when the tokens computed reach a multiple of this."""
        self.retains_all = self.policy.retains_all(self.block_size)
        self.keeps_tails = not self.policy.in_place and any(
            policy.retention.request_end and (policy.in_place or isinstance(policy.retention, Likely))
            for policy in (other.policy for other in allocator.layout)
        )
        """Whether a last, part-filled page is cached, to go with the state or the window after a request's
        last token."""
        in_keys = allocator.first_group + number, len(whole_of(allocator).layout)
        self.points = PointIndex(self.keys, *in_keys, of_states=self.policy.in_place)
        self.chains = Chains(self.keys)
        self.index = PrefixIndex(allocator.keys, self.block_size, *in_keys)
        self.saving = saving
        self.on_save: Callable[[Request, int, int], None] | None = None
        """Is told of each checkpoint that a running request gives a key: its length, and its page."""
        self.readers: list[Readers] = []
        self.token_bytes = 0
        """What a decoded token fills in a table of this group."""
        self.entry_bytes = sum(size for _, size in layout.entries(allocator.setup.groups))
        """Of one position in all of its layers, or of one state."""
        always_read_bytes = 0
        for index, entry_bytes in layout.entries(allocator.setup.groups):
            policy = model_policies[index]
            self.token_bytes += entry_bytes * self.policy.per_token
            if policy.reads_all:
                always_read_bytes += self.block_size * entry_bytes
            elif self.prefix_caching and not policy.in_place:
                counts = RefCounts(num_pages, rereads, self.block_size * entry_bytes)
                self.readers.append(Readers(policy, counts, rereads, entry_bytes))
        self.holders = RefCounts(num_pages, rereads, always_read_bytes)

    @property
    def forgetting(self) -> list[LayerPolicy]:
        """Those of its own and its readers' policies that leave pages behind as text is decoded."""
        policies = (self.policy, *(readers.policy for readers in self.readers))
        saves = self.policy.in_place and self.prefix_caching
        return [policy for policy in policies if saves or (policy.per_token and not policy.keeps_all)]
