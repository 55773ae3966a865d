"""From a scenario and an allocator to a cluster that is ready to run."""

import gc
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from jsim.allocators.base import Allocator
from jsim.allocators.model_share import whole_of
from jsim.allocators.registry import AllocatorSpec
from jsim.cache.manager import KVCacheManager
from jsim.experiments.fleet import Role
from jsim.experiments.scenario import Scenario
from jsim.experiments.server import Server
from jsim.sim.clients import Load
from jsim.sim.cluster import Cluster
from jsim.sim.disaggregation import Disaggregation
from jsim.sim.record import Watcher
from jsim.sim.replica_set import Replicas, caches_of
from jsim.timing.engine import Serving
from jsim.timing.graphs import largest_graph
from jsim.timing.predictors import FixedTime, OperatorTime
from jsim.timing.turns import Turns
from jsim.units import BYTES_PER_GB

_last_allocator: WeakValueDictionary[int, Allocator] = WeakValueDictionary()


class Wired(NamedTuple):
    """The replicas of one role."""

    replicas: Replicas
    executor: FixedTime | OperatorTime | Turns

    @property
    def cache(self) -> KVCacheManager:
        """The first one's, of its first model."""
        return self.replicas.caches[0][0]

    @property
    def allocator(self) -> Allocator:
        """The first one's, under all its models."""
        return whole_of(self.cache.allocator)


def wire(scenario: Scenario, spec: AllocatorSpec) -> list[Wired]:
    """Unused replicas for each of the fleet's `roles`.

    The last run is freed first. It is a few objects in cycles, around arrays as long as the pool, and Python
    counts only objects in deciding when to collect. The young generations are fast to search.
    """
    for generation in range(len(gc.get_threshold())):
        if _last_allocator:
            gc.collect(generation)
    _last_allocator.clear()
    wired = [_wire(scenario, role, spec) for role in scenario.fleet.roles]
    _last_allocator[0] = wired[0].allocator
    return wired


def cluster_of(scenario: Scenario, load: Load, wired: Sequence[Wired], *watchers: Watcher) -> Cluster:
    decode, *prefill = (each.replicas for each in wired)
    bytes_per_s = scenario.config["link_bandwidth"] * BYTES_PER_GB
    disaggregation = Disaggregation(prefill[0], bytes_per_s) if prefill else None
    return Cluster(scenario.source.trace, load, decode, watchers, disaggregation)


def _wire(scenario: Scenario, role: Role, spec: AllocatorSpec) -> Wired:
    allocators = [spec.build(role.server.setup) for _ in range(role.count)]
    if role.offloading:
        spec.require_prefix_cache(role.server.setup, allocators[0])
    caches = list(map(caches_of, allocators))
    executor = _executor(scenario, role.server, caches[0])
    replicas = Replicas(
        caches,
        scenario.schedulers,
        executor,
        executor.front_end,
        role.router,
        role.gpus_each,
        role.offloading,
    )
    return Wired(replicas, executor)


def _executor(
    scenario: Scenario, server: Server, caches: Sequence[KVCacheManager]
) -> FixedTime | OperatorTime | Turns:
    if step_time := scenario.config["step_time"]:
        return FixedTime(step_time)
    times = [_times(scenario, own, cache.allocator) for own, cache in zip(server.models, caches, strict=True)]
    return Turns(times) if len(times) > 1 else times[0]


def _times(scenario: Scenario, server: Server, allocator: Allocator) -> OperatorTime:
    serving = Serving(
        generation=server.args.engine_generation,
        eager=server.args.enforce_eager,
        graph_tokens=largest_graph(server.deployment, server.profile, server.args),
        async_scheduling=server.args.async_scheduling,
        sorts_logits=server.args.release.sorts_logits,
        api_servers=scenario.config["api_server_count"],
    )
    return OperatorTime(server.deployment, server.profile, allocator, serving)
