"""An `EvictionOrder`, such as the GPU's pool has, as the policy of a tier."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from jsim.allocators.base import Setup
from jsim.cache.offload.blocks import HostBlocks
from jsim.cache.offload.lines import NO_STAMP, Lines, first_of
from jsim.cache.offload.policy import Marks, TierPolicy
from jsim.cache.offload.tier import OffloadTier
from jsim.errors import InputError
from jsim.policies.eviction import EvictionOrder, EvictionSetup, Foresight
from jsim.policies.pages import NO_PAGES, Pages, join
from jsim.request import Request
from jsim.units import ceil_div


class OrderedPolicy(TierPolicy):
    """To the order a block is a page, which a request holds from storing or finding it until it finishes.

    The request's blocks are then added together, from its end backwards. Held blocks are evicted only when
    the order has none left: those of the earliest request first, and again from its end.
    """

    def __init__(
        self, blocks: HostBlocks, name: str, kind: type[EvictionOrder], options: Mapping[str, Any]
    ) -> None:
        """`options` may have Marconi's `alpha`. It cannot be used until it has been told to `start`."""
        super().__init__(blocks)
        self.name, self.kind, self._options = name, kind, dict(options)
        self._held = Lines(blocks)
        self._is_member = np.zeros(len(blocks.keys), np.bool_)
        self._overdue = Lines(blocks)
        """Victims that a copy had locked. They go first once they are idle, unless they are used again."""
        self._begun: set[Request] = set()

    def start(
        self, tier: OffloadTier, setup: Setup, read_clock_ps: Callable[[], int], foresight: Foresight | None
    ) -> None:
        """`setup` is the allocator's, whose sizes are those on one GPU."""
        if setup.models and self.kind.knows_one_model:
            self._refuse_several_models()
        alpha: Any = self._options.pop("alpha") if self.kind.takes_alpha else "tuned"
        told = EvictionSetup(
            pool_bytes=self.blocks.size_bytes // tier.config.gpus,
            prefix_bytes=self._refuse_several_models if setup.models else setup.prefix_bytes,
            prefill_flops=self._refuse_several_models if setup.models else setup.prefill_flops,
            alpha=None if alpha == "tuned" else alpha,
        )
        self._sizes = list({group.size_bytes for group in tier.groups.values()})
        self._order = self.kind(len(self._is_member), told, **self._options)
        self._order.read_clock_ps = read_clock_ps
        if foresight:
            self._order.foresight = foresight

    def noted(self, request: Request, ids: Pages) -> None:
        if len(ids):
            self._withdraw(ids)
            self._held.add(request, ids)

    def inserted(self, request: Request, ids: Pages) -> None:
        self._held.add(request, ids)

    def closed(self, request: Request, ids: Pages, marks: Marks) -> None:
        self._held.close(request, ids)
        self._withdraw(ids := ids[self._held.stamp_of[ids] == NO_STAMP])
        self._is_member[ids] = True
        self._order.add(ids, self.blocks.keys[ids], request)
        self._end(request, finished=True)

    def evict(self, amount: int) -> Pages:
        blocks = self.blocks
        victims = [self._take(self._overdue, amount)]
        while (amount := amount - blocks.total_bytes(victims[-1])) > 0 and self._order.size:
            is_locked = blocks.locks[popped := self._pop(amount)] != 0
            self._overdue.push(popped[is_locked])
            victims.append(popped[~is_locked])
        victims.append(rest := self._take(self._held, amount))
        self._require(blocks.total_bytes(rest) >= amount, "its size is 0, although it still has pages")
        return join(victims)

    def enqueue(self, request: Request) -> None:
        self._order.enqueue(request)

    def begin(self, request: Request) -> None:
        self._begun.add(request)
        self._order.dequeue(request)
        self._order.begin(request)

    def end(self, request: Request, *, finished: bool) -> None:
        if request not in self._begun:
            self._order.dequeue(request)
        elif not finished:
            self._end(request, finished=False)

    def _end(self, request: Request, *, finished: bool) -> None:
        if request in self._begun:
            self._begun.remove(request)
            self._order.end(request, finished=finished)

    def _withdraw(self, ids: Pages) -> None:
        self._overdue.remove(ids)
        if len(members := ids[self._is_member[ids]]):
            self._is_member[members] = False
            self._order.remove(members)

    def _take(self, lines: Lines, amount: int) -> Pages:
        lines.remove(ids := first_of(lines.idle(), amount, self.blocks) if amount > 0 else NO_PAGES)
        return ids

    def _pop(self, amount: int) -> Pages:
        if len(self._sizes) == 1:
            popped = self._order.pop(min(self._order.size, ceil_div(amount, self._sizes[0])))
        else:
            popped = self._order.pop_bytes(amount, self.blocks.bytes_of)
        ids = np.asarray(popped, np.int64)
        self._require(
            0 < len(ids) == len(np.unique(ids))
            and 0 <= ids.min() <= ids.max() < len(self._is_member)
            and bool(self._is_member[ids].all()),
            "it popped a page that it does not have",
        )
        self._is_member[ids] = False
        return ids

    def _refuse_several_models(self, tokens: int = 0) -> NoReturn:
        raise InputError(
            f"--kv-offloading-policy {self.name} cannot serve several models, as it ranks the prefixes of "
            "one. Try lru, arc or queue."
        )

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise InputError(
                f"the eviction order {self.name} is at fault in the offload tier: {otherwise}. "
                f"Run jsim check --alloc jenga:evict={self.name}."
            )
