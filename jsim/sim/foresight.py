"""What an eviction order that is an oracle is shown of a run."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from jsim.cache.index import group_of
from jsim.cache.manager import KVCacheManager
from jsim.errors import InputError
from jsim.policies.eviction import Foresight, Orders
from jsim.policies.future import Future
from jsim.policies.pages import Keys, Pages, join
from jsim.request import Request
from jsim.sim.admission import AdmissionCheck
from jsim.sim.served_model import ServedModel


def future_of(cache: KVCacheManager) -> Future | None:
    """None unless its eviction order is an oracle."""
    orders = cache.allocator.setup.rules.evict
    return orders.future if isinstance(orders, Orders) else None


def join_orders(models: Sequence[ServedModel], replica: int, chunked_prefill: bool) -> None:
    """Give a replica's eviction orders its clock, and any oracle among them its foresight."""
    cache, future = models[0].cache, future_of(models[0].cache)
    if future and replica:
        raise unforeseeable("evict=belady")
    if isinstance(orders := cache.allocator.setup.rules.evict, Orders):
        orders.join(clock_of(models), CacheForesight(cache, future, chunked_prefill) if future else None)


def clock_of(models: Sequence[ServedModel]) -> Callable[[], int]:
    return lambda: max([model.now_ps() for model in models])


def unforeseeable(setting: str) -> InputError:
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
