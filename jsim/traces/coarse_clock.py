"""Times that a clock of large ticks recorded, and how bursty the arrivals are apart from those ticks.

On such a clock the requests of a whole tick seem to arrive together, so their gaps look bursty whatever they
were. How many arrive in a window of whole ticks is still exact.
"""

import math
from typing import NamedTuple

import numpy as np

from jsim.traces.trace import Counts, Trace
from jsim.units import NS_PER_S

_JITTER_NS = 2 * NS_PER_S // 1000
"""Each of two times may be a millisecond off its tick, as Mooncake's are."""
_LEAST_TICK_NS = NS_PER_S // 10
_FEWEST_TICKS = 6
_LEAST_TOGETHER = 0.1
"""The share of requests that are on the tick of the one before. With fewer, the ticks bend no figure much."""
_LEAST_ON_TICKS = 0.98
_WINDOW_REQUESTS, _WINDOW_TICKS, _FEWEST_WINDOWS = 20, 2, 10


class CoarseClock(NamedTuple):
    tick_s: float
    window_s: float
    dispersion: float | None
    """The variance over the mean of the arrivals in a window. It is 1 for a Poisson process, and for any
    independent gaps tends to the square of their coefficient of variation. None if the windows are few."""


def coarse_clock(trace: Trace) -> CoarseClock | None:
    """None if the clock is fine enough."""
    gaps_ns = np.diff(trace.arrival_ns[trace.arrival_order()])
    steps = gaps_ns[gaps_ns > _JITTER_NS]
    if len(steps) + 1 < _FEWEST_TICKS or len(steps) > (1 - _LEAST_TOGETHER) * len(gaps_ns):
        return None
    shortest = np.quantile(steps, 1 - _LEAST_ON_TICKS, method="higher")
    candidates = np.median(steps[abs(steps - shortest) <= 2 * _JITTER_NS]), np.gcd.reduce(steps)
    if not (tick_ns := next((float(each) for each in candidates if _is_tick(float(each), steps)), None)):
        return None
    ticks = np.cumsum(np.rint(np.append(0, gaps_ns) / tick_ns)).astype(np.int64)
    width = max(_WINDOW_TICKS, math.ceil(_WINDOW_REQUESTS * ticks[-1] / len(ticks)))
    counts = np.bincount(ticks // width)[:-1]  # the last is cut short
    # From the differences between neighbours (the Allan factor), so that a drifting rate is not a burst.
    dispersion = None
    if len(counts) >= _FEWEST_WINDOWS:
        dispersion = float(np.mean(np.diff(counts) ** 2) / 2 / counts.mean())
    return CoarseClock(tick_ns / NS_PER_S, width * tick_ns / NS_PER_S, dispersion)


def _is_tick(tick_ns: float, steps: Counts) -> bool:
    if tick_ns < _LEAST_TICK_NS:
        return False
    return bool(np.mean(abs(steps - np.rint(steps / tick_ns) * tick_ns) <= _JITTER_NS) >= _LEAST_ON_TICKS)
