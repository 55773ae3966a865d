"""The search for one candidate's count of replicas.

It climbs through 1, 2, ... 8, 10, 12, 14, 16, 20, 24 and so on, and bisects below the first count that is
enough. Small steps cost little, since a run that fails is cut short, and they matter, since latency need not
fall with every replica.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jsim.allocators.registry import AllocatorSpec
from jsim.config.limits import MAX_REPLICAS
from jsim.errors import InputError
from jsim.experiments.run import simulate
from jsim.experiments.size import lasting
from jsim.experiments.size.alone import late_alone, late_with_their_hits
from jsim.experiments.size.deadline import Deadlines, MissedError
from jsim.experiments.size.fleets import Fleets
from jsim.results import shortfall
from jsim.results.tables import Columns

_COUNTS = [
    count for count in range(1, MAX_REPLICAS + 1) if count % (1 << max(0, count.bit_length() - 3)) == 0
]
_DOUBLINGS = [count for count in _COUNTS if count >= 16 and count.bit_count() == 1]
"""A failed run here is compared with that of half the count, to tell whether more replicas are of any use."""
_STILL_BUSIEST = 0.8
"""Of its share of the requests, when four times the replicas should have left it a quarter."""
_STILL_LATE = 0.75
_SAMPLE = 8
"""A generated workload's longest requests are sought among those of so many replicas."""


class _Run(NamedTuple):
    summary: dict[str, Any]
    missed: list[str]
    requests: Columns
    is_short: bool


class ReplicaSearch:
    def __init__(
        self, fleets: Fleets, alloc: str, spec: AllocatorSpec, targets_s: Mapping[str, float]
    ) -> None:
        self._fleets, self._alloc, self._spec, self._targets_s = fleets, alloc, spec, targets_s
        self._runs: dict[int, _Run] = {}
        """Those that were run to their end."""
        self._cannot_last: dict[int, dict[str, Any]] = {}
        """Counts that meet the targets and are overloaded, perhaps only by a longer run; with its summary."""

    def answer(self) -> dict[str, Any]:
        """Raises `InputError`, with the reason, if no count is enough."""
        count = 1
        if not self._meets(count):
            if alone := late_alone(self._fleets.at(_SAMPLE), self._spec, self._targets_s):
                raise InputError(shortfall.even_alone(alone, self._targets_s))
            count = self._fewest(self._meets, count)
        found = {"replicas": count, "summary": self._run(count).summary, "one_short": self._short(count - 1)}
        return found | {"sustained": self._sustained(count)}

    @property
    def warnings(self) -> list[str]:
        """Those of the options and the requests, which hold for any count."""
        return self._fleets.several.warnings

    def _sustained(self, count: int) -> dict[str, Any]:
        """The fewest that would keep up as well, if the traffic went on."""
        if self._lasts(count):
            return {"replicas": count, "reason": None}
        reason = self._why_not(count)
        try:
            more = self._fewest(lambda count: self._meets(count) and self._lasts(count), count)
        except InputError as error:
            return {"replicas": None, "reason": f"{reason} No count was found that keeps up. {error}"}
        return {"replicas": more, "reason": f"{reason} For traffic that goes on, it takes {more:,} replicas."}

    def _fewest(self, is_enough: Callable[[int], bool], low: int) -> int:
        """Above `low`, which is not enough."""
        for high in [count for count in _COUNTS if count > low]:
            if is_enough(high):
                break
            if high in _DOUBLINGS and (reason := self._why_no_more(high)):
                raise InputError(reason)
            low = high
        else:
            raise InputError(f"{self._why_not(low)} jsim simulates no more replicas than that.")
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if is_enough(middle) else (middle, high)
        return high

    def _meets(self, count: int) -> bool:
        try:
            run = self._run(count, may_stop=count not in _DOUBLINGS)
        except MissedError:
            return False
        if "rejected" in run.missed:
            raise InputError(shortfall.rejected(run.summary))
        return not run.missed

    def _lasts(self, count: int) -> bool:
        if (run := self._run(count)).summary["overloaded"]:
            self._cannot_last[count] = run.summary
        elif run.is_short:
            longer = lasting.prolonged(self._fleets.at(count))
            summary = simulate(longer, self._alloc, self._spec, progress=False).summary
            if summary["overloaded"]:
                self._cannot_last[count] = summary
        return count not in self._cannot_last

    def _run(self, count: int, *, may_stop: bool = False) -> _Run:
        if count not in self._runs:
            scenario = self._fleets.at(count)
            watchers = [Deadlines(self._targets_s, scenario)] if may_stop else []
            result = simulate(scenario, self._alloc, self._spec, False, *watchers)
            summary, requests = result.summary, result.columns["requests"]
            missed = shortfall.missed(summary, requests, self._targets_s)
            self._runs[count] = _Run(summary, missed, requests, lasting.is_short(scenario, summary))
        return self._runs[count]

    def _why_no_more(self, count: int) -> str | None:
        """If twice the replicas did so little that more will not do."""
        run = self._run(count)
        summary, half, targets_s = run.summary, self._run(count // 2).summary, self._targets_s
        # Gains that halve with each doubling would add up to the last one. They are given twice that.
        stalled = [
            name
            for name in shortfall.late(summary, targets_s)
            if 2 * (half[name]["p99"] - summary[name]["p99"]) < summary[name]["p99"] - targets_s[name]
        ]
        longest = self._cannot_last.get(count, summary)
        is_behind = longest["overloaded"]
        if ("ttft_s" in stalled or is_behind) and shortfall.has_decode_to_spare(longest):
            return f"{shortfall.prefill_falls_short(longest)} {self._why_not(count)}"
        if stalled and _most_at_once(run.requests) <= count and self._are_as_many_late(count, stalled[0]):
            return shortfall.levels_off(half, summary, stalled[0], targets_s)
        if (stalled or is_behind) and self._is_as_uneven(count):
            return f"{shortfall.one_replica_gets_them(summary)} {self._why_not(count)}"
        if "ttft_s" in run.missed and summary["prefix_hit_rate"] < half["prefix_hit_rate"]:
            target_s = {"ttft_s": targets_s["ttft_s"]}
            if alone := late_with_their_hits(self._fleets.at(count), self._spec, target_s, run.requests):
                return shortfall.hits_fall(half, summary, alone, targets_s)
        return None

    def _is_as_uneven(self, count: int) -> bool:
        """As with a quarter of the replicas. A few conversations can share one by chance."""
        now, before = (shortfall.busiest_share(self._run(each).summary) for each in (count, count // 4))
        return now > _STILL_BUSIEST * before

    def _are_as_many_late(self, count: int, latency: str) -> bool:
        """As with a quarter of the replicas. A percentile can stand still while requests meet less often."""
        now, before = (
            np.mean(self._run(each).requests[latency] > self._targets_s[latency])
            for each in (count, count // 4)
        )
        return bool(now > _STILL_LATE * before)

    def _short(self, count: int) -> dict[str, Any] | None:
        if not count:
            return None
        run = self._run(count)
        return {
            "replicas": count,
            "missed": run.missed,
            "reason": self._why_not(count),
            "summary": run.summary,
        }

    def _why_not(self, count: int) -> str:
        summary = self._run(count).summary
        if count in self._cannot_last:
            return shortfall.cannot_last(summary)
        return shortfall.falls_short(summary, self._targets_s)


def _most_at_once(requests: Columns) -> int:
    arrivals = np.sort(requests["arrival_s"])
    ends = np.sort(requests["arrival_s"] + np.nan_to_num(requests["e2e_s"]))
    return int((np.arange(1, len(arrivals) + 1) - ends.searchsorted(arrivals, "right")).max())
