"""The deployments that are to be sized: the points of a sweep's grid."""

from itertools import product
from typing import Any, NamedTuple

from jsim.allocators.registry import AllocatorSpec
from jsim.config.commands import Options
from jsim.config.experiments import SweepOptions
from jsim.config.launch.meaning import ENGINE
from jsim.config.schema import options_of, values_of
from jsim.config.size import SizeOptions
from jsim.config.validation import FROM_TEXT
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.experiments.sweep.axes import given_and_varied, named_values
from jsim.experiments.sweep.inputs import Inputs
from jsim.experiments.sweep.plan import Plan


class Candidate(NamedTuple):
    point: dict[str, Any]
    """The values of the axes."""
    options: Options
    alloc: str
    spec: AllocatorSpec


def candidates_of(options: SizeOptions, input_cache: InputCache) -> list[Candidate]:
    """A name or a file that is bad in itself is refused here, as in a sweep."""
    vary = named_values(options.vary)
    if "replicas" in vary or options.replicas != 1:
        raise InputError(
            "jsim size finds --replicas, so it is neither given nor varied. A sweep can vary it."
        )
    for name in ("alloc", "seed"):  # a sweep has other ways to vary these
        if name in vary and name in options.given:
            raise given_and_varied(f"--{name}")
    server = options.model_copy(update={"engine": ENGINE}) if "engine" in vary else options
    allocs = vary.pop("alloc", None) or options.alloc or [server.default_allocator]
    seeds = [{"seed": options_of(Options)["seed"].check(each, FROM_TEXT)} for each in vary.pop("seed", ())]
    fixed = values_of(options, Options)
    launch: dict[str, Any] = {"serve": options.launch}
    plan = Plan(SweepOptions(**fixed | launch, alloc=allocs, vary=vary))
    Inputs(plan, input_cache)
    points = list(product(*([(axis.name, value) for value in axis.values] for axis in plan.axes)))

    def as_typed(variant: Options, seed: dict[str, Any]) -> Options:
        """As `jsim run` would be given them, since it warns of those that are given to no effect."""
        typed = options.model_fields_set | {axis.name for axis in plan.axes}
        values = values_of(variant, Options).items()
        chosen = {name: value for name, value in values if name in typed or value != fixed[name]}
        return Options(**chosen | seed | launch)

    return [
        Candidate(
            dict(points[number]) | seed,
            as_typed(variant.options, seed),
            run.alloc if run.spec.text == plan.specs[run.alloc].text else run.spec.text,
            run.spec,
        )
        for variant in plan.variants
        for run in variant.runs
        for number in run.points
        for seed in seeds or [{}]
    ]
