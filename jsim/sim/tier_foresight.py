"""What an offload tier's eviction order is shown of a run."""

from collections.abc import Sequence

from jsim.allocators.model_share import whole_of
from jsim.cache.index import ABSENT
from jsim.cache.manager import KVCacheManager
from jsim.cache.offload.groups import offloaded_groups
from jsim.cache.offload.lookup import TierLookup
from jsim.cache.offload.ordered import OrderedPolicy
from jsim.cache.offload.registry import TierPolicySpec
from jsim.cache.offload.tier import OffloadTier, TierConfig
from jsim.policies.eviction import Orders
from jsim.policies.future import Future
from jsim.policies.pages import Pages, join
from jsim.request import Request
from jsim.sim.foresight import CacheForesight, clock_of, future_of, unforeseeable
from jsim.sim.served_model import ServedModel


def foresee_tier(cache: KVCacheManager, config: TierConfig) -> None:
    """Give the run a future if the tier's policy is an oracle. It is shared with the pool's."""
    policy, orders = config.policy, cache.allocator.setup.rules.evict
    if isinstance(policy, TierPolicySpec) and policy.oracle and isinstance(orders, Orders):
        orders.future = orders.future or Future()
        cache.allocator.notes.append(
            "The offload tier's eviction is an oracle: it knows the requests to come, as no real server does."
        )


def join_tier_policy(
    tier: OffloadTier, models: Sequence[ServedModel], replica: int, chunked_prefill: bool
) -> None:
    """If it is an eviction order, give it the replica's clock and any foresight."""
    if not isinstance(policy := tier.policy, OrderedPolicy):
        return
    cache, future = models[0].cache, future_of(models[0].cache)
    if policy.kind.oracle and (replica or not future):
        raise unforeseeable(f"--kv-offloading-policy {policy.name}")
    foresight = TierForesight(cache, future, chunked_prefill, tier) if future else None
    policy.start(tier, whole_of(cache.allocator).setup, clock_of(models), foresight)


class TierForesight(CacheForesight):
    """A request would hit all that it could load. What the GPU will hold by then is not foreseen."""

    def __init__(
        self, cache: KVCacheManager, future: Future, chunked_prefill: bool, tier: OffloadTier
    ) -> None:
        super().__init__(cache, future, chunked_prefill)
        self._tier, self._groups = tier, offloaded_groups(cache, tier)
        self._lookup = TierLookup(tier, self._groups, loads_whole=cache.reads_all)

    def would_hit(self, request: Request, num_pages: int) -> tuple[Pages, int]:
        hit, found = self._lookup.find(request, 0), []
        for group in self._groups if hit.tokens else ():
            blocks = group.resume_blocks(request, hit.tokens)
            found.append(self._tier.find(request, group.host, blocks.start, blocks.stop, up_to_gap=False))
        ids = join(found)
        return ids[ids != ABSENT], hit.shared if hit.shared > hit.tokens else 0
