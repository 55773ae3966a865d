"""The highest request rate at which an allocator meets latency targets."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jsim.allocators.registry import AllocatorSpec
from jsim.errors import InputError
from jsim.results.result import tables_of
from jsim.scenario import Scenario
from jsim.simulation import simulate
from jsim.workloads.arrivals import at_rate

_PRECISION = 1.01
_FASTEST, _SLOWEST = 1e9, 1e-6
_STEP = 4
_ALONE = 100
"""With a mean gap of so many times a long request's latency, nearly every request is by itself."""
_KEEPING_UP, _MEANINGFUL = 0.9, 0.5


def search(
    scenario: Scenario, alloc: str, spec: AllocatorSpec, targets: Mapping[str, float]
) -> dict[str, Any]:
    """`targets` are the most seconds at the 99th percentile of `ttft_s`, of `tpot_s`, or of both."""
    try:
        return {"alloc": alloc} | _Search(scenario, alloc, spec, targets).run()
    except InputError as error:
        return {"alloc": alloc, "error": str(error)}


class _Search:
    """Every rate gets the same requests in the same order, with the same gaps but for their scale."""

    def __init__(
        self, scenario: Scenario, alloc: str, spec: AllocatorSpec, targets: Mapping[str, float]
    ) -> None:
        self._scenario, self._alloc, self._spec, self._targets = scenario, alloc, spec, targets
        self._runs: dict[float, dict[str, Any]] = {}
        self._served: dict[float, float] = {}
        """The requests a second that ended while others still arrived."""

    def run(self) -> dict[str, Any]:
        if not self._missed(_FASTEST):
            raise InputError(
                "it meets the targets even when all requests come at once. Raise --num-requests."
            )
        low = high = _rounded(self._runs[_FASTEST]["requests_per_s"])
        while not self._missed(high):
            low, high = high, min(_FASTEST, _rounded(high * _STEP))
        while missed := self._missed(low):
            if low * self._runs[low]["e2e_s"]["p99"] * _ALONE < 1 or low / _STEP < _SLOWEST:
                least = self._runs[low][missed[0]]["p99"]
                raise InputError(
                    f"no rate meets the targets: with next to no load, p99 {missed[0]} is {least:.3g}."
                )
            low, high = _rounded(low / _STEP), low
        while high > low * _PRECISION:
            middle = _rounded(math.sqrt(low * high))
            low, high = (low, middle) if self._missed(middle) else (middle, high)
        return self._answer(low, high)

    def _missed(self, rate: float) -> list[str]:
        if rate not in self._runs:
            config: dict[str, Any] = self._scenario.config | {"request_rate": rate}
            source = at_rate(self._scenario.source, rate, config["burstiness"], config["seed"])
            scenario = replace(self._scenario, source=source, config=config)
            result = simulate(scenario, self._alloc, self._spec, progress=False)
            requests, span_s = tables_of(result)["requests"], source.trace.span_s
            ended = requests["arrival_s"] + np.nan_to_num(requests["e2e_s"]) <= span_s
            self._runs[rate], self._served[rate] = result.summary, int(ended.sum()) / (span_s or math.inf)
        return [name for name, most in self._targets.items() if (self._runs[rate][name]["p99"] or 0) > most]

    def _answer(self, low: float, high: float) -> dict[str, Any]:
        summary, served = self._runs[low], self._served[low]
        too_short = (
            f"at {low:g} requests/s only {served:.3g} were served while they arrived, so the run is too "
            "short to show that this rate can last. Raise --num-requests."
        )
        if served < _MEANINGFUL * low:
            raise InputError(too_short)
        warnings = summary["warnings"] + [too_short] * (served < _KEEPING_UP * low)
        probes = [
            {"request_rate": rate, "met": not self._missed(rate)}
            | {f"{name}_p99": run[name]["p99"] for name in ("ttft_s", "tpot_s")}
            for rate, run in sorted(self._runs.items())
        ]
        return {
            "request_rate": low,
            "served_per_s": served,
            "missed_above": self._missed(high),
            "warnings": warnings,
            "probes": probes,
            "summary": summary,
        }


def _rounded(rate: float) -> float:
    """So that the answer, typed as `--request-rate`, repeats its run."""
    return float(f"{rate:.4g}")
