"""Conservation in an offload tier: its ledger, recounted from the keys and the copies under way."""

from collections import Counter

import numpy as np

from jsim.cache.index import group_of
from jsim.cache.offload.copies import Copy
from jsim.cache.offload.tier import OffloadTier
from jsim.sim.invariants.case import Case
from jsim.sim.invariants.ledger_audit import LedgerAudit
from jsim.sim.invariants.stepper import require
from jsim.sim.span import Span


class TierAudit(LedgerAudit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._copies: dict[Copy, int] = {}
        """Each with its replica."""

    def copy_began(self, replica: int, copy: Copy, ready_ps: int) -> None:
        self._copies[copy] = replica

    def copy_ended(self, replica: int, copy: Copy) -> None:
        self.recount_tier(replica)
        del self._copies[copy]

    def ran(self, span: Span) -> None:
        super().ran(span)
        self.recount_tier(span.replica)

    def recount_tier(self, replica: int) -> None:
        if offloader := self.cluster.engines[replica].offloader:
            _recount(offloader.tier, [copy for copy, where in self._copies.items() if where == replica])


def _recount(tier: OffloadTier, copies: list[Copy]) -> None:
    blocks, counted = tier.blocks, Counter(free=tier.config.size_bytes)
    locks = Counter(block for copy in copies for block in copy.ids.tolist())
    storing = {block for copy in copies if not copy.is_load for block in copy.ids.tolist()}
    keys = blocks.keys[held := np.flatnonzero(blocks.keys)]
    require(len(set(keys.tolist())) == len(keys), "the tier has a block twice")
    require(locks.keys() <= set(held.tolist()), "a block was evicted while it was being copied")
    require(all(locks[block] == 1 for block in storing), "a block is copied while it is being stored")
    for block, number in zip(held.tolist(), group_of(keys, blocks.num_groups).tolist(), strict=True):
        group, state = (
            tier.groups[number],
            "storing" if block in storing else "loading" if block in locks else "cached",
        )
        counted.update({state: group.size_bytes - group.padding_bytes, "padding": group.padding_bytes})
        counted["free"] -= group.size_bytes
    usage = blocks.usage()._asdict()
    require(counted["free"] >= 0, "the tier holds more than its size")
    require(Counter(usage) == counted, f"the tier's usage is {usage}, and its blocks come to {dict(counted)}")
