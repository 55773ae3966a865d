"""How much longer a hit the tier can give.

full attention   # # # # o o o o o . .      # the GPU's hit   o in the tier
a window of 2        # # . o o . o . .
                                ^ every group can resume here
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jsim.cache.index import ABSENT
from jsim.cache.offload.groups import OffloadedGroup
from jsim.cache.offload.tier import OffloadTier
from jsim.policies.layer import last_run_end, leading_run
from jsim.policies.pages import NO_PAGES, Pages
from jsim.request import Request
from jsim.units import NEVER, ceil_div


class TierHit(NamedTuple):
    tokens: int = 0
    """0 on a miss."""
    shared: int = 0
    """As far as the groups that keep everything go, if there are others too."""
    is_storing: bool = False
    """Whether the answer is not known until a store has ended."""
    is_loading: bool = False
    """Whether some of it is being loaded for another request."""


class TierLookup:
    """It changes nothing."""

    def __init__(self, tier: OffloadTier, groups: Sequence[OffloadedGroup], *, loads_whole: bool) -> None:
        """With `loads_whole` a prompt's last token is loaded too, although it is then computed again."""
        self._tier, self._loads_whole = tier, loads_whole
        self._groups = sorted(groups, key=lambda group: -group.reach)
        self._num_whole = sum(group.reach == NEVER for group in groups)

    def find(self, request: Request, own_hit: int) -> TierHit:
        """Each group in turn shortens the hit to one that it has, until all agree."""
        tokens, shared = self._longest_possible(request), 0
        if any(tokens - own_hit < group.host.block_size for group in self._groups):
            return TierHit()
        while True:
            at_start, is_storing, runs = tokens, False, []
            for turn, group in enumerate(self._groups):
                if turn == self._num_whole > 0 and not (shared or is_storing):
                    shared = tokens
                longest, ids = self._longest(request, group, own_hit, tokens)
                if np.count_nonzero(self._tier.blocks.is_storing[ids]):
                    is_storing = True
                elif (tokens := longest) - own_hit < group.host.block_size or tokens < request.text_start:
                    return TierHit(0, shared)
                runs.append(ids)
            if tokens == at_start or len(runs) == 1:
                is_loading = any(np.count_nonzero(self._tier.blocks.locks[ids]) for ids in runs)
                return TierHit(tokens, shared, is_storing, is_loading)

    def _find(
        self, request: Request, group: OffloadedGroup, start: int, stop: int, *, up_to_gap: bool
    ) -> Pages:
        return self._tier.find(request, group.host, start, stop, up_to_gap=up_to_gap)

    def _longest_possible(self, request: Request) -> int:
        tokens = request.num_tokens - (not self._loads_whole)
        for group in self._groups:
            most = tokens if group.is_state else request.num_tokens
            tokens = min(tokens, most - most % group.host.block_size)
        return tokens

    def _longest(self, request: Request, group: OffloadedGroup, own_hit: int, most: int) -> tuple[int, Pages]:
        """The longest hit that one group has, and the blocks that it rests on."""
        size = group.host.block_size
        start = own_hit // size
        if group.reach == NEVER:
            blocks = group.resume_blocks(request, most)
            start, stop = max(start, blocks.start), blocks.stop
            ids = self._find(request, group, start, stop, up_to_gap=True)
            return (most if start + len(ids) >= stop else (start + len(ids)) * size), ids
        stop = most // size if group.is_state else ceil_div(most, size)
        ids = self._find(request, group, start, stop, up_to_gap=False)
        while count := last_run_end(ids != ABSENT, group.reach):
            tokens = min(most, (start + count) * size)
            if group.is_state or self._covers(request, group, own_hit, tokens, ids[:count]):
                return tokens, ids[max(0, count - group.reach) : count]
            most = min((start + count) * size - 1, most) // size * size
            ids = ids[: most // size - start]
        return 0, NO_PAGES

    def _covers(self, request: Request, group: OffloadedGroup, own_hit: int, tokens: int, ids: Pages) -> bool:
        """Whether the blocks from the GPU's hit on have every page of the window.

        One that ends inside a block may begin a block earlier, and a block may lack its first pages.
        """
        pages, blocks = group.host.pages_per_block, self._tier.blocks
        first_slot = max(group.resume_slots(request, tokens).start, own_hit // group.gpu.block_size)
        first, unread = divmod(first_slot, pages)
        if not len(ids := ids[first - own_hit // group.host.block_size :]):
            return True
        skipped = blocks.num_skipped[ids]
        return ABSENT not in ids and skipped.item(0) <= unread and not np.count_nonzero(skipped[1:])


class StoredLookup(TierLookup):
    """As from outside the replica, which tells of a block only once its store has ended."""

    def _find(
        self, request: Request, group: OffloadedGroup, start: int, stop: int, *, up_to_gap: bool
    ) -> Pages:
        ids = super()._find(request, group, start, stop, up_to_gap=up_to_gap)
        is_stored = (ids != ABSENT) & ~self._tier.blocks.is_storing[ids]
        return ids[: leading_run(is_stored)] if up_to_gap else np.where(is_stored, ids, ABSENT)
