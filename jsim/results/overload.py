"""Whether a server kept up with its load, and whether a trace's turns kept to their times."""

import math

import numpy as np
from numpy.typing import NDArray

from jsim.results.flat import Summary
from jsim.results.replicas import REPLICA_COLUMNS, rows_by_replica
from jsim.results.tables import Columns
from jsim.sim.clients import Load
from jsim.traces.trace import NO_PARENT, UNTIMED, Trace
from jsim.units import NS_PER_S, format_seconds

_Times = NDArray[np.float64]

_LAST_PART, _STRAGGLERS = 0.1, 0.01
_MANY_LATE, _LATE_S = 0.1, 1e-3
_ALL = slice(None)
_LITTLE_TO_SPARE = 0.5
"""Of a server's time."""


def keeping_up(
    summary: Summary, requests: Columns, trace: Trace, load: Load, *, is_held_back: bool
) -> dict[str, bool]:
    """The summary's `overloaded` and `turns_behind`. A load that `is_held_back` by its clients has neither.

    Turns that wait for replies make no long queue, and fall behind instead. That is an overload only if the
    server had little time to spare. Replies can also outlast the recorded gaps on any number of replicas.
    """
    if is_held_back:
        return {"overloaded": False, "turns_behind": False}
    completed = requests["status"] == "completed"
    served = {name: column[completed] for name, column in requests.items()}
    due_s = _due_s(requests, trace, load)[completed]
    sent_s, span_s = served["arrival_s"], math.inf if load.stream else trace.span_s
    turns_behind = _Queues(due_s, sent_s, span_s).is_long()
    queues = _Queues(sent_s, sent_s + served["ttft_s"], span_s)
    sides = [rows_by_replica(served[name]) for name in REPLICA_COLUMNS if name in served]
    overloaded = (
        queues.is_long(replicas=max(len(summary["replicas"]), *map(len, sides)))
        or any(queues.is_long(rows) for side in sides for rows in side)
        or (turns_behind and summary["limited_by"]["arrivals"] < _LITTLE_TO_SPARE)
    )
    return {"overloaded": overloaded, "turns_behind": turns_behind}


class _Queues:
    """Of requests that come and go at these times. A trace's later turns trickle on past its `span_s`."""

    def __init__(self, came_s: _Times, went_s: _Times, span_s: float) -> None:
        self._came_s, self._went_s = came_s, went_s
        self._end_s = min(np.quantile(came_s, 1 - _STRAGGLERS, method="higher"), span_s)
        self._start_s = self._end_s - _LAST_PART * (self._end_s - came_s.min())
        self._by_chance = math.sqrt((came_s < self._end_s).sum())

    def is_long(self, rows: NDArray[np.intp] | slice = _ALL, replicas: int = 1) -> bool:
        """Whether the rows' queue stayed long through all of the last tenth of the time in which any came.

        A burst's queue drains again. And on a server that only just keeps up, n requests leave a queue of
        about the root of n by chance, so a long one is one above that. Each of several replicas has such a
        queue, of its own share. A job that is sent at once has no rate to keep up with.
        """
        came, went, most = self._came_s[rows], self._went_s[rows], self._by_chance * math.sqrt(replicas)
        if not 0 < most < len(came):
            return False
        came, went = np.sort(came), np.sort(went)
        times = np.append(came[(self._start_s <= came) & (came < self._end_s)], self._end_s)
        return bool((came.searchsorted(times) - went.searchsorted(times, "right")).min() > most)


def late_turns(requests: Columns, trace: Trace, load: Load) -> list[str]:
    """Waiting for a reply eases a trace's load, and counts in no latency."""
    if load.max_concurrency or not trace.span_s:
        return []
    late_s = requests["arrival_s"] - _due_s(requests, trace, load)
    late_s = late_s[late_s > _LATE_S]
    if len(late_s) < _MANY_LATE * len(trace):
        return []
    return [
        f"{len(late_s) / len(trace):.0%} of the requests were sent late, by "
        f"{format_seconds(late_s.mean())} on average, as the reply before them in their session had not "
        "ended. No latency counts that wait. If the sessions are no conversations, give --trace-columns "
        "session=none."
    ]


def _due_s(requests: Columns, trace: Trace, load: Load) -> _Times:
    """When each arrived, or would have if it had not waited past its time for a reply."""
    sent_s: _Times = requests["arrival_s"]
    if load.stream:
        return sent_s
    is_timed_turn = (trace.parent != NO_PARENT) & (trace.arrival_ns != UNTIMED)
    return np.where(is_timed_turn, trace.arrival_ns / NS_PER_S, sent_s)
