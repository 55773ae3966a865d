"""A request's copy between its pages and the tier."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jsim.cache.offload.groups import OffloadedGroup
from jsim.cache.token_table import TokenTable
from jsim.policies.pages import Pages
from jsim.request import Request


class Part(NamedTuple):
    """Of one group, with an entry for each page."""

    group: OffloadedGroup
    slots: Pages
    """In the request's table. A state's is the number of its block."""
    pages: Pages
    ids: Pages
    """Of the host block, in which the page is the `slot % pages_per_block`-th."""
    table: TokenTable | None

    def has_lost_pages(self, request: Request) -> bool:
        """Whether the request has let go of any that is not cached now, and that may thus be taken again."""
        gpu = self.group.gpu
        if not self.table:
            length = (self.slots.item() + 1) * self.group.host.block_size
            return gpu.keys.item(self.pages.item()) != gpu.points.key(request, length)
        if self.table.first <= self.slots.item(0):
            return False
        freed = slice(self.slots.searchsorted(self.table.first))
        return bool(
            np.count_nonzero(gpu.keys[self.pages[freed]] != gpu.index.keys_of(request, self.slots[freed]))
        )


@dataclass(slots=True, eq=False)
class Copy:
    """Its sizes are those of each GPU, which has a link of its own."""

    request: Request
    is_load: bool
    parts: list[Part]
    ids: Pages
    """Of all its host blocks."""
    size_bytes: int
    num_copies: int
    """The contiguous pieces that it is made of."""
    end_ps: int = 0

    @property
    def keeps_its_pages(self) -> bool:
        """Whether the request holds them all, and will until it stops."""
        return all(table and table.policy.keeps_all and table.first < table.end for *_, table in self.parts)

    @property
    def has_lost_pages(self) -> bool:
        return any(part.has_lost_pages(self.request) for part in self.parts)
