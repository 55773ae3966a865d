"""A profile that is fitted to three quarters of some benchmarks' requests, and tested on the rest."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.errors import InputError
from jsim.experiments.replay.case import Case
from jsim.results.flat import Summary
from jsim.results.latencies import distribution
from jsim.results.replay import OF_A_REQUEST, errors, measured
from jsim.results.run import RunData
from jsim.timing.engine import ENGINES
from jsim.timing.fitting.benchmarks import Fit, Free, coefficients, fit_to_latencies
from jsim.timing.fitting.solver import Floats
from jsim.timing.profile import Profile, Term
from jsim.traces.benchmark import Benchmark

Rows = NDArray[np.bool_]

_BLOCKS, _EVERY, _FIRST_HELD = 12, 4, 2
_PERCENTILES = (10, 30, 50, 70, 90)
_USUAL_ERROR = {"ttft_s": 0.10, "tpot_s": 0.025, "itl_s": 0.05, "e2e_s": 0.05}
"""About what is left of each latency's error on a server that jsim describes well."""
_OF_A_SUMMARY = {"ttft_s": ("mean", "p50"), "tpot_s": ("mean", "p50"), "itl_s": ("p50",), "e2e_s": ("mean",)}
"""The statistics that depend least on how the lengths were spread."""
_WAVES = 4
_MOST_NAMED = 3


@dataclass(frozen=True)
class Calibration:
    profile: Profile
    held_out: list[Rows]
    """For each case, the requests that the fit did not see."""
    predicted: list[RunData]
    summary: dict[str, Any]


def calibrate(cases: Sequence[Case], start: Profile, on_simulated: Callable[[], None]) -> Calibration:
    held_out = _held_out([each.benchmark for each in cases])
    before = [each.simulate(start) for each in cases]
    for case, run in zip(cases, before, strict=True):
        if rejected := run.summary["rejected"]:
            raise InputError(
                f"{case.benchmark.name}: the simulated server rejects {rejected:,} requests that the real "
                f"one served, so it is not the same server. {run.summary['warnings'][-1]}"
            )

    def residuals(profile: Profile) -> Floats:
        seen = [(case, ~held) for case, held in zip(cases, held_out, strict=True) if not held.all()]
        found = [
            each for case, rows in seen for each in _residuals(case.benchmark, case.simulate(profile), rows)
        ]
        on_simulated()
        return np.array(found)

    free = coefficients(ENGINES[cases[0].options.engine_generation])
    fit = fit_to_latencies(start, free, residuals)
    if len(fit.undetermined) == len(free):
        raise InputError(
            "these measurements determine no term. Give a benchmark with streamed replies, saved with "
            "--save-detailed."
        )
    profile = _as_written(start, fit, free, _source(cases, before))
    after = [each.simulate(profile) for each in cases]
    summary = {
        "gpu": start.name,
        "terms": list(map(partial(_described, start, fit), free)),
        "undetermined": list({each.label: None for each in free if _is_undetermined(each.label, free, fit)}),
        "held_out": _tested(cases, held_out, before, after),
    }
    return Calibration(profile, held_out, after, summary)


def _held_out(benchmarks: Sequence[Benchmark]) -> list[Rows]:
    """Every fourth block of consecutive requests, as neighbours share their steps. A summary is one block.

    . . x . . . x . . . x .
    """
    held, first = [], 0
    for each in benchmarks:
        count = len(each.input_len)
        blocks = np.arange(count) * (min(_BLOCKS, count) if each.is_detailed else 1) // count
        held.append((first + blocks) % _EVERY == _FIRST_HELD)
        first += blocks[-1] + 1
    return held


def _residuals(benchmark: Benchmark, predicted: RunData, rows: Rows) -> Iterator[float]:
    """Distributions are compared, and not single requests, whose places in a step are a matter of chance.

    Each run has the same few statistics, however many requests it has, as its errors are not independent.
    """
    if not benchmark.is_detailed:
        yield from _of_summary(benchmark, predicted.summary)
        return
    for name, both in _side_by_side(benchmark, predicted, rows).items():
        for real, own in (both.mean(axis=1), *np.percentile(both, _PERCENTILES, axis=1)):
            yield from _residual(real, own, _USUAL_ERROR[name])


def _of_summary(benchmark: Benchmark, predicted: Summary) -> Iterator[float]:
    """Equal requests in a closed loop go in waves, which real ones do not. That moves time between TTFT
    and TPOT, and leaves the whole latency and the throughput."""
    stated, looseness = measured(benchmark), _WAVES if (benchmark.clients or 0) > 1 else 1
    for name, statistics in _OF_A_SUMMARY.items():
        if name != "itl_s" or not stated["tpot_s"]["mean"]:  # a gap may be of several tokens
            usual = _USUAL_ERROR[name] * (looseness if name in ("ttft_s", "tpot_s") else 1)
            for each in statistics:
                yield from _residual(stated[name][each], predicted[name][each], usual)
    if not (benchmark.arrivals.due_s.any() or stated["e2e_s"]["mean"]):
        yield from _residual(stated["duration_s"], predicted["makespan_s"], _USUAL_ERROR["e2e_s"])


def _residual(real: float | None, predicted: float | None, usual_error: float) -> Iterator[float]:
    """None where nothing was measured."""
    if real and real > 0 and predicted:
        yield math.log(predicted / real) / usual_error


def _side_by_side(benchmark: Benchmark, predicted: RunData, rows: Rows) -> dict[str, Floats]:
    """For each latency that those requests have, a row of the measured ones and a row of the predicted."""
    own, real = predicted.columns["requests"], benchmark.latencies
    pairs = {name: np.array([real[name], own[name]]) for name in OF_A_REQUEST if name in real}
    known = {name: both[:, rows & ~np.isnan(both).any(axis=0)] for name, both in pairs.items()}
    return {name: both for name, both in known.items() if both.size}


def _tested(
    cases: Sequence[Case], held_out: Sequence[Rows], before: Sequence[RunData], after: Sequence[RunData]
) -> dict[str, Any] | None:
    """Each error is that of the run in which it is largest."""
    if not (count := sum(int(rows.sum()) for rows in held_out)):
        return None

    def worst(runs: Sequence[RunData]) -> dict[str, Any]:
        tested = (each for each in zip(cases, runs, held_out, strict=True) if each[-1].any())
        table = {name: dict.fromkeys(runs[0].summary[name]) for name in OF_A_REQUEST}
        for own in (_errors(case.benchmark, run, rows) for case, run, rows in tested):
            for name in table.keys() & own.keys():
                for statistic, error in own[name].items():
                    if error is not None and abs(error) >= abs(table[name][statistic] or 0):
                        table[name][statistic] = error
        return table

    return {"requests": count, "of": sum(map(len, held_out)), "before": worst(before), "after": worst(after)}


def _errors(benchmark: Benchmark, predicted: RunData, rows: Rows) -> dict[str, Any]:
    if not benchmark.is_detailed:
        return errors(measured(benchmark), predicted.summary)
    pairs = _side_by_side(benchmark, predicted, rows).items()
    return errors(*({name: distribution(both[side]) for name, both in pairs} for side in (0, 1)))


def _described(start: Profile, fit: Fit, free: Free) -> dict[str, Any]:
    alike = fit.undetermined.get(free)
    return {
        "term": free.label,
        "coefficient": f"{free.term}.{free.name}",
        "before": free.value_in(start),
        "after": free.value_in(fit.profile),
        "determined": free not in fit.undetermined,
        "confused_with": alike and f"{alike.term}.{alike.name}",
    }


def _is_undetermined(label: str, free: Sequence[Free], fit: Fit) -> bool:
    return all(each in fit.undetermined for each in free if each.label == label)


def _source(cases: Sequence[Case], runs: Sequence[RunData]) -> str:
    files = list({each.benchmark.path.name: None for each in cases})
    named = ", ".join(files[:_MOST_NAMED]) + f" and {len(files) - _MOST_NAMED:,} more" * (
        len(files) > _MOST_NAMED
    )
    servers = {
        f"{each.summary['model']['name']} with --tp {each.summary['config']['tensor_parallel_size']}": None
        for each in runs
    }
    return f"a benchmark of {' and '.join(servers)}, in {named}"


def _as_written(start: Profile, fit: Fit, free: Sequence[Free], source: str) -> Profile:
    """A shipped profile becomes its base. It keeps the name, by which vLLM's defaults go."""
    fitted = {"calibration", *(each.term for each in free if each not in fit.undetermined)}
    terms = {name: Term(fit.profile.term(name).curve, "measured", source) for name in fitted}
    return (Profile(start.name, start.sheet, {}, start) if start.is_shipped else start).with_terms(terms)
