"""One run of a benchmark, ready to be simulated under any profile."""

from dataclasses import dataclass, replace
from typing import Self

from jsim.allocators.registry import AllocatorSpec
from jsim.config.commands import Options
from jsim.config.replay import ReplayOptions
from jsim.errors import errors_in
from jsim.experiments.input_cache import InputCache
from jsim.experiments.replay.server import assumptions, options_for
from jsim.experiments.run import simulate
from jsim.experiments.scenario import prepare
from jsim.results.run import RunData
from jsim.timing.profile import Profile
from jsim.traces.benchmark import Benchmark


@dataclass(frozen=True)
class Case:
    benchmark: Benchmark
    options: Options
    alloc: str
    assumptions: list[str]
    _input_cache: InputCache

    @classmethod
    def of(cls, benchmark: Benchmark, options: ReplayOptions, input_cache: InputCache) -> Self:
        own = options_for(benchmark, options, input_cache)
        assumed = [*benchmark.assumptions(), *assumptions(benchmark.saved, options, own)]
        return cls(benchmark, own, options.alloc, assumed, input_cache)

    def simulate(self, profile: Profile | None = None, *, gpu: str = "", progress: bool = False) -> RunData:
        """Its rows are the benchmark's requests. `gpu` is the file that has the `profile`, if any has."""
        with errors_in(self.benchmark.name):
            scenario = prepare(self.options, profile, self._input_cache, self.benchmark.source())
            scenario = replace(
                scenario,
                warnings=list(dict.fromkeys([*self.assumptions, *scenario.warnings])),
                config=scenario.config | {"gpu": gpu or self.options.gpu},
            )
            return simulate(scenario, self.alloc, AllocatorSpec.parse(self.alloc), progress)
