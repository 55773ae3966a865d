"""All that a router can know of its replicas."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import TypeVar

from jsim.errors import InputError
from jsim.sim.clock import Clock
from jsim.sim.engine import Engine
from jsim.sim.routers.approximate_index import ApproximateIndex, TieredIndex
from jsim.sim.routers.arrays import Counts, read_only
from jsim.sim.routers.books import BlocksInFlight, PrefillTokens, RequestsInFlight
from jsim.sim.routers.feed import Feed, Listener
from jsim.sim.routers.index import PrefixIndex
from jsim.sim.routers.precise_index import PreciseIndex
from jsim.sim.routers.reports import Metrics, Reports
from jsim.units import NEVER, PS_PER_S, ceil_div

_Listener = TypeVar("_Listener", bound=Listener)


class ReplicaView:
    """A router calls the methods in its `start`. What they return is then kept up to date, so a run pays
    only for what its router reads. An array has an entry for each replica."""

    def __init__(self, engines: Sequence[Engine], clock: Clock, feed: Feed, random: Random) -> None:
        self._engines, self._clock, self._feed = engines, clock, feed
        setup = engines[0].allocator.setup
        self.count, self.block_size, self.random = len(engines), setup.block_size, random
        of_each = [own.prefix_bytes(NEVER) - own.prefix_bytes(NEVER - 1) for _, own in setup.of_each_model()]
        token_bytes = ceil_div(sum(of_each), len(of_each))
        self.pool_tokens = setup.pool_bytes // token_bytes if token_bytes else None
        """How many a replica's pool holds in the layers that keep every token. None if no layer does.
        Several models are taken to have equally many each."""
        tier = offloader.tier.config if (offloader := engines[0].offloader) else None
        self.host_tokens = tier.size_bytes // (token_bytes * tier.gpus) if tier and token_bytes else None
        """The same of its host tier. Also None if it has no tier."""

    @property
    def now_s(self) -> float:
        return self._clock.now / PS_PER_S

    def listen(self, listener: _Listener) -> _Listener:
        if self._feed.has_begun:
            raise InputError("a router must ask for indexes, counts and metrics in start, not in route.")
        self._feed.listeners.append(listener)
        return listener

    def requests_in_flight(self) -> Counts:
        return read_only(self.listen(RequestsInFlight(self.count)).counts)

    def prefill_tokens(self, index: PrefixIndex | None = None) -> Counts:
        """Of the prompts that have no first token yet, less their hits in the index."""
        return read_only(self.listen(PrefillTokens(self.count, index)).counts)

    def blocks_in_flight(self) -> BlocksInFlight:
        return self.listen(BlocksInFlight(self.count, self.block_size))

    def metrics(self, max_age_s: float) -> Callable[[], Metrics]:
        """Calling it gives what the replicas last reported. They are asked again once that is so old."""
        return self.listen(Reports(self._engines, self._clock, round(max_age_s * PS_PER_S))).read

    def precise_index(self, *, cpu_weight: float = 0.0) -> PrefixIndex:
        """A token that is only in a host tier counts for `cpu_weight`, from 0 to 1."""
        models = [engine.models for engine in self._engines]
        index = self.listen(PreciseIndex(models, self.random, self.block_size, _share(cpu_weight)))
        self._feed.on_computed.append(index.computed)
        return index

    def approximate_index(
        self,
        *,
        block_size: int | None = None,
        capacity_tokens: int = NEVER,
        max_tokens: int = NEVER,
        ttl_s: float | None = None,
        cpu_weight: float = 0.0,
    ) -> PrefixIndex:
        """It keeps `capacity_tokens` for each replica, and `max_tokens` of each prompt for `ttl_s`.

        Older tokens that still fit in `host_tokens` count for `cpu_weight`.
        """
        keeping = partial(
            ApproximateIndex,
            self.count,
            self.random,
            self._clock,
            block_size=block_size or self.block_size,
            max_tokens=max_tokens,
            ttl_ps=None if ttl_s is None else round(ttl_s * PS_PER_S),
        )
        gpu = keeping(capacity_tokens=capacity_tokens)
        if not (_share(cpu_weight) and self.host_tokens):
            return self.listen(gpu)
        return self.listen(TieredIndex(gpu, keeping(capacity_tokens=self.host_tokens), cpu_weight))


def _share(cpu_weight: float) -> float:
    if not 0 <= cpu_weight <= 1:
        raise InputError(f"an index's cpu_weight must be from 0 to 1, not {cpu_weight}.")
    return cpu_weight
