"""The simulation's side of a replay. It needs no torch, so a replay can be predicted again elsewhere."""

from collections.abc import Callable
from dataclasses import replace

from jsim.allocators.registry import AllocatorSpec
from jsim.allocators.vattention import VAttention
from jsim.cache.manager import KVCacheManager
from jsim.errors import InputError
from jsim.experiments.run import simulate
from jsim.experiments.scenario import Scenario
from jsim.request import Request
from jsim.sim.cluster import Cluster
from jsim.sim.record import Record, Watcher
from jsim.sim.replica_set import Replicas
from jsim.timing.engine import Serving
from jsim.timing.executor import Executor, Step
from jsim.timing.predictors import OperatorTime
from jsim.units import PS_PER_S

NOT_CALIBRATED = (
    "was not calibrated on this device, and predicts other kernels than the harness's. For the timing "
    "model's own error, pass calibrate's profile.toml as --gpu."
)
_IN_SERIES = "the harness makes every mapping call before its step, so vattention runs with overlap=false."


class _Counter(Watcher):
    def __init__(self, on_done: Callable[[], None]) -> None:
        self._on_done = on_done

    def left(self, request: Request, now_ps: int, *, is_reported: bool) -> None:
        self._on_done()


class Prediction:
    def __init__(self, scenario: Scenario, alloc: str, device: str) -> None:
        server, config = scenario.server, scenario.config
        spec = server.with_defaults(AllocatorSpec.parse(alloc))
        if config["replicas"] > 1 or config["prefill_replicas"]:
            raise InputError(
                "the harness runs one replica, on one device. Leave out --replicas and --prefill-replicas."
            )
        self.warnings = []
        if issubclass(spec.allocator, VAttention) and spec.options["overlap"]:
            spec = replace(spec, given={**spec.given, "overlap": False})
            self.warnings.append(_IN_SERIES)
        if server.profile.device != device:
            self.warnings.append(f"{server.profile.name} {NOT_CALIBRATED}")
        # A stream would send a row more than once, and a row's tokens go by its id.
        source = replace(scenario.source, stream=None)
        self._scenario = replace(scenario, source=source, config=config | {"api_server_count": 0})
        self.summary = simulate(self._scenario, alloc, spec, progress=False).summary
        """Of an ordinary run of the same case."""
        self.cache = KVCacheManager(spec.build(server.setup))
        if self.cache.trims_prefills:
            raise InputError(
                "the harness's kernels read a prefill's keys and values from its pages, so it cannot run "
                "trim_prefill. Give the allocator trim_prefill=false."
            )
        serving = Serving(config["engine_generation"], config["enforce_eager"])
        self._predictor = OperatorTime(server.deployment, server.profile, self.cache.allocator, serving)

    def step_s(self, step: Step) -> float:
        return self._predictor.execute(step) / PS_PER_S

    def replay(self, executor: Executor, on_done: Callable[[], None]) -> Record:
        """Serve the requests from `cache`, by the executor's clock."""
        scenario = self._scenario
        replicas = Replicas([[self.cache]], [scenario.scheduler], executor)
        return Cluster(scenario.source.trace, scenario.load, replicas, [_Counter(on_done)]).run()


def clock_ps(measured_s: float) -> int:
    return max(1, round(measured_s * PS_PER_S))
