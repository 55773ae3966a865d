"""How far a simulation is from a benchmark, as the fit counts it."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from jsim.results.flat import Summary
from jsim.results.latencies import OF_A_REQUEST
from jsim.results.replay import measured
from jsim.results.run import RunData
from jsim.traces.benchmark import Benchmark
from jsim.traces.benchmark_load import Floats

Rows = NDArray[np.bool_]

_PERCENTILES = (10, 30, 50, 70, 90)
_USUAL_ERROR = {"ttft_s": 0.10, "tpot_s": 0.025, "itl_s": 0.05, "e2e_s": 0.05}
"""About what is left of each latency's error on a server that jsim describes well."""
_OF_A_SUMMARY = {"ttft_s": ("mean", "p50"), "tpot_s": ("mean", "p50"), "itl_s": ("p50",), "e2e_s": ("mean",)}
"""The statistics that depend least on how the lengths were spread."""
_WAVES = 4


def residuals_of(benchmark: Benchmark, predicted: RunData, rows: Rows) -> Iterator[float]:
    """Distributions are compared, and not single requests, whose places in a step are a matter of chance.

    Each run has the same few statistics, however many requests it has, as its errors are not independent.
    """
    if not benchmark.is_detailed:
        yield from _of_summary(benchmark, predicted.summary)
        return
    for name, both in side_by_side(benchmark, predicted, rows).items():
        statistics = [both.mean(axis=1), *np.percentile(both, _PERCENTILES, axis=1)]
        repeats = max(1, len(statistics) / both.shape[1])  # so few requests give the same ones over again
        for real, own in statistics:
            yield from _residual(real, own, _USUAL_ERROR[name] * math.sqrt(repeats))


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


def side_by_side(benchmark: Benchmark, predicted: RunData, rows: Rows) -> dict[str, Floats]:
    """For each latency that those requests have, a row of the measured ones and a row of the predicted."""
    own, real = predicted.columns["requests"], benchmark.latencies
    pairs = {name: np.array([real[name], own[name]]) for name in OF_A_REQUEST if name in real}
    known = {name: both[:, rows & ~np.isnan(both).any(axis=0)] for name, both in pairs.items()}
    return {name: both for name, both in known.items() if both.size}
