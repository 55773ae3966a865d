"""The figures that replicas report of themselves, which a router has only as of its last poll."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jsim.allocators.base import USAGE
from jsim.request import Request
from jsim.sim.clock import Clock
from jsim.sim.engine import Engine
from jsim.sim.routers.arrays import Counts, Scores, read_only
from jsim.sim.routers.feed import Listener

_CACHED, _FREE = map(USAGE.index, ("cached", "free"))


class Metrics(NamedTuple):
    """vLLM's gauges."""

    running: Counts
    waiting: Counts
    kv_cache_usage: Scores
    """The share of the pool that is neither free nor evictable."""


class Reports(Listener):
    """Nothing polls while no request arrives, and a replica that has stayed idle is not asked again."""

    def __init__(self, engines: Sequence[Engine], clock: Clock, max_age_ps: int) -> None:
        self._engines, self._clock, self._max_age_ps = engines, clock, max_age_ps
        self._pool_bytes = engines[0].allocator.setup.pool_bytes
        running, waiting = np.zeros((2, len(engines)), np.int64)
        self._metrics = Metrics(running, waiting, np.zeros(len(engines)))
        self._shown = Metrics._make(map(read_only, self._metrics))
        self._due_ps = 0
        self._active = dict.fromkeys(range(len(engines)), 0)
        """The replicas that may have changed since the last poll, with their requests in flight."""

    def read(self) -> Metrics:
        if self._clock.now >= self._due_ps:
            self._due_ps = self._clock.now + self._max_age_ps
            self._poll()
        return self._shown

    def routed(self, request: Request, replica: int) -> None:
        self._active[replica] = self._active.get(replica, 0) + 1

    def finished(self, request: Request, replica: int) -> None:
        self._active[replica] -= 1

    def _poll(self) -> None:
        running, waiting, kv_cache_usage = self._metrics
        for replica, in_flight in list(self._active.items()):
            engine = self._engines[replica]
            running[replica], waiting[replica] = engine.load
            usage = engine.usage()
            kv_cache_usage[replica] = 1 - (usage[_CACHED] + usage[_FREE]) / self._pool_bytes
            if not (in_flight or any(model.cache.holdings for model in engine.models)):
                del self._active[replica]
