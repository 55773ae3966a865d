"""What an eviction order that is an oracle is shown of a run."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jsim.allocators.model_share import whole_of
from jsim.cache.index import ABSENT, group_of
from jsim.cache.manager import KVCacheManager
from jsim.cache.offload.groups import offloaded_groups
from jsim.cache.offload.lookup import TierLookup
from jsim.cache.offload.ordered import OrderedPolicy
from jsim.cache.offload.registry import TierPolicySpec
from jsim.cache.offload.tier import OffloadTier
from jsim.errors import InputError
from jsim.policies.eviction import Foresight, Orders
from jsim.policies.future import Future
from jsim.policies.pages import Keys, Pages, join
from jsim.request import Request
from jsim.sim.admission import AdmissionCheck
from jsim.sim.offloading import Offloading
from jsim.sim.served_model import ServedModel
from jsim.units import ceil_div


def future_of(cache: KVCacheManager) -> Future | None:
    """None unless its eviction order is an oracle."""
    orders = cache.allocator.setup.rules.evict
    return orders.future if isinstance(orders, Orders) else None


def foresee_tier(cache: KVCacheManager, offloading: Offloading | None) -> None:
    """Give the run a future if the policy of its offload tier is an oracle. It is shared with the pool's."""
    policy, orders = offloading and offloading.tier.policy, cache.allocator.setup.rules.evict
    if isinstance(policy, TierPolicySpec) and policy.oracle and isinstance(orders, Orders):
        orders.future = orders.future or Future()
        cache.allocator.notes.append(
            "The offload tier's eviction is an oracle: it knows the requests to come, as no real server does."
        )


def join_orders(models: Sequence[ServedModel], replica: int, chunked_prefill: bool) -> None:
    """Give a replica's eviction orders its clock, and any oracle among them its foresight."""
    cache, future = models[0].cache, future_of(models[0].cache)
    tier = models[0].connector and models[0].connector.tier
    policy = tier.policy if tier and isinstance(tier.policy, OrderedPolicy) else None
    if policy and policy.kind.oracle and (replica or not future):
        raise _unforeseeable(f"--kv-offloading-policy {policy.name}")
    if future and replica:
        raise _unforeseeable("evict=belady")

    def read_clock_ps() -> int:
        return max([model.now_ps() for model in models])

    if isinstance(orders := cache.allocator.setup.rules.evict, Orders):
        orders.join(read_clock_ps, CacheForesight(cache, future, chunked_prefill) if future else None)
    if tier and policy:
        foresight = TierForesight(cache, future, chunked_prefill, tier) if future else None
        policy.start(tier, whole_of(cache.allocator).setup, read_clock_ps, foresight)


def _unforeseeable(setting: str) -> InputError:
    return InputError(
        f"{setting} cannot know which replica a later request will reach. Give --replicas 1, with "
        "one replica's share of the load, and no --prefill-replicas."
    )


class CacheForesight(Foresight):
    def __init__(self, cache: KVCacheManager, future: Future, chunked_prefill: bool) -> None:
        """The pool must be unused."""
        self.future, self._cache = future, cache
        self._keeps_all = np.array([group.policy.keeps_all for group in cache.allocator.layout])
        self.forgets = not self._keeps_all.all()
        check = AdmissionCheck(cache, chunked_prefill)
        for request in list(future.rank):
            if check.refusal(request, request.prompt_len + (request.output_len or 0)):
                future.forget(request)

    def would_hit(self, request: Request, num_pages: int) -> tuple[Pages, int]:
        hit, large = self._cache.lookup(request), self._cache.allocator.large_pages
        pages = join(list(hit.idle))
        if large and num_pages == large.number:
            pages = large.under(pages)
        return pages[pages < num_pages], hit.junction

    def keep_all(self, keys: Keys) -> NDArray[np.bool_]:
        return self._keeps_all[group_of(keys, len(self._keeps_all))]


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
            slots, pages = group.resume_slots(request, hit.tokens), group.host.pages_per_block
            start, stop = slots.start // pages, ceil_div(slots.stop, pages)
            if group.is_state:
                start = (stop := hit.tokens // group.host.block_size) - 1
            found.append(self._tier.find(request, group.host, start, stop, up_to_gap=False))
        ids = join(found)
        return ids[ids != ABSENT], hit.shared if hit.shared > hit.tokens else 0
