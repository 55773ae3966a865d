"""When requests are sent."""

from dataclasses import replace
from random import Random

import numpy as np

from jsim.traces.trace import Source
from jsim.units import NS_PER_S


def at_rate(source: Source, request_rate: float, burstiness: float, seed: int) -> Source:
    """New times in the same order, with gaps from a gamma distribution whose shape is `burstiness`, as in
    vLLM's benchmark: 1 is Poisson, and less is burstier.

    Later turns wait for their replies, so conversations begin as much more slowly as they have turns.
    """
    trace, draw = source.trace, Random(f"{seed}/arrivals").gammavariate
    rows = trace.arrival_order()
    mean_ns = NS_PER_S / request_rate * len(trace) / len(rows)
    times = trace.arrival_ns.astype(np.float64)
    times[rows] = np.cumsum([0, *(draw(burstiness, mean_ns / burstiness) for _ in rows[1:])])
    return replace(source, trace=trace.with_times(times), timed=True)


def time_scaled(source: Source, factor: float) -> Source:
    """Think times too."""
    if factor == 1:
        return source
    return replace(source, trace=source.trace.with_times(source.trace.arrival_ns.astype(np.float64) * factor))
