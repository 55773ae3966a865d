"""The scale, the ends and the ticks of an axis that shows a quantity."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import (
    EngFormatter,
    FixedLocator,
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    MultipleLocator,
    NullLocator,
    PercentFormatter,
)

from jsim.report.phrases import TIMES
from jsim.report.words import Quantity

LEAST_RATIO = 1.05
"""A ratio's axis spans at least this, or noise would look like a gain."""

_TALLEST = 1.5
"""An axis ends so far beyond the furthest mean. Two seeds give intervals that would flatten all else."""
_LOG_RATIOS = 4
_PADDING = 0.06


def fit_axis(axis: Axis, quantity: Quantity, means: Iterable[float], ends: Any, *, log: bool = False) -> None:
    """A ratio's is around 1, where it has a line. Any other starts at 0, or is logarithmic if asked."""
    ax, name = axis.axes, axis.axis_name  # type: ignore[attr-defined]
    known = [each for each in means if np.isfinite(each)] + [1] * quantity.is_ratio
    if known and max(known) > 0:
        least, most = min(known), max(known)
        spread = [*known, *(each for each in np.ravel(ends) if np.isfinite(each))]
        low, high = max(min(spread), least / _TALLEST), min(max(spread), most * _TALLEST)
        if least > 0 and (log or (quantity.is_ratio and most > _LOG_RATIOS * least)):
            limits, scale = (low / 1.15, high * 1.15), "log"
        elif quantity.is_ratio:
            padding = max(_PADDING * (high - low), (LEAST_RATIO - 1 - (high - low)) / 2)
            limits, scale = (max(0, low - padding), high + padding), "linear"
        else:
            limits, scale = (0, min(high * (1 + _PADDING), 1 if quantity.is_share else np.inf)), "linear"
        ax.set(**{f"{name}scale": scale, f"{name}lim": limits})
    if quantity.is_ratio:
        (ax.axvline if name == "x" else ax.axhline)(1, color="k", lw=0.6, zorder=1)
    format_metric(axis, quantity)
    axis.grid(color="0.9", lw=0.5)
    ax.set_axisbelow(True)


def format_metric(axis: Axis, quantity: Quantity) -> None:
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log":
        if quantity.is_ratio and high < 40 * low:
            axis.set_major_locator(FixedLocator(_ratio_ticks(low, high)))
        else:
            ticks_a_decade = (1,) if high > 150 * low else (1, 2, 5) if high > 4 * low else range(1, 10)
            axis.set_major_locator(LogLocator(subs=ticks_a_decade))
        axis.set_minor_locator(NullLocator())
    elif quantity.is_ratio:
        axis.set_major_locator(
            MultipleLocator(1) if high - low > 3 else MaxNLocator(6, steps=[1, 2, 2.5, 5, 10])
        )
    times = TIMES * quantity.is_ratio
    if quantity.is_share:
        axis.set_major_formatter(PercentFormatter(1))
    elif quantity.metric.endswith("_bytes") and not quantity.is_ratio:
        axis.set_major_formatter(EngFormatter("B"))
    else:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.6g}{times}"))


def _ratio_ticks(low: float, high: float) -> list[float]:
    """Powers of two; or, over a span too short for those, round numbers. Both have 1 among them."""
    if high > _LOG_RATIOS * low:
        return [2.0**power for power in range(-5, 6)]
    return list(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))


def in_best_unit(size_bytes: float) -> tuple[str, int]:
    units = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
    return next((each for each in units.items() if size_bytes >= each[1]), ("B", 1))
