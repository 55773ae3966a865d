"""A profile that is fitted to some benchmarks, and tested on requests that the fit did not see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jsim.errors import InputError, listed
from jsim.experiments.replay.case import Case
from jsim.experiments.replay.held_out import hold_out, tested
from jsim.experiments.replay.residuals import Rows, residuals_of
from jsim.results.run import RunData
from jsim.timing.engine import ENGINES
from jsim.timing.fitting.benchmarks import Fit, Parameter, fit_to_latencies, parameters
from jsim.timing.fitting.solver import Floats
from jsim.timing.profile import Profile, Term

_MOST_NAMED = 3


@dataclass(frozen=True)
class Calibration:
    profile: Profile
    held_out: list[Rows]
    """For each case, the requests on which it was tested."""
    predicted: list[RunData]
    summary: dict[str, Any]


def calibrate(cases: Sequence[Case], start: Profile, file: str, on_trial: Callable[[], None]) -> Calibration:
    """A run that was held out whole may be the only one of its load, so a second fit then takes it in."""
    benchmarks, before = [each.benchmark for each in cases], [_as_it_is(each, start) for each in cases]
    free, held_out = parameters(ENGINES[cases[0].options.engine_generation]), hold_out(benchmarks)

    def fitted_to(seen: Sequence[Rows]) -> tuple[Fit, Profile, list[RunData]]:
        def residuals(profile: Profile) -> Floats:
            on_trial()
            pairs = ((case, rows) for case, rows in zip(cases, seen, strict=True) if rows.any())
            return np.array(
                [
                    x
                    for case, rows in pairs
                    for x in residuals_of(case.benchmark, case.simulate(profile), rows)
                ]
            )

        fit = fit_to_latencies(start, free, residuals)
        profile = _as_written(start, fit, free, _source(cases, before))
        return fit, profile, [each.simulate(profile, gpu=file) for each in cases]

    fit, profile, after = fitted_to([~rows for rows in held_out])
    test = tested(benchmarks, held_out, before, after)
    if any(rows.all() for rows in held_out):
        fit, profile, after = fitted_to([~rows | rows.all() for rows in held_out])
    if len(fit.left) == len(free):
        raise InputError(
            "no term can be fitted: the file has no latencies, or no profile would give such. See what jsim "
            "replay shows without --calibrate, and check --gpu, --model and the server's flags."
        )
    terms = [_described(each, start, fit) for each in free]
    determined = {each["term"] for each in terms if each["determined"]}
    undetermined = list(dict.fromkeys(each.label for each in free if each.label not in determined))
    summary = {"gpu": start.name, "terms": terms, "undetermined": undetermined, "held_out": test}
    return Calibration(profile, held_out, after, summary)


def _as_it_is(case: Case, start: Profile) -> RunData:
    if rejected := (run := case.simulate(start)).summary["rejected"]:
        why = " ".join(each for each in run.summary["warnings"] if each not in case.assumptions)
        raise InputError(
            f"{case.benchmark.name}: the simulated server rejects {rejected:,} requests that the real one "
            f"served, so it is not the same server. {why}"
        )
    return run


def _described(parameter: Parameter, start: Profile, fit: Fit) -> dict[str, Any]:
    alike = fit.left.get(parameter)
    return {
        "term": parameter.label,
        "coefficient": f"{parameter.term}.{parameter.name}",
        "is_factor": parameter.is_factor,
        "before": parameter.value_in(start),
        "after": parameter.value_in(fit.profile),
        "fitted": parameter not in fit.left,
        "determined": fit.is_determined(parameter),
        "confused_with": alike and f"{alike.term}.{alike.name}",
    }


def _source(cases: Sequence[Case], runs: Sequence[RunData]) -> str:
    files = listed((each.benchmark.path.name for each in cases), most=_MOST_NAMED)
    summaries = (each.summary for each in runs)
    servers = (f"{x['model']['name']} with --tp {x['config']['tensor_parallel_size']}" for x in summaries)
    return f"a benchmark of {listed(servers)}, in {files}"


def _as_written(start: Profile, fit: Fit, free: Sequence[Parameter], source: str) -> Profile:
    """A shipped profile becomes its base. It keeps the name, by which vLLM's defaults go."""
    fitted = {"calibration", *(each.term for each in free if each not in fit.left)}
    terms = {name: Term(fit.profile.term(name).curve, "measured", source) for name in fitted}
    return (Profile(start.name, start.sheet, {}, start) if start.is_shipped else start).with_terms(terms)
