"""Means over seeds, with 95% intervals."""

import math
import statistics
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from jsim.results.flat import Summary

_COUNTS = ("completed", "rejected")


class Interval(NamedTuple):
    """NaN where there are too few values: none for the mean, one for its ends."""

    seeds: int
    mean: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return dict(zip(("seeds", name, f"{name}_low", f"{name}_high"), self, strict=True))


def over_seeds(runs: Sequence[Summary], metric: str) -> Interval:
    """Of one allocator at one point. Nothing, if a run failed or turned away what another run served:
    what is left would be the easy cases, and flatter it."""
    whole = all(run.get("comparable") or (metric in _COUNTS and metric in run) for run in runs)
    values = [run[metric] for run in runs if metric in run] if whole else []  # a baseline may be yet to run
    return ratio_interval(values if all(values) else []) if metric == "speedup" else mean_interval(values)


def paired_ratios(runs: Sequence[Summary], others: Sequence[Summary], metric: str) -> list[float]:
    """Seed by seed, of two allocators' flattened runs at one point. The luck of a seed's requests is in both,
    and so cancels. There are none if any run is not `comparable`, or if any figure is 0 or missing."""
    by_seed = {other["seed"]: other for other in others}
    pairs = [(run, by_seed[run["seed"]]) for run in runs if run["seed"] in by_seed]
    if not all(each.get("comparable") and each.get(metric) for pair in pairs for each in pair):
        return []
    return [run[metric] / other[metric] for run, other in pairs]


def mean_interval(values: Iterable[float | None]) -> Interval:
    """By Student's t. Missing values are passed over."""
    known = _known(values)
    if len(known) < 2:
        return Interval(len(known), known[0] if known else math.nan, math.nan, math.nan)
    mean = statistics.fmean(known)
    half = _t(len(known) - 1) * statistics.stdev(known) / math.sqrt(len(known))
    return Interval(len(known), mean, mean - half, mean + half)


def ratio_interval(ratios: Iterable[float | None]) -> Interval:
    """The same in logarithms: the geometric mean, for which twice as fast and half as fast cancel."""
    seeds, *logs = mean_interval(map(math.log, _known(ratios)))
    return Interval(seeds, *map(math.exp, logs))


def _known(values: Iterable[float | None]) -> list[float]:
    return [float(value) for value in values if value is not None and not math.isnan(value)]


@cache
def _t(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))
