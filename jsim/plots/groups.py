"""A group of dots or bars for each of several names. Names that would touch are written one under another."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from jsim.plots import canvas
from jsim.plots.grid import Marks, View, interval
from jsim.plots.lettering import CHARACTER_IN, LINE_IN, longest_line, wrapped
from jsim.plots.style import Look
from jsim.plots.units import fit_axis
from jsim.report.words import axis_label

WHISKERS: Look = {
    "ls": "none",
    "color": "k",
    "elinewidth": 0.6,
    "path_effects": [withStroke(linewidth=1.3, foreground="w")],
}
_GROUP = 0.8
"""Of the distance between two groups."""
_MARK_IN = 0.05


def draw_groups(
    ax: Axes,
    view: View,
    data: pd.DataFrame,
    groups: Sequence[tuple[Any, str]],
    marks: Marks,
    *,
    bars: bool,
    log: bool = False,
) -> None:
    """`groups` has each one's value in `marks`, and its name. `data` has a row for it, for each allocator."""
    grid, quantity, count = view.grid, view.quantity, len(view.allocs)
    names = [wrapped(name, 24) for _, name in groups]
    is_upright = have_room(ax, names) and _MARK_IN * count * len(names) < canvas.width_in(ax) - 0.8

    def xy(along: Any, value: Any) -> tuple[Any, Any]:
        """For anything that an axis of names and an axis of values each have one of."""
        return (along, value) if is_upright else (value, along)

    keys: list[canvas.Key] = []
    crosses: list[canvas.Key] = []
    marked: dict[float, float] = {}
    for number, alloc in enumerate(view.allocs):
        (mean, low, high), style = interval(data[data["alloc"] == alloc], quantity.column), grid.styles[alloc]
        at = np.arange(len(groups)) + _GROUP * ((number + 0.5) / count - 0.5)
        (x, y), (xerr, yerr) = xy(at, mean), xy(None, np.abs((mean - low, high - mean)))
        if bars:
            base = float(quantity.is_ratio)
            key: Any = (ax.bar if is_upright else ax.barh)(
                at, mean - base, _GROUP / count, base, **style.fill
            )
            ax.errorbar(x, y, yerr, xerr, **WHISKERS)
        else:
            ax.errorbar(x, y, yerr, xerr, fmt="none", c=style.colour, lw=0.8)
            (key,) = ax.plot(x, y, **{**style.curve, "ls": "none"}, clip_on=False)
        keys.append((key, grid.names[alloc]))
        missing, edge = (
            at[np.isnan(mean)],
            ax.get_xaxis_transform() if is_upright else ax.get_yaxis_transform(),
        )
        if len(missing):
            (cross,) = ax.plot(*xy(missing, 0 * missing + 0.03), "kx", ms=2.5, mew=0.5, transform=edge)
            crosses = [(cross, "no figure")]
        marked |= {at[n]: marks[alloc, each] for n, (each, _) in enumerate(groups) if (alloc, each) in marks}
    keys += crosses + canvas.published(ax, *xy(list(marked), list(marked.values())))

    names_axis, values_axis = xy(ax.xaxis, ax.yaxis)
    means, *ends = interval(data[data["alloc"].isin(view.allocs)], quantity.column)
    fit_axis(values_axis, quantity, [*means, *marked.values()], ends, log=log)
    canvas.ticks(names_axis.set_ticks, range(len(names)), names)
    for place in range(1, len(names), 2) if count > 1 or not is_upright else ():
        (ax.axvspan if is_upright else ax.axhspan)(place - 0.5, place + 0.5, color="0.95", lw=0, zorder=0)
    if is_upright:
        ax.set_xlim(-0.5, len(names) - 0.5)
    else:
        ax.set_ylim(len(names) - 0.5, -0.5)
        row_in = max(_MARK_IN * count / _GROUP, LINE_IN * (1 + max(name.count("\n") for name in names)))
        canvas.ask_height(ax, max(1.6, 0.5 + row_in * len(names)))
    canvas.label(ax, *xy(axis_label(*view.shown), wrapped(quantity.label, 32)))
    canvas.legend(ax, keys, view.title)


def have_room(ax: Axes, names: Sequence[str], margin_in: float = 0.7) -> bool:
    """Side by side, under the axes."""
    room_in = (canvas.width_in(ax) - margin_in) / len(names)
    lengths = map(longest_line, names)
    return all(CHARACTER_IN * (one + other + 1) / 2 < room_in for one, other in pairwise(lengths))
