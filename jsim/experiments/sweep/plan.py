"""A sweep's grid, and the runs that fill it."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from jsim.allocators.registry import POLICIES, AllocatorSpec
from jsim.config.commands import Options
from jsim.config.experiments import SweepOptions
from jsim.config.limits import MAX_RUNS
from jsim.config.schema import options_of, values_of
from jsim.config.settings import write_value
from jsim.errors import InputError
from jsim.experiments.compare import contenders, matched
from jsim.experiments.sweep import routers
from jsim.experiments.sweep.axes import Axis, given_and_varied, named_values, read_axes
from jsim.experiments.workload import DEFAULT_WORKLOAD
from jsim.workloads.catalog import names_in, settings_in, with_setting

_Chosen = Sequence[tuple[Axis, Any]]
"""All that is set at one point."""


class Run(NamedTuple):
    alloc: str
    spec: AllocatorSpec
    points: list[int]
    """Several, where they differ only in the settings of other allocators."""


class Variant(NamedTuple):
    """Options but for the seed, and so one set of requests for each seed; and the runs that share them."""

    options: Options
    runs: list[Run]

    def with_seed(self, seed: int) -> Options:
        options = self.options.model_copy(update={"seed": seed})
        options.model_fields_set.discard("seed")  # a sweep says once, not each run, if seeds changed nothing
        return options


class Plan:
    """Points are numbered as the product of the axes, the last changing fastest."""

    def __init__(self, options: SweepOptions) -> None:
        self._options = options = routers.with_router_axis(options)
        self._fixed, vary = values_of(options, Options), named_values(options.vary)
        self._router_settings = own = routers.setting_axes(self._fixed, vary)
        varies_routers = bool(own or vary.keys() & routers.ROUTER_OPTIONS)
        self.specs, self.baseline = contenders(options, varies_routers=varies_routers)
        others = read_axes({name: vary[name] for name in vary if name not in own}, list(self.specs.values()))
        axes = {axis.name: axis for axis in others} | own
        self.axes = [axes[name] for name in vary]
        self.seeds = range(options.seed, options.seed + options.seeds)
        size = math.prod(len(axis.values) for axis in self.axes) * len(self.specs) * options.seeds
        if size > MAX_RUNS:
            raise InputError(f"the sweep has {size:,} rows, and the limit is {MAX_RUNS:,}. Split it.")
        self._refuse_conflicts()
        self.variants = list(self._variants())
        self.num_runs = options.seeds * sum(len(variant.runs) for variant in self.variants)

    def definition(self) -> dict[str, Any]:
        """All that decides the rows, but for the files that it names."""
        varied = {axis.name for axis in self.axes}
        return {
            "options": {name: value for name, value in self._fixed.items() if name not in varied},
            "axes": [axis.definition() for axis in self.axes],
            "alloc": list(self.specs),
            "baseline": self.baseline,
            "matched": self._options.matched,
            "seeds": len(self.seeds),
        }

    def _refuse_conflicts(self) -> None:
        varied = {axis.name for axis in self.axes}
        for option in options_of(Options).values():
            if option.name in varied and self._fixed[option.name] != option.default:
                raise given_and_varied(option.flag)
        if both := varied & settings_in(self._fixed["workload"] or ""):
            raise given_and_varied(min(both))
        for cases in (axis.cases for axis in self.axes):
            for case, settings in cases.items():
                if both := varied & {each.name for each in settings}:
                    raise InputError(f"{min(both)} is both varied and set by the case {case}.")
                self._refuse_set_twice([*self.axes, *settings])
        self._refuse_set_twice(self.axes)

    def _refuse_set_twice(self, axes: Sequence[Axis]) -> None:
        for whose, _, key in (axis.name.rpartition(":") for axis in axes):
            if self._options.matched and whose and key in POLICIES:
                raise InputError(
                    f"--matched gives all allocators the same {key}. Vary {key}, not {whose}:{key}."
                )
        for alloc, spec in self.specs.items():
            keys = [*spec.given, *(axis.name.rpartition(":")[2] for axis in axes if axis.applies_to(spec))]
            if twice := [key for key in keys if keys.count(key) > 1]:
                raise InputError(f"{twice[0]} of {alloc} is set in two places. Set it or vary it, once.")

    def _variants(self) -> Iterator[Variant]:
        """Points whose options come to the same share their runs."""
        grouped: dict[str, tuple[Options, dict[tuple[str, str], Run]]] = {}
        points = [
            [each for axis, value in zip(self.axes, values, strict=True) for each in axis.at(value)]
            for values in product(*(axis.values for axis in self.axes))
        ]
        self._refuse_idle_settings(points)
        for number, chosen in enumerate(points):
            changes = self._changes_at(chosen)
            if (key := repr(sorted(changes.items()))) not in grouped:
                options = self._fixed | changes
                options["seed"] = self.seeds[-1]  # the one that may pass its limit
                options["serve"] = self._options.launch
                grouped[key] = Options(**options), {}
            for alloc, spec in self._specs_at(chosen).items():
                grouped[key][1].setdefault((alloc, spec.text), Run(alloc, spec, [])).points.append(number)
        return (Variant(options, list(runs.values())) for options, runs in grouped.values())

    def _refuse_idle_settings(self, points: Sequence[_Chosen]) -> None:
        """A workload's setting is for the points that have that workload, and there must be one."""
        met = defaultdict(list)
        for chosen in points:
            for axis, value in chosen:
                if axis.of_workload and value is not None:
                    met[axis.name, id(axis)].append(self._workload_at(chosen, axis))
        for (name, _), workloads in met.items():
            if (whose := name.partition(":")[0]) not in set().union(*map(names_in, set(workloads))):
                raise InputError(f"{name} is a setting of {whose}, and the workload is {workloads[0]}.")

    def _workload_at(self, chosen: _Chosen, setting: Axis) -> str:
        """A data set is of the setting's own kind, unless another is named."""
        options = ChainMap({axis.name: value for axis, value in chosen}, self._fixed)
        unnamed = setting.name.partition(":")[0] if options["dataset"] else DEFAULT_WORKLOAD
        if options["trace"]:
            return "a trace"
        return str(options["workload"] or unnamed)

    def _changes_at(self, chosen: _Chosen) -> dict[str, Any]:
        """The options that differ from those that are fixed. Of two cases that set one, the later wins."""
        options = {axis.name: value for axis, value in chosen if axis.is_option}
        for axis, value in chosen:
            if axis.of_workload and value is not None:
                whose, _, key = axis.name.partition(":")
                if whose in names_in(workload := options.get("workload") or self._workload_at(chosen, axis)):
                    options["workload"], _ = with_setting(workload, whose, key, write_value(value))
            for name in routers.ROUTER_OPTIONS if axis.name in self._router_settings else ():
                options[name] = routers.with_setting(options.get(name, self._fixed[name]), axis.name, value)
        return {name: value for name, value in options.items() if value != self._fixed[name]}

    def _specs_at(self, chosen: _Chosen) -> Mapping[str, AllocatorSpec]:
        specs = self.specs
        for axis, value in chosen:
            specs = {alloc: axis.set_in(spec, value) for alloc, spec in specs.items()}
        return matched(specs, self._options)
