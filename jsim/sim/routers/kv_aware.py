"""NVIDIA Dynamo's KV router (1.6.1)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jsim.config.settings import Share
from jsim.request import Request
from jsim.sim.routers.arrays import Counts, Scores, drawn
from jsim.sim.routers.base import Router


class KvAware(Router):
    """Dynamo's cost: the blocks that a replica would have to prefill, plus those that it would decode with.

    Among prefill replicas only the first part counts.

    Args:
        scale: What a block to prefill costs, where a block in flight costs 1. At 0 hits count for nothing.
        temperature: At 0 the lowest cost wins. Above 0 the choice is drawn, and the higher the more evenly.
        events: Know the caches from the replicas' events. If not, assume that what was sent is cached.
        ttl_s: For how long it assumes so.
        cpu_weight: What a hit counts for that is only in a replica's host tier.
    """

    def __init__(
        self,
        *,
        scale: float = 1.0,
        temperature: float = 0.0,
        events: bool = True,
        ttl_s: float = 120.0,
        cpu_weight: Share = 0.75,
    ) -> None:
        self._scale, self._temperature, self._events, self._ttl_s = scale, temperature, events, ttl_s
        self._cpu_weight = cpu_weight

    @staticmethod
    def without_effect(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if options["events"]:
            yield "ttl_s", "it is only for events=false"
        else:
            yield "cpu_weight", "only events tell of a host tier"

    def start(self) -> None:
        replicas = self.replicas
        if self._events:
            self._index = replicas.precise_index(cpu_weight=self._cpu_weight)
        else:
            self._index = replicas.approximate_index(ttl_s=self._ttl_s)
        self._prefill_tokens = replicas.prefill_tokens(self._index)
        self._in_flight = replicas.blocks_in_flight()

    def route(self, request: Request) -> int:
        decode = 0 if request.do_remote_decode else self._in_flight.with_request(request)

        def cost(hits: Counts) -> Scores:
            prefill = (self._prefill_tokens + request.prompt_len - hits) / self.replicas.block_size
            return self._scale * prefill + decode

        if not self._temperature:
            return self._index.best(request, lambda hits: -cost(hits))
        costs = cost(self._index.hits(request))
        excess = (costs - costs.min()) / (np.ptp(costs) or 1)
        with np.errstate(over="ignore"):  # at a tiny temperature
            return drawn(np.exp(-excess / self._temperature), self.replicas.random)
