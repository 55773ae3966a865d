"""An index of what a router has sent. It never learns what a replica has computed or evicted."""

from collections import deque
from random import Random

from jsim.request import Request
from jsim.sim.clock import Clock
from jsim.sim.routers.arrays import Counts
from jsim.sim.routers.index import PrefixIndex, weighted
from jsim.sim.routers.prompts import Path, PromptSets, path_of


class ApproximateIndex(PrefixIndex):
    """A prompt stays under its replica until it is `ttl_ps` old, or the oldest of too many there.

    That is an LRU list of blocks: those that a later prompt has used again stay with that one.
    """

    def __init__(
        self,
        num_replicas: int,
        random: Random,
        clock: Clock,
        *,
        block_size: int,
        max_tokens: int,
        capacity_tokens: int,
        ttl_ps: int | None,
    ) -> None:
        super().__init__(num_replicas, random, block_size, max_tokens)
        self._clock, self._capacity, self._ttl_ps = clock, capacity_tokens // block_size, ttl_ps
        self._sets = PromptSets(num_replicas)
        self._prompts: list[deque[tuple[Request, Path, int]]] = [deque() for _ in range(num_replicas)]
        self._expiries: deque[tuple[int, int, Request]] = deque()

    def hits(self, request: Request) -> Counts:
        self._expire()
        return self._sets.holders.matches(self._path(request), self._num_replicas) * self._block_size

    def hit(self, request: Request, replica: int) -> int:
        self._expire()
        return self._sets.holders.match(self._path(request), replica) * self._block_size

    def routed(self, request: Request, replica: int) -> None:
        path, blocks = self._path(request), self.indexed_tokens(request) // self._block_size
        self._sets.add(replica, path, blocks)
        self._prompts[replica].append((request, path, blocks))
        if self._ttl_ps is not None:
            self._expiries.append((self._clock.now + self._ttl_ps, replica, request))
        while self._sets.blocks[replica] > self._capacity:
            self._drop_oldest(replica)

    def _path(self, request: Request) -> Path:
        return path_of(request, self.indexed_tokens(request), self._block_size)

    def _expire(self) -> None:
        while self._expiries and self._expiries[0][0] <= self._clock.now:
            _, replica, request = self._expiries.popleft()
            if (prompts := self._prompts[replica]) and prompts[0][0] is request:
                self._drop_oldest(replica)

    def _drop_oldest(self, replica: int) -> None:
        _, path, blocks = self._prompts[replica].popleft()
        self._sets.remove(replica, path, blocks)


class TieredIndex(PrefixIndex):
    """Two lists of the same prompts, as in llm-d: one as long as the pool, and one as the host tier."""

    def __init__(self, gpu: ApproximateIndex, host: ApproximateIndex, cpu_weight: float) -> None:
        super().__init__(gpu._num_replicas, gpu._random, gpu._block_size, gpu._max_tokens)
        self._gpu, self._host, self._cpu_weight = gpu, host, cpu_weight

    def hits(self, request: Request) -> Counts:
        return weighted(self._gpu.hits(request), self._host.hits(request), self._cpu_weight)

    def hit(self, request: Request, replica: int) -> int:
        on_gpu, on_host = (each.hit(request, replica) for each in (self._gpu, self._host))
        return int(weighted(on_gpu, on_host, self._cpu_weight))

    def routed(self, request: Request, replica: int) -> None:
        self._gpu.routed(request, replica)
        self._host.routed(request, replica)
