"""When a benchmark's requests were due, as far as its file tells."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jsim.errors import InputError
from jsim.traces.benchmark_file import SavedRun

Floats = NDArray[np.float64]

_RECORDED = "at the recorded times"
_PACED = 0.25
"""Requests that were all due within this share of the time in which they were sent are a closed loop."""
_OVER_MEAN, _OVER_P99 = 12, 2
_SEED = 0
"""The default of vLLM's benchmark. With NumPy's old generator, the gaps may then be the very same."""


class Arrivals(NamedTuple):
    due_s: Floats
    """A request waits past this time if all the clients are busy."""
    words: str
    assumed: str = ""
    """Why the times are not the recorded ones, if the load leaves any doubt of them."""


def arrivals(saved: SavedRun, kept: NDArray[np.bool_], e2e_s: Floats | None) -> Arrivals:
    """Of the `kept` among all that were sent.

    `start_times` are taken after the wait for a free client. If any request waited, they show the server's
    speed and not the load, and would let no prediction be faster than the measurement.
    """
    lack, drawn = "it has no start_times", _drawn(saved, len(kept))
    if saved.start_times and (sent_s := np.array(saved.start_times)[kept]).any():
        sent_s -= sent_s.min()
        clients = saved.max_concurrency or len(kept)
        if clients >= len(kept) or (drawn and _most_in_flight(sent_s, e2e_s) + (~kept).sum() < clients):
            return Arrivals(sent_s, _RECORDED)
        if saved.queue_times and (waits_s := np.array(saved.queue_times)[kept]).any():
            due_s = np.maximum(sent_s - waits_s, 0)
            has_own_times = due_s.max() > _PACED * sent_s.max()  # as a data set may, with no rate
            if drawn or has_own_times:
                return Arrivals(due_s, _RECORDED)
        lack = "its start_times include the wait for a free client"
    if not drawn:
        return Arrivals(np.zeros(kept.sum()), "all at once")
    return Arrivals(drawn.due_s[kept], drawn.words, drawn.assumed or lack)


def arrivals_of_summary(saved: SavedRun, completed: int, failed: int) -> Arrivals:
    """Its failures are taken to be spread evenly.

    With no limit on the clients, a run ends about one long latency after its last arrival. If it took far
    longer, its data set had times of its own, or requests failed and were not counted.
    """
    kept = np.diff(np.arange(completed + failed + 1) * completed // (completed + failed)) > 0
    saved = saved.model_copy(update={"start_times": None})
    stated, by_chance = arrivals(saved, kept, None), 1 + 3 / math.sqrt(completed)
    longest_s = by_chance * stated.due_s.max() + _longest_latency_s(saved, completed)
    if saved.max_concurrency or (saved.duration or 0) <= longest_s:
        return stated
    paced = arrivals(saved.model_copy(update={"request_rate": "trace", "ramp_up_strategy": None}), kept, None)
    return paced._replace(assumed="it took far longer than its rate and its latencies explain")


def _longest_latency_s(saved: SavedRun, completed: int) -> float:
    """A generous bound, or none if the summary has too little to go by."""
    stated = saved.statistics_s()
    ttft_s, tpot_s = (stated[name]["mean"] or math.inf for name in ("ttft_s", "tpot_s"))
    mean_s = stated["e2e_s"]["mean"] or ttft_s + tpot_s * (saved.total_output_tokens or 0) / completed
    return min(_OVER_MEAN * mean_s, _OVER_P99 * (stated["e2e_s"]["p99"] or math.inf))


def _most_in_flight(sent_s: Floats, e2e_s: Floats | None) -> int:
    if e2e_s is None:
        return len(sent_s)
    ended = np.sort(sent_s + e2e_s).searchsorted(np.sort(sent_s), "right")
    return int((np.arange(1, len(sent_s) + 1) - ended).max())


def _drawn(saved: SavedRun, count: int) -> Arrivals | None:
    """None if there is no limit on the rate."""
    shape, rate = saved.burstiness or 1, saved.request_rate
    draws, how = np.ones(count), "evenly"
    if math.isfinite(shape):
        draws = np.random.RandomState(_SEED).gamma(shape, 1 / shape, count)
        how = "at random" if shape == 1 else f"at random with burstiness {shape:g}"
    if saved.ramp_up_strategy:
        first, last = saved.ramp_up_start_rps or math.inf, saved.ramp_up_end_rps or math.inf
        if math.inf in (first, last):
            raise InputError("ramp_up_strategy needs numbers for ramp_up_start_rps and ramp_up_end_rps.")
        rates = (np.linspace if saved.ramp_up_strategy == "linear" else np.geomspace)(first, last, count)
        return Arrivals(np.cumsum(draws / rates), f"{how}, from {first:g} to {last:g} requests/s")
    lack = ""
    if rate == "trace" or (rate is None and not saved.max_concurrency):
        rate, lack = count / (saved.duration or math.inf), "it has neither start_times nor a rate"
    if not rate or math.isinf(rate):
        return None
    times = np.cumsum(np.maximum(draws, math.ulp(0)))
    return Arrivals(times / times[-1] * count / rate, f"{how}, at {rate:.4g} requests/s", lack)
