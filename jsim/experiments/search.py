"""The highest request rate at which an allocator keeps up, and meets latency targets."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jsim.allocators.registry import AllocatorSpec
from jsim.config.experiments import SearchOptions
from jsim.errors import InputError
from jsim.experiments.compare import contenders, matched
from jsim.experiments.input_cache import InputCache
from jsim.experiments.progress import progress_bar
from jsim.experiments.run import simulate
from jsim.experiments.scenario import Scenario, prepare
from jsim.experiments.workers import results_of
from jsim.results.bounds import speedup_bound
from jsim.results.diagnoses.limits import FASTER
from jsim.results.run import RunData
from jsim.results.shortfall import LATENCIES, PERCENTILE, rejections_told
from jsim.units import format_seconds
from jsim.workloads.arrivals import at_rate, time_scaled

_PRECISION, _JUST_ABOVE = 1.01, 1.005
_FASTEST, _SLOWEST = 1e9, 1e-6
_FIRST_STEP = 1.25
_MOSTLY_BUSY = 2 / 3
"""The share of a job's time with a queue, from which on the job's throughput is the server's."""
_ALONE = 100
"""With a mean gap of so many times a long request's latency, nearly every request is by itself."""
_KEEPING_UP, _MEANINGFUL = 0.9, 0.5
_WARMUP_SHARE = 0.2
_NEVER_S = 1e300
"""The latency of a rejected request. Infinity cannot be interpolated."""
_RARE_SPELLS = (
    "the rate of conversations is set by rare spells in which their histories overflow the cache, so a "
    "longer run can give a lower one. Confirm it with several times the --num-requests."
)
_COLD = (
    "the trace begins on an empty prefix cache, so a server that has been up for long may reach a higher "
    "rate. --num-warmups leaves its first requests out."
)


def search_rates(options: SearchOptions) -> list[dict[str, Any]]:
    """An entry for each allocator. A real server has only its own, unless others are named."""
    own = [options.default_allocator] if options.engine else None
    specs, baseline = contenders(options.model_copy(update={"alloc": options.alloc or own}))
    specs = matched(specs, options)
    scenario = _warmed(_scenario(options))
    targets = options.targets_s
    tasks = ((alloc, partial(_search, scenario, alloc, spec, targets)) for alloc, spec in specs.items())
    answers = {}
    with progress_bar(len(specs), "allocators", enabled=options.progress) as advance:
        for alloc, answer in results_of(tasks, len(specs), options.jobs, options.cluster):
            answers[alloc] = answer
            advance()
    if all("error" in answer for answer in answers.values()):
        raise InputError(f"{baseline}: {answers[baseline]['error']}")
    for each in (each for each in answers.values() if "error" not in each):
        speedup = _gain(each, base := answers[baseline])
        bound = speedup_bound(each["summary"], base["summary"]) if speedup else None
        each.update(baseline=baseline, speedup=speedup, speedup_bound=bound, targets=dict(targets))
    return [answers[alloc] for alloc in specs]


def _gain(answer: Mapping[str, Any], base: Mapping[str, Any]) -> float | None:
    """None unless both turned as many away."""
    if "error" in base or answer["summary"]["rejected"] != base["summary"]["rejected"]:
        return None
    return float(answer["request_rate"] / base["request_rate"])


def _scenario(options: SearchOptions) -> Scenario:
    """At a rate, which is then what varies; unless the requests have times of their own to scale."""
    input_cache, own_times = (
        InputCache(),
        options.model_copy(update={"burstiness": options.burstiness or 1.0}),
    )
    if (
        options.trace
        and not options.burstiness
        and (recorded := prepare(own_times, input_cache=input_cache)).source.request_rate
    ):
        return recorded
    return prepare(own_times.model_copy(update={"request_rate": 1.0}), input_cache=input_cache)


def _starts_cold(scenario: Scenario) -> bool:
    """Whether there is a prefix cache to fill, and no warm-up that would."""
    is_set = any(scenario.config[name] is not None for name in ("warmup", "num_warmups"))
    has_cache = scenario.server.setup.prefix_caching or scenario.fleet.roles[-1].offloading is not None
    has_hits = has_cache and any(scenario.source.trace.segments)
    return has_hits and not (is_set or scenario.source.stream)


def _warmed(scenario: Scenario) -> Scenario:
    """A trace with its own times is taken as it was recorded."""
    if not (_starts_cold(scenario) and scenario.config["request_rate"]):
        return scenario
    count = int(_WARMUP_SHARE * len(scenario.source.trace))
    return replace(scenario, config=scenario.config | {"num_warmups": count})


def _search(
    scenario: Scenario, alloc: str, spec: AllocatorSpec, targets: Mapping[str, float]
) -> dict[str, Any]:
    """`targets` are the most seconds at the 99th percentile of `ttft_s`, of `tpot_s`, or of both."""
    try:
        return {"alloc": alloc} | _Search(scenario, alloc, spec, targets).run()
    except InputError as error:
        return {"alloc": alloc, "error": str(error)}


class _Probe(NamedTuple):
    load: dict[str, float]
    """Its `request_rate`, and any `time_scale` that gave it."""
    summary: dict[str, Any]
    p99_s: dict[str, float | None]
    """With the rejected requests."""
    missed: list[str]
    served_per_s: float


class _Search:
    """Every rate gets the same requests in the same order, with the same gaps but for their scale."""

    def __init__(
        self, scenario: Scenario, alloc: str, spec: AllocatorSpec, targets: Mapping[str, float]
    ) -> None:
        self._scenario, self._alloc, self._spec, self._targets = scenario, alloc, spec, targets
        self._probes: dict[float, _Probe] = {}
        self._most_rate = _FASTEST
        """Above it a queue grows for ever, though it may take a longer run than this to show."""

    def run(self) -> dict[str, Any]:
        scenario, _ = self._at(_FASTEST)
        at_once = self._simulate(_at_once(scenario))
        if not self._missed(at_once, _p99_s(at_once), _FASTEST):
            raise InputError(
                "it meets the targets even when all requests come at once. Raise --num-requests."
            )
        low = high = throughput = _rounded(at_once.summary["requests_per_s"])
        requests = at_once.columns["requests"]
        queue_s = np.nanmax(requests["ttft_s"][requests["measured"]])
        # Conversations lose their hits under overload, so a server that keeps up can serve more of them.
        is_limit = (
            queue_s >= _MOSTLY_BUSY * at_once.summary["measured_s"] and not scenario.source.trace.has_turns
        )
        if is_limit:
            self._most_rate = throughput
        step = _FIRST_STEP
        while not self._probe(high).missed:
            low, high, step = high, _rounded(min(high * step, self._most_rate * _JUST_ABOVE)), step**2
        while self._probe(low).missed:
            self._refuse_hopeless(low)
            low, high, step = max(_SLOWEST, _rounded(low / step)), low, min(step**2, _ALONE)
        while high > low * _PRECISION:
            middle = _rounded(math.sqrt(low * high))
            low, high = (low, middle) if self._probe(middle).missed else (middle, high)
        if self._probe(low).summary["config"]["warmup"] != self._scenario.config["warmup"]:
            raise InputError(f"at {low:g} requests/s all arrive within the --warmup. Raise --num-requests.")
        if not is_limit:
            _refuse_short(self._probe(low), _KEEPING_UP if low > throughput else _MEANINGFUL)
        return self._answer(self._probe(low), self._probe(high))

    def _probe(self, rate: float) -> _Probe:
        if rate not in self._probes:
            scenario, load = self._at(rate)
            is_all_warmup = (
                not scenario.source.stream and (scenario.load.warmup_s or 0) > scenario.source.trace.span_s
            )
            result = self._simulate(_unwarmed(scenario) if is_all_warmup else scenario)
            p99_s = _p99_s(result)
            missed, served = self._missed(result, p99_s, rate), _served_per_s(result)
            self._probes[rate] = _Probe(load, result.summary, p99_s, missed, served)
        return self._probes[rate]

    def _simulate(self, scenario: Scenario) -> RunData:
        return simulate(scenario, self._alloc, self._spec, progress=False)

    def _missed(self, result: RunData, p99_s: Mapping[str, float | None], rate: float) -> list[str]:
        late = [name for name, most in self._targets.items() if (p99_s[name] or 0) > most]
        is_overloaded = result.summary["overloaded"] or rate > self._most_rate
        unkept = ["overloaded"] if is_overloaded else ["turns_behind"] * result.summary["turns_behind"]
        return late or unkept

    def _at(self, rate: float) -> tuple[Scenario, dict[str, float]]:
        source, config = self._scenario.source, self._scenario.config
        if config["request_rate"]:
            option = load = {"request_rate": rate}
            source = at_rate(source, rate, config["burstiness"], config["seed"])
        else:
            scale = _rounded(source.request_rate / rate)
            option = {"time_scale": scale}
            load, source = {"request_rate": source.request_rate / scale, **option}, time_scaled(source, scale)
        return replace(self._scenario, source=source, config=config | option), load

    def _refuse_hopeless(self, rate: float) -> None:
        """If no lower rate could meet what this one missed."""
        _, summary, p99_s, (missed, *_), _ = self._probe(rate)
        if summary["rejected"] and (p99_s.get(missed) or 0) > summary["makespan_s"]:
            raise InputError(
                f"no rate meets the targets, as a rejected request misses them. {rejections_told(summary)}"
            )
        if rate * summary["e2e_s"]["p99"] * _ALONE < 1 or rate <= _SLOWEST:
            if taken_s := p99_s.get(missed):
                what = f"p99 {LATENCIES[missed]} is {format_seconds(taken_s)}"
                what += f". Raise the target, or try {FASTER}"
            else:
                what = "it is overloaded" if missed == "overloaded" else "turns fall behind their times"
            raise InputError(f"no rate meets the targets: with next to no load, {what}.")

    def _answer(self, best: _Probe, above: _Probe) -> dict[str, Any]:
        probes = [
            {**each.load, "met": not each.missed}
            | {f"{name}_p99": each.summary[name]["p99"] for name in LATENCIES}
            for _, each in sorted(self._probes.items())
        ]
        cautions = [_RARE_SPELLS] * best.summary["source"]["steady"] + [_COLD] * _starts_cold(self._scenario)
        return {
            **best.load,
            "num_warmups": best.summary["config"]["num_warmups"],
            "served_per_s": best.served_per_s,
            "missed_above": above.missed,
            "warnings": best.summary["warnings"] + cautions,
            "probes": probes,
            "summary": best.summary,
        }


def _unwarmed(scenario: Scenario) -> Scenario:
    """For a rate so high that nothing would be left to measure."""
    return replace(scenario, config=scenario.config | {"warmup": None})


def _at_once(scenario: Scenario) -> Scenario:
    """With no gaps left at all, the measured requests wait for the `num_warmups` to end."""
    if scenario.load.num_warmups and not scenario.source.trace.has_turns:
        return replace(scenario, source=time_scaled(scenario.source, 0))
    return _unwarmed(scenario)


def _refuse_short(probe: _Probe, least_served: float) -> None:
    if probe.served_per_s < least_served * (rate := probe.load["request_rate"]):
        raise InputError(
            f"at {rate:.4g} requests/s only {probe.served_per_s:.3g} were served while they arrived, so the "
            "run is too short to show that this rate can last. Raise --num-requests."
        )


def _p99_s(result: RunData) -> dict[str, float | None]:
    return {name: _percentile(result, name) for name in LATENCIES}


def _percentile(result: RunData, latency: str) -> float | None:
    """A rejected request misses every target."""
    requests = result.columns["requests"]
    times = np.where(requests["status"] == "rejected", _NEVER_S, requests[latency])[requests["measured"]]
    return None if np.isnan(times).all() else float(np.nanpercentile(times, PERCENTILE))


def _served_per_s(result: RunData) -> float:
    """The requests a second that ended while others still arrived."""
    summary, requests = result.summary, result.columns["requests"]
    start_s, end_s = summary["warmup_s"], summary["source"]["span_s"]
    if summary["source"]["steady"] or end_s <= start_s:
        return float(summary["requests_per_s"])
    ended_s = requests["arrival_s"] + np.nan_to_num(requests["e2e_s"])
    return int(((start_s <= ended_s) & (ended_s <= end_s)).sum()) / float(end_s - start_s)


def _rounded(value: float) -> float:
    """So that the answer, typed as `--request-rate` or `--time-scale`, repeats its run."""
    return float(f"{value:.4g}")
