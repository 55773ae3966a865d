"""A served model's page groups, as the tier deals with them."""

import math
from copy import copy
from dataclasses import replace

from jsim.cache.group import Group
from jsim.cache.manager import KVCacheManager
from jsim.cache.offload.layout import HostGroup
from jsim.cache.offload.tier import OffloadTier
from jsim.errors import InputError
from jsim.policies.layer import LayerPolicy
from jsim.policies.state import NO_CHECKPOINTS
from jsim.request import Request
from jsim.units import NEVER, ceil_div


class OffloadedGroup:
    def __init__(
        self, number: int, gpu: Group, host: HostGroup, page_bytes: int, *, has_region: bool
    ) -> None:
        self.number, self.gpu, self.host = number, gpu, host
        self.page_bytes = page_bytes
        """What is copied of a page, on each GPU."""
        self.has_region = has_region
        """Whether a page that has been freed keeps what it holds until that very page is taken again."""
        self.is_state = gpu.policy.in_place
        self.is_window = not (self.is_state or gpu.policy.keeps_all)
        self.reach = NEVER if gpu.policy.reach == NEVER else ceil_div(gpu.policy.reach, host.block_size)
        """How many blocks before a hit must be there."""
        self.retaining = None if self.is_state else _retaining(gpu.policy, gpu.block_size, host.block_size)
        """What chooses the pages that are worth storing, unless all are."""

    def resume_slots(self, request: Request, tokens: int) -> range:
        """Those that a request has once it has loaded so many tokens."""
        policy, size = self.gpu.policy.of(request), self.gpu.block_size
        return range(policy.resume_slots(tokens, size).start, policy.slots_for(tokens, size))

    def resume_blocks(self, request: Request, tokens: int) -> range:
        """The host blocks that those are loaded from."""
        if self.is_state:
            return range((stop := tokens // self.host.block_size) - 1, stop)
        slots, pages = self.resume_slots(request, tokens), self.host.pages_per_block
        return range(slots.start // pages, ceil_div(slots.stop, pages))


def offloaded_groups(cache: KVCacheManager, tier: OffloadTier) -> list[OffloadedGroup]:
    allocator = cache.allocator
    if cache.trims_prefills:
        raise InputError(
            "trim_prefill gives most of a prompt no pages, so there is nothing to offload. Set it to false."
        )
    if any(group.policy.retention is NO_CHECKPOINTS for group in cache.groups):
        raise InputError(
            "a model with state layers can load a prefix only from a checkpoint, and here none is saved. "
            "Offloading needs --enable-prefix-caching, and a checkpoint other than 0."
        )
    return [
        OffloadedGroup(
            number,
            cache.groups[number],
            host,
            pages.page_bytes - pages.padding_bytes,
            has_region=allocator.region(number) is not None,
        )
        for number, pages in enumerate(allocator.layout)
        if (host := tier.groups.get(allocator.first_group + number))
    ]


def _retaining(policy: LayerPolicy, page_size: int, block_size: int) -> LayerPolicy | None:
    """A window is kept as it is on the GPU, but below the positions at which a block ends."""
    policy, retention = copy(policy), policy.retention
    alignment = math.lcm(retention.alignment, block_size)
    every = max(retention.every, block_size) if retention.every <= retention.alignment else retention.every
    policy.retention = replace(retention, alignment=alignment, every=every)
    return None if policy.retains_all(page_size) else policy
