"""A small simulation, and shorthand for the models that it is run on."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from jsim.allocators.base import Setup
from jsim.allocators.registry import AllocatorSpec
from jsim.cache.manager import KVCacheManager
from jsim.models.model import Kind, LayerGroup
from jsim.sim.clients import Load
from jsim.sim.cluster import Cluster
from jsim.sim.disaggregation import Disaggregation
from jsim.sim.offloading import Offloading
from jsim.sim.record import Watcher
from jsim.sim.replica_set import Replicas, caches_of
from jsim.sim.routers.base import Router
from jsim.sim.routers.round_robin import RoundRobin
from jsim.sim.scheduler import SchedulerConfig
from jsim.timing.executor import Executor
from jsim.traces.prefixes import PrefixTree
from jsim.traces.trace import NO_PARENT, Trace
from jsim.units import NS_PER_S


def full(size: int = 1, layers: int = 1) -> LayerGroup:
    return LayerGroup(Kind.FULL, layers, size)


def sliding(window: int, size: int = 1, layers: int = 1) -> LayerGroup:
    return LayerGroup(Kind.SLIDING, layers, size, window)


def chunked(window: int, size: int = 1, layers: int = 1) -> LayerGroup:
    return LayerGroup(Kind.CHUNKED, layers, size, window)


def budget(tokens: int, size: int = 1) -> LayerGroup:
    return LayerGroup(Kind.BUDGET, 1, size, budget=tokens)


def cross(size: int = 1) -> LayerGroup:
    return LayerGroup(Kind.CROSS, 1, size)


def state(size: int = 8, inner_checkpoint: bool = False, layers: int = 1) -> LayerGroup:
    return LayerGroup(Kind.STATE, layers, state_bytes=size, inner_checkpoint=inner_checkpoint)


def embedding(size: int = 1) -> LayerGroup:
    return LayerGroup(Kind.EMBEDDING, 1, size)


class Row(NamedTuple):
    arrival_s: float
    input_len: int
    output_len: int
    ids: Sequence[Hashable] = ()
    """One for each `trace_block_size` tokens of the prompt."""
    images: tuple[int, ...] = ()
    shared_output: int = 0
    """The output tokens that `ids` cover too, as a reply's are that the next turn repeats."""
    parent: int = NO_PARENT
    """The row whose reply it waits for. Its `arrival_s` then counts from that."""
    priority: int = 0
    model: int = 0


@dataclass(frozen=True)
class Case:
    rows: list[Row]
    groups: tuple[LayerGroup, ...]
    pool_bytes: int
    alloc: str = "paged"
    block_size: int = 1
    trace_block_size: int = 1
    prefix_caching: bool = True
    limits: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of `Setup`, `SchedulerConfig` and `Load`."""
    unit_bytes: int = 1
    """What all sizes and addresses are multiples of."""
    replicas: int = 1
    router: Callable[[], Router] = RoundRobin
    prefill_replicas: int = 0
    link_bytes_per_s: float = 100
    offloading: Offloading | None = None
    other_models: Sequence[tuple[LayerGroup, ...]] = ()
    """The groups of each served model after the first."""

    def trace(self) -> Trace:
        tree = PrefixTree()
        trace = Trace.of(
            [round(row.arrival_s * NS_PER_S) for row in self.rows],
            [row.input_len for row in self.rows],
            [row.output_len for row in self.rows],
            [
                tree.add(
                    [(row.model, each) for each in row.ids],
                    self.trace_block_size,
                    row.input_len + row.shared_output,
                )
                for row in self.rows
            ],
            [row.images for row in self.rows],
            [row.parent for row in self.rows],
            [row.priority for row in self.rows],
        )
        return replace(trace, model=np.array([row.model for row in self.rows]))

    def build(self, executor: Executor, *watchers: Watcher) -> tuple[Cluster, KVCacheManager]:
        """And the first replica's cache."""
        told = dict(self.limits)
        config, load = (
            {each.name: told.pop(each.name) for each in fields(part) if each.name in told}
            for part in (SchedulerConfig, Load)
        )
        setup = Setup(
            groups=self.groups,
            pool_bytes=self.pool_bytes,
            block_size=self.block_size,
            prefix_caching=self.prefix_caching,
            chunked_prefill=config.get("enable_chunked_prefill", True),
            **told,
        )
        setups = [setup, *(replace(setup, groups=groups) for groups in self.other_models)]
        spec, setup = AllocatorSpec.parse(self.alloc), Setup.of_models(setups)
        configs = [SchedulerConfig(**config, model=number) for number in range(len(setups))]

        def replicas(count: int, offloading: Offloading | None) -> Replicas:
            allocators = [spec.build(setup) for _ in range(count)]
            if offloading:
                spec.require_prefix_cache(setup, allocators[0])
            caches = list(map(caches_of, allocators))
            return Replicas(caches, configs, executor, router=self.router, offloading=offloading)

        count = self.prefill_replicas
        decode = replicas(self.replicas, None if count else self.offloading)
        parts = Disaggregation(replicas(count, self.offloading), self.link_bytes_per_s) if count else None
        return Cluster(self.trace(), Load(**load), decode, watchers, parts), decode.caches[0][0]
