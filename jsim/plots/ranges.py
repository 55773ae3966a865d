"""The rows of one of a study's measures, each with its range over the study's changes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jsim.plots import canvas
from jsim.plots.grid import table
from jsim.plots.groups import WHISKERS
from jsim.plots.lettering import LINE_IN, wrapped
from jsim.plots.style import allocator_styles
from jsim.plots.units import fit_axis
from jsim.report.words import Quantity, bound_words, name_of, point_words
from jsim.results.sensitivity import Range
from jsim.results.study import StudyData

_ROW_IN = 0.13
_GROUP = 0.8
"""Of the distance between two points' groups of rows."""


def draw_ranges(study: StudyData, what: str, ax: Axes, *, log: bool) -> None:
    """A dot in its 95% interval, on a band that spans the range and has a tick for each change."""
    ranges = [each for each in study.ranges if each.stated.measure.what == what]
    measure = ranges[0].stated.measure
    quantity = Quantity(measure.metric, measure.over[0] if measure.over else None)
    names = list(dict.fromkeys(map(_place, ranges)))
    styles, count = allocator_styles(study.sweep.manifest["alloc"]), len(ranges) // len(names)
    rows = [
        {"alloc": each.stated.alloc, "point": each.stated.place, "change": change, quantity.column: figure}
        for each in ranges
        for change, figure in each.figures.items()
    ]
    with canvas.drawing(ax, canvas.Drawn(table(rows, ["alloc"]), list)):
        keys = {}
        published: dict[float, float] = {}
        for each in ranges:
            row, style = each.stated, styles[each.stated.alloc]
            within = (measure.alloc.index(row.alloc) % count + 0.5) / count - 0.5
            at = names.index(_place(each)) + _GROUP * within
            _band(ax, each, at, style.colour)
            _, mean, low, high = row.value
            ax.errorbar(mean, at, xerr=np.abs([[mean - low], [high - mean]]), **WHISKERS)
            (keys[name_of(row.alloc)],) = ax.plot(mean, at, **{**style.curve, "ls": "none"}, zorder=4)
            published |= {at: row.published} if row.published else {}
        figures = [*(figure for each in ranges for figure in each.figures.values()), *published.values()]
        fit_axis(ax.xaxis, quantity, figures, [each.stated.value[2:] for each in ranges], log=log)
        _name_rows(ax, [wrapped(name, int(5 * canvas.width_in(ax)) + 6) for name in names], count)
        canvas.label(ax, wrapped(what, int(canvas.width_in(ax) * 11)), "")
        legend = [(artist, name) for name, artist in keys.items()]
        if study.changes:
            legend.append((ax.plot([], [], "|", color="0.3", mew=0.7)[0], "one setting changed"))
        bounds = bound_words((name_of(each.stated.alloc), each.stated.bound) for each in ranges)
        canvas.legend(ax, legend + canvas.published(ax, list(published.values()), list(published)), bounds)


def _place(moved: Range) -> str:
    """A name needs no axis before it. Rows that are of no one point go by their allocators."""
    point = moved.stated.point or {"alloc": name_of(moved.stated.alloc)}
    return ", ".join(x if isinstance(x, str) else point_words({axis: x}) for axis, x in point.items())


def _band(ax: Axes, moved: Range, at: float, colour: str) -> None:
    if moved.changed and (figures := list(moved.figures.values())):
        ax.hlines(at, min(figures), max(figures), colors=colour, lw=5, alpha=0.25)
        ax.plot(figures, [at] * len(figures), "|", color=colour, ms=5, mew=0.7)


def _name_rows(ax: Axes, names: Sequence[str], count: int) -> None:
    canvas.ticks(ax.set_yticks, range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    for place in range(1, len(names), 2):
        ax.axhspan(place - 0.5, place + 0.5, color="0.95", lw=0, zorder=0)
    group_in = max(_ROW_IN * count / _GROUP, LINE_IN * (1 + max(name.count("\n") for name in names)))
    canvas.ask_height(ax, max(1.1, 0.6 + group_in * len(names)))
