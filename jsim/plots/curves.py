"""A sweep's metric against one axis, or against two."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.text import Text

from jsim.errors import InputError
from jsim.plots import canvas
from jsim.plots.colour_scales import Painted, paint
from jsim.plots.grid import ANYWHERE, Grid, Marks, View, Where, interval
from jsim.plots.groups import draw_groups, have_room
from jsim.plots.style import Look, layered
from jsim.plots.units import fit_axis
from jsim.report.words import Quantity, axis_label, find_alloc, tick_texts
from jsim.results.flat import is_number
from jsim.results.sweep import SweepData

_LOG_SPAN = 8
_DIGIT_IN = 0.06
_MOST_WRITTEN_ROWS = 20
_SLANT: Look = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
_NEXT_TO_NOTHING = 1e-9


def metric_lines(
    sweep: SweepData,
    metric: str = "speedup",
    x: str | None = None,
    *,
    over: str | None = None,
    where: Where = None,
    ax: Axes | None = None,
) -> Axes:
    """A line for each allocator: the metric's mean over seeds against the axis `x`, in its 95% band.

    `metric` is a column of `sweep.results`. With `over` it is a ratio to that allocator's, paired by seed.
    An axis that is not of numbers gets dots and whiskers.
    """
    return lines(Grid(sweep, where, over), metric, x, ax, {}, log=False)


def latency_against_rate(
    sweep: SweepData,
    metric: str = "ttft_s_p99",
    *,
    over: str | None = None,
    where: Where = None,
    ax: Axes | None = None,
) -> Axes:
    """As `metric_lines` against `request_rate`, on a logarithmic scale that shows the knee."""
    return lines(Grid(sweep, where, over), metric, "request_rate", ax, {}, log=True)


def lines(grid: Grid, metric: str, x: str | None, ax: Axes | None, marks: Marks, *, log: bool) -> Axes:
    x = grid.axis(x)
    view, values = grid.view(grid.quantity(metric), x), grid.axes[x]
    data = view.means()
    with canvas.drawing(ax, view.drawn(data)) as ax:
        if all(map(is_number, values)):
            _curves(ax, view, data, marks, log=log)
        else:
            groups = list(zip(values, tick_texts(x, values), strict=True))
            draw_groups(ax, view, data, groups, marks, bars=False, log=log)
    return ax


def _curves(ax: Axes, view: View, data: pd.DataFrame, marks: Marks, *, log: bool) -> None:
    grid, quantity, (x,) = view.grid, view.quantity, view.shown
    values, places = grid.axes[x], np.array(grid.axes[x], float)
    curves = {alloc: interval(data[data["alloc"] == alloc], quantity.column) for alloc in grid.allocs}
    means, *ends = interval(data, quantity.column)
    _numeric_axis(ax, x, values)
    fit_axis(ax.yaxis, quantity, [*means, *marks.values()], ends, log=log)
    widths = layered([(places, mean) for mean, _, _ in curves.values()], ax)
    keys: list[canvas.Key] = []
    for (alloc, (mean, low, high)), width in zip(curves.items(), widths, strict=True):
        style = grid.styles[alloc]
        ax.fill_between(places, np.maximum(low, _NEXT_TO_NOTHING), high, color=style.colour, alpha=0.18, lw=0)
        keys.append((ax.plot(places, mean, clip_on=False, **style.curve, **width)[0], grid.names[alloc]))
    for alloc in (alloc for alloc in curves if (alloc, ANYWHERE) in marks):
        keys.append(_published_level(ax, places, curves[alloc][0], marks[alloc, ANYWHERE]))
    marked = [(at, level) for (alloc, at), level in marks.items() if alloc in curves and at in values]
    keys += canvas.published(ax, [at for at, _ in marked], [level for _, level in marked])
    canvas.label(ax, axis_label(x), canvas.wrapped(quantity.label, 28))
    canvas.legend(ax, keys, view.title)


def _published_level(ax: Axes, places: np.ndarray, means: np.ndarray, level: float) -> canvas.Key:
    """Marked where the curve, as it is drawn, passes through it."""
    scale, above = ax.xaxis.get_transform(), means - level
    drawn, before = scale.transform(places), np.flatnonzero(above[:-1] * above[1:] < 0)
    shares = above[before] / (above[before] - above[before + 1])
    meets = list(scale.inverted().transform(drawn[before] + shares * np.diff(drawn)[before]))
    canvas.published(ax, meets, [level] * len(meets))
    return ax.axhline(level, color="k", lw=0.6, ls="--"), "published level"


def _numeric_axis(ax: Axes, x: str, values: Sequence[float]) -> None:
    """Logarithmic if the values are spaced so. They are the ticks, as far as their labels have room."""
    gaps = np.diff(values)
    if values[0] > 0 and values[-1] >= _LOG_SPAN * values[0] and gaps.max() > 3 * gaps.min():
        ax.set_xscale("log")
    scaled = np.log(values) if ax.get_xscale() == "log" else np.array(values, float)
    inches = (scaled - scaled[0]) / (np.ptp(scaled) or 1) * 0.85 * (canvas.width_in(ax) - 0.6)
    ax.update_datalim([(values[0], 0), (values[-1], 0)], updatey=False)  # also where nothing ran
    ax.autoscale_view()
    texts, shown = tick_texts(x, values), [0]
    for number in range(1, len(values)):
        if inches[number] - inches[shown[-1]] > 0.033 * (len(texts[number]) + len(texts[shown[-1]]) + 2):
            shown.append(number)
    canvas.ticks(ax.set_xticks, [values[n] for n in shown], [texts[n] for n in shown])
    ax.set_xticks([], minor=True)


def heat_map(
    sweep: SweepData,
    metric: str = "speedup",
    x: str | None = None,
    y: str | None = None,
    *,
    alloc: str | None = None,
    over: str | None = None,
    where: Where = None,
    ax: Axes | None = None,
) -> Axes:
    """One allocator's mean over two axes; by default the first that is not the baseline.

    The scale of colours is the same for all allocators that `where` keeps, and a ratio's is centred on 1.
    A cell with no figure is grey.
    """
    grid = Grid(sweep, where, over)
    x = grid.axis(x, but=y)
    y = grid.axis(y, but=x)
    if x == y:
        raise InputError("a heat map needs two different axes.")
    usual = next((each for each in grid.allocs if each != grid.baseline), grid.baseline)
    alloc, view = find_alloc(alloc or usual, grid.allocs), grid.view(grid.quantity(metric), x, y)
    everyone, quantity = view.means(), view.quantity
    data = everyone[everyone["alloc"] == alloc].reset_index(drop=True)
    cells = np.full((len(grid.axes[y]), len(grid.axes[x])), np.nan)
    for across, up, value in zip(data[x], data[y], data[quantity.column], strict=True):
        cells[grid.axes[y].index(up), grid.axes[x].index(across)] = value

    with canvas.drawing(ax, view.drawn(data), min(4.5, max(1.8, 0.8 + 0.2 * len(cells)))) as ax:
        mesh = ax.pcolormesh(*(np.arange(count + 1) - 0.5 for count in cells.shape[::-1]), cells)
        ax.set_facecolor("0.75")
        columns = [canvas.wrapped(each, 22) for each in tick_texts(x, grid.axes[x])]
        canvas.ticks(
            ax.set_xticks, range(len(columns)), columns, **{} if have_room(ax, columns, 1.4) else _SLANT
        )
        rows = [canvas.wrapped(each, 16) for each in tick_texts(y, grid.axes[y])]
        canvas.ticks(ax.set_yticks, range(len(rows)), rows)
        canvas.label(ax, axis_label(x), canvas.wrapped(axis_label(y), 24))
        values = everyone[quantity.column].dropna().tolist()
        paint(ax, Painted(quantity, values, mesh, _write_values(ax, cells, quantity)))
        canvas.legend(ax, [], ", ".join(filter(None, (grid.names[alloc], view.title))))
    return ax


def _write_values(ax: Axes, cells: np.ndarray, quantity: Quantity) -> list[tuple[Text, float]]:
    """In the cells, if these have room."""
    show = "{:.0%}".format if quantity.is_share else quantity.text
    texts = {place: "-" if np.isnan(value) else show(value) for place, value in np.ndenumerate(cells)}
    room = (canvas.width_in(ax) - 1.6) / cells.shape[1]
    if room < _DIGIT_IN * max(map(len, texts.values())) or len(cells) > _MOST_WRITTEN_ROWS:
        return []
    return [
        (ax.text(column, row, text, ha="center", va="center", size=6.5), float(cells[row, column]))
        for (row, column), text in texts.items()
    ]
