"""The offload tier's blocks in host memory, and the copies between them and the pool.

              as a copy begins                               as it ends
    store     its pages are read, and its blocks poisoned    its blocks are written
    load      its pages are poisoned                         its blocks are read, and its pages written

So whoever reads either before the copy has ended gets poison. Nothing here is timed, so on a GPU every copy
is on the steps' stream and blocks the host, which thus never touches memory that a copy is using.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from jsim.cache.manager import KVCacheManager
from jsim.cache.offload.copies import Copy
from jsim.cache.offload.tier import OffloadTier
from jsim.gpu_validate.memory.poison import Poison
from jsim.gpu_validate.memory.pool import Pool
from jsim.policies.pages import NO_KEY


class HostMemory:
    """In a block a page's parts follow each other, so it can be loaded into one that lies otherwise."""

    def __init__(self, tier: OffloadTier, cache: KVCacheManager, pool: Pool, poison: Poison) -> None:
        self._tier, self._cache, self._pool, self._poison = tier, cache, pool, poison
        self._block_bytes = max(group.size_bytes for group in tier.groups.values())
        self._blocks: dict[int, Tensor] = {}
        """By id, from its first use. Any group may get any id."""
        self._written: set[int] = set()
        self._on_link: dict[Copy, list[Tensor]] = {}
        """What each store has read."""

    def begin(self, copy: Copy) -> None:
        """A finished request's last store goes by where its pages lay, as others may have taken them."""
        if copy.is_load:
            self._poison.spread(self._cache)  # now, as later it would spoil what is loaded over a freed page
            for parts, _ in self._pages(copy):
                for part in parts:
                    part.fill_(self._poison.filler)
            return
        evicted = {block for block in self._written if self._tier.blocks.keys[block] == NO_KEY}
        for block in evicted.union(copy.ids.tolist()):
            self._block(block).fill_(self._poison.filler)
            self._written.discard(block)
        self._on_link[copy] = [torch.cat(parts) for parts, _ in self._pages(copy)]

    def end(self, copy: Copy) -> None:
        if copy.is_load:
            for parts, on_host in self._pages(copy):
                sizes = list(map(len, parts))
                arrived = on_host[: sum(sizes)].to(self._pool.bytes.device)
                for part, values in zip(parts, arrived.split(sizes), strict=True):
                    part.copy_(values)
            return
        for on_host, read in zip(self._places(copy), self._on_link.pop(copy), strict=True):
            on_host[: len(read)].copy_(read)
        self._written.update(copy.ids.tolist())

    def _pages(self, copy: Copy) -> Iterator[tuple[list[Tensor], Tensor]]:
        """Each page's parts in the pool, and its place on the host."""
        pages = ((part.group.number, page) for part in copy.parts for page in part.pages.tolist())
        for (group, page), on_host in zip(pages, self._places(copy), strict=True):
            spans = self._poison.spans(group, page)
            yield [self._pool.bytes[start : start + size] for start, size in spans], on_host

    def _places(self, copy: Copy) -> Iterator[Tensor]:
        for group, slots, _, ids, _ in copy.parts:
            size = self._cache.allocator.layout[group.number].page_bytes
            for slot, block in zip(slots.tolist(), ids.tolist(), strict=True):
                yield self._block(block).narrow(0, slot % group.host.pages_per_block * size, size)

    def _block(self, block: int) -> Tensor:
        if block not in self._blocks:
            memory = torch.empty(self._block_bytes, dtype=torch.uint8, pin_memory=self._pool.bytes.is_cuda)
            self._blocks[block] = memory.fill_(self._poison.filler)
        return self._blocks[block]
