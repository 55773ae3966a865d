"""The highest request rate at which an allocator meets latency targets."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jsim.allocators.registry import AllocatorSpec
from jsim.errors import InputError
from jsim.scenario import Scenario
from jsim.simulation import simulate
from jsim.workloads.arrivals import at_rate

_PRECISION = 1.01
_FASTEST, _SLOWEST = 1e9, 1e-6
_STEP = 4
_ALONE = 100
"""With a mean gap of so many times a long request's latency, nearly every request is by itself."""
_KEEPING_UP = 0.9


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
            self._runs[rate] = simulate(scenario, self._alloc, self._spec, progress=False).summary
        return [name for name, most in self._targets.items() if (self._runs[rate][name]["p99"] or 0) > most]

    def _answer(self, low: float, high: float) -> dict[str, Any]:
        summary = self._runs[low]
        served = (summary["completed"] + summary["rejected"]) / summary["makespan_s"]
        warnings = list(summary["warnings"])
        if served < _KEEPING_UP * low:
            warnings.append(
                f"at {low:g} requests/s only {served:.3g} were served over the whole run, so it is too short "
                "to show that this rate can last. Raise --num-requests."
            )
        probes = [
            {"request_rate": rate, "met": not self._missed(rate)}
            | {f"{name}_p99": run[name]["p99"] for name in ("ttft_s", "tpot_s")}
            for rate, run in sorted(self._runs.items())
        ]
        return {
            "request_rate": low,
            "missed_above": self._missed(high),
            "warnings": warnings,
            "probes": probes,
            "summary": summary,
        }


def _rounded(rate: float) -> float:
    """So that the answer, typed as `--request-rate`, repeats its run."""
    return float(f"{rate:.4g}")
