"""Replicas that are alike, and the router in front of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random
from typing import TYPE_CHECKING

from jsim.allocators.base import Allocator
from jsim.allocators.model_share import shares_of
from jsim.cache.lookup import History
from jsim.cache.manager import KVCacheManager
from jsim.request import Request
from jsim.sim.admission import AdmissionCheck, Refusal
from jsim.sim.clock import Clock
from jsim.sim.engine import Engine
from jsim.sim.front_end import FrontEnd
from jsim.sim.meter import Meters
from jsim.sim.record import Watcher
from jsim.sim.routers.base import Router
from jsim.sim.routers.feed import Feed, as_sent
from jsim.sim.routers.round_robin import RoundRobin
from jsim.sim.routers.view import ReplicaView
from jsim.sim.scheduler import SchedulerConfig
from jsim.timing.executor import Executor
from jsim.timing.front_end import FrontEndCost

if TYPE_CHECKING:
    from jsim.sim.offloading import Offloading


@dataclass(frozen=True)
class Replicas:
    """What a set of replicas is made of."""

    caches: Sequence[Sequence[KVCacheManager]]
    """For each replica, one for each served model. They are alike and unused."""
    configs: Sequence[SchedulerConfig]
    """For each served model."""
    executor: Executor
    front_end: FrontEndCost | None = None
    router: Callable[[], Router] = RoundRobin
    gpus: int = 1
    """Of each replica."""
    offloading: "Offloading | None" = None


def caches_of(allocator: Allocator) -> list[KVCacheManager]:
    """One replica's."""
    return list(map(KVCacheManager, shares_of(allocator)))


class ReplicaSet:
    """A request is `route`d, then sent unless it is refused, and at last it is `close`d.

    The set numbers its replicas from 0. In the cluster, their engines have the numbers from `first` on.
    """

    def __init__(
        self,
        clock: Clock,
        replicas: Replicas,
        meters: Meters,
        watchers: Sequence[Watcher],
        on_end: Callable[[Request, Refusal | None], None],
        first: int = 0,
    ) -> None:
        caches, configs, executor = replicas.caches, replicas.configs, replicas.executor
        history = History() if len(caches) > 1 else None
        for cache in chain.from_iterable(caches):
            cache.history.cluster = history
        watchers = list(watchers)
        self.engines = [
            Engine(clock, number, own, configs, executor, replicas.offloading, meters, watchers, on_end)
            for number, own in enumerate(caches, first)
        ]
        self.front_ends = [FrontEnd(clock, replicas.front_end) for _ in caches] if replicas.front_end else []
        self.gpus = replicas.gpus
        self._checks = [AdmissionCheck(cache, configs[0].enable_chunked_prefill) for cache in caches[0]]
        self.replica_of: dict[Request, int] = {}
        self.router, self._feed = replicas.router(), Feed(first)
        self.router.join(
            ReplicaView(self.engines, clock, self._feed, Random(f"router/{configs[0].seed}/{first}"))
        )
        self._feed.has_begun = True
        if self._feed.listeners:
            watchers.append(self._feed)

    def refusal(self, request: Request, max_tokens: int) -> Refusal | None:
        """To be asked before any request is sent."""
        return self._checks[request.model].refusal(request, request.prompt_len + max_tokens)

    def route(self, request: Request) -> None:
        self.replica_of[request] = replica = self.router.route(copy := as_sent(request))
        if self._feed.listeners:
            self._feed.routed(request, copy, replica)

    def engine_of(self, request: Request) -> Engine:
        return self.engines[self.replica_of[request]]

    def send(self, request: Request, max_tokens: int) -> None:
        engine = self.engine_of(request)
        if self.front_ends:
            self.front_ends[self.replica_of[request]].receive(
                request, lambda: engine.add(request, max_tokens)
            )
        else:
            engine.add(request, max_tokens)

    def close(self, request: Request, *, counts: bool) -> None:
        """It has finished or been rejected. The gaps between its tokens are kept if it `counts`."""
        self.engine_of(request).models[request.model].tokens.close(request, counts=counts)
        if self._feed.listeners:
            self._feed.closed(request, self.replica_of[request])
