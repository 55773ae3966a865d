"""Replicas that are alike, and the router in front of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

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


@dataclass(frozen=True)
class Replicas:
    """What a set of replicas is made of."""

    caches: Sequence[KVCacheManager]
    """One for each, alike and unused."""
    config: SchedulerConfig
    executor: Executor
    front_end: FrontEndCost | None = None
    router: Callable[[], Router] = RoundRobin
    gpus: int = 1
    """Of each replica."""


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
        caches, config, executor = replicas.caches, replicas.config, replicas.executor
        history = History() if len(caches) > 1 else None
        for cache in caches:
            cache.history.cluster = history
        watchers = list(watchers)
        self.engines = [
            Engine(clock, number, cache, config, executor, meters, watchers, on_end)
            for number, cache in enumerate(caches, first)
        ]
        self.front_ends = [FrontEnd(clock, replicas.front_end) for _ in caches] if replicas.front_end else []
        self.gpus, self._check = replicas.gpus, AdmissionCheck(caches[0], config.enable_chunked_prefill)
        self.replica_of: dict[Request, int] = {}
        self.router, self._feed = replicas.router(), Feed(first)
        self.router.join(
            ReplicaView(self.engines, clock, self._feed, Random(f"router/{config.seed}/{first}"))
        )
        self._feed.has_begun = True
        if self._feed.listeners:
            watchers.append(self._feed)

    def refusal(self, request: Request, max_tokens: int) -> Refusal | None:
        """To be asked before any request is sent."""
        return self._check.refusal(request, request.prompt_len + max_tokens)

    def route(self, request: Request) -> None:
        self.replica_of[request] = replica = self.router.route(copy := as_sent(request))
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
        self.engine_of(request).log.tokens.close(request, counts=counts)
        self._feed.closed(request, self.replica_of[request])
