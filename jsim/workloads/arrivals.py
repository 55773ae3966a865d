"""When requests are sent."""

import math
from dataclasses import replace
from random import Random

import numpy as np
from numpy.typing import NDArray

from jsim.errors import InputError
from jsim.traces.coarse_clock import coarse_clock
from jsim.traces.trace import Source, Stream
from jsim.units import NS_PER_S

_LONG_PAUSE_S = 600


def _gaps_ns(count: int, request_rate: float, burstiness: float, seed: int) -> NDArray[np.float64]:
    """As in vLLM's benchmark: from a gamma distribution whose shape is `burstiness`, so that 1 is Poisson and
    less is burstier, and then scaled so that together they have the rate exactly."""
    draw = Random(f"{seed}/arrivals").gammavariate
    gaps: NDArray[np.float64] = np.array([draw(burstiness, 1) or math.ulp(0) for _ in range(count)])
    gaps /= gaps.sum()
    return gaps * (count * NS_PER_S / request_rate)


def at_rate(source: Source, request_rate: float, burstiness: float, seed: int) -> Source:
    """New times in the same order.

    Where turns go by think times, conversations begin as much more slowly as they have turns.
    """
    trace = source.trace.by_think_times() if source.trace.has_untimed_turns else source.trace
    rows = trace.arrival_order()
    times = trace.arrival_ns.astype(np.float64)
    gaps = _gaps_ns(len(rows) - 1, request_rate * len(rows) / len(trace), burstiness, seed)
    times[rows] = np.cumsum(np.append(0, gaps))
    stream = Stream(request_rate) if trace.has_untimed_turns else None
    return replace(source, trace=trace.with_times(times), timed=True, stream=stream, max_concurrency=None)


def time_scaled(source: Source, factor: float) -> Source:
    """Think times too."""
    if factor == 1:
        return source
    stream = source.stream
    if stream and stream.request_rate:
        stream = Stream(stream.request_rate / factor if factor else None)
    return replace(source, trace=source.trace.scaled(factor), stream=stream)


def spread_over_ticks(source: Source, seed: int) -> Source:
    """The requests of each tick at random times within it, in the same order."""
    if not (clock := coarse_clock(trace := source.trace)):
        idle = {**source.without_effect, "spread_ticks": f"{source.name} has no coarse clock"}
        return replace(source, without_effect=idle)
    draw, rows = Random(f"{seed}/ticks").random, trace.arrival_order()
    spread = np.sort(trace.arrival_ns[rows] + np.array([draw() for _ in rows]) * clock.tick_s * NS_PER_S)
    times = trace.arrival_ns.astype(np.float64)
    times[rows] = spread - spread[0]
    return replace(source, trace=trace.with_times(times), is_drawn=True)


def in_sessions(source: Source, sessions: int) -> Source:
    """So many conversations at all times. Of their times only the pauses are kept."""
    if not source.trace.has_sessions:
        raise InputError(
            f"--sessions needs conversations, and {source.name} has none. Give a trace with a session_id "
            "column (or name one with --trace-columns session=NAME), or --workload sharegpt. To keep so many "
            "single requests in flight, use --max-concurrency."
        )
    trace, notes = source.trace.by_think_times(), list(source.notes)
    if source.pauses_include_replies:
        notes.append(
            f"{source.name} does not say how long its replies took, so each pause is the whole time between "
            "two turns, and the load is that much too light. Name the column of latencies with "
            "--trace-columns duration=NAME."
        )
    thinks_s = trace.think_ns / NS_PER_S
    if (long_s := thinks_s[thinks_s > _LONG_PAUSE_S].sum()) > thinks_s.sum() / 2:
        notes.append(
            f"pauses of over {_LONG_PAUSE_S // 60} minutes are {long_s / thinks_s.sum():.0%} of the time "
            f"between turns in {source.name}. A session counts among the {sessions:,} while its user is away."
        )
    trace = trace.with_times(np.zeros(len(trace)))
    return replace(source, trace=trace, notes=notes, timed=False, stream=Stream(sessions=sessions))
