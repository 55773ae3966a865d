"""Running a sweep, or what is left of it."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from jsim.allocators.registry import AllocatorSpec
from jsim.config.commands import Options
from jsim.config.experiments import SweepOptions
from jsim.config.price import has_each_its_price
from jsim.errors import InputError
from jsim.experiments.compare import contend
from jsim.experiments.input_cache import InputCache
from jsim.experiments.progress import progress_bar
from jsim.experiments.scenario import Scenario, prepare
from jsim.experiments.sweep.folder import drift, home_of, new_manifest, opened
from jsim.experiments.sweep.inputs import Inputs
from jsim.experiments.sweep.plan import Plan
from jsim.experiments.workers import Task, fault_in_words, results_of
from jsim.results.sweep import SweepData

_Prepare = Callable[[Options], Scenario | str]
"""Gives the scenario, or why there is none."""

_log = logging.getLogger("jsim")


def run_sweep(options: SweepOptions) -> SweepData:
    plan, input_cache = Plan(options), InputCache()
    inputs = Inputs(plan, input_cache)
    scenario_of = partial(_scenario, inputs, input_cache)
    _refuse_hopeless(plan, scenario_of)
    if options.gpu_price and not has_each_its_price(each.options for each in plan.variants):
        _log.warning(
            "different GPUs are given one price, so their costs cannot be compared. Give each its own, as in "
            "--gpu-price h100=2.5,h200=3.2."
        )
    manifest = new_manifest(plan.definition(), inputs.digests, plan.num_runs)
    out = Path(options.out) if options.out else None
    if options.file:
        for warning in drift(recipe := Path(options.file).expanduser(), manifest):
            _log.warning(warning)
        out = out or home_of(recipe, manifest)
    with ExitStack() as stack:
        folder = out and stack.enter_context(opened(out, manifest, options.file))
        sweep = folder.sweep if folder else SweepData(manifest)
        if done := sweep.with_seeds(options.seeds).manifest["finished"]:
            _log.info(f"{out} has {done:,} of the {plan.num_runs:,} runs already.")
        if (kept := sweep.manifest["seeds"]) > options.seeds:
            _log.info(f"{out} keeps all of its {kept:,} seeds. This result has the first {options.seeds:,}.")
        advance = stack.enter_context(progress_bar(plan.num_runs - done, "runs", enabled=options.progress))
        try:
            for run, outcome in stack.enter_context(
                closing(_missing_runs(sweep, plan, scenario_of, options))
            ):
                folder.keep(run | outcome) if folder else sweep.add(run | outcome)
                advance()
        except KeyboardInterrupt:
            if folder:
                _log.info(f"{sweep.manifest['finished']:,} runs are saved. The same command goes on.")
            raise
    sweep = sweep.with_seeds(options.seeds)
    if all("error" in each for each in sweep.summaries):
        first = sweep.summaries[0]
        raise InputError(f"no run of the sweep could be made. {first['alloc']}: {first['error']}")
    return sweep


def _scenario(inputs: Inputs, input_cache: InputCache, options: Options) -> Scenario | str:
    try:
        return prepare(options, input_cache=input_cache)
    except InputError as error:
        return str(error)
    finally:
        inputs.require_unchanged()


def _refuse_hopeless(plan: Plan, scenario_of: _Prepare) -> None:
    """A trace that cannot be read is a bad value. A model that a GPU cannot hold is a finding."""
    by_source = defaultdict(list)
    for variant in plan.variants:
        by_source[variant.options.trace, variant.options.dataset].append(variant)
    for variants in by_source.values():
        outcomes = (scenario_of(each.with_seed(plan.seeds[0])) for each in variants)
        if isinstance(first := next(outcomes), str) and all(isinstance(each, str) for each in outcomes):
            raise InputError(first)


def _missing_runs(
    sweep: SweepData, plan: Plan, scenario_of: _Prepare, options: SweepOptions
) -> Generator[tuple[dict[str, Any], dict[str, Any]], None, None]:
    """As each ends: which it is, and what came of it. Together they are a line of runs.jsonl."""
    left = [
        (seed, variant, runs)
        for seed in plan.seeds
        for variant in plan.variants
        if (runs := [run for run in variant.runs if not sweep.has_run(run.points[0], seed, run.alloc)])
    ]

    def tasks() -> Iterator[tuple[dict[str, Any], Task]]:
        for seed, variant, runs in left:
            scenario = scenario_of(variant.with_seed(seed))
            for alloc, spec, points in runs:
                task = partial(_outcome, scenario, alloc, spec, matched=options.matched)
                yield {"points": points, "seed": seed, "alloc": alloc}, task

    return results_of(tasks(), sum(len(runs) for *_, runs in left), options.jobs, options.cluster)


def _outcome(scenario: Scenario | str, alloc: str, spec: AllocatorSpec, *, matched: bool) -> dict[str, Any]:
    if isinstance(scenario, str):
        return {"error": scenario}
    try:
        result = contend(scenario, alloc, spec, matched=matched, progress=False)
    except InputError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": fault_in_words(error), "fault": True}
    completed = (result.columns["requests"]["status"] == "completed").tobytes()
    return {"summary": result.summary, "completed_sha256": hashlib.sha256(completed).hexdigest()}
