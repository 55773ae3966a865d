"""Allocators side by side: their ledgers, their speed-ups, and a comparison's own figure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jsim.errors import InputError
from jsim.plots import canvas
from jsim.plots.grid import ANYWHERE, Grid, Marks, View, Where, interval, table
from jsim.plots.groups import WHISKERS, draw_groups
from jsim.plots.lettering import literal
from jsim.plots.runs import drawn, runs_in
from jsim.plots.sources import rebased
from jsim.plots.style import HIT_FILLS, STATE_FILLS, Look, Style, allocator_styles
from jsim.plots.tables import comparison_figures, with_bound
from jsim.plots.units import fit_axis, format_metric
from jsim.report.captions import caption
from jsim.report.phrases import LOSSES, percent, subject
from jsim.report.tables import cell
from jsim.report.words import Quantity, axis_label, names_of, tick_texts
from jsim.results.comparison import ComparisonData
from jsim.results.flat import Summary, flattened, served
from jsim.results.intervals import ratio_interval
from jsim.results.run import RunData
from jsim.results.sweep import SweepData

_LEDGER = ["waste", *(f"memory_{state}" for state in STATE_FILLS)]
_ROW_IN, _THICKNESS = 0.17, 0.75
_MOST_ROWS = 32


def ledger_bars(
    source: RunData | ComparisonData | SweepData,
    x: str | None = None,
    *,
    where: Where = None,
    ax: Axes | None = None,
) -> Axes:
    """Where each allocator's pool goes, averaged over time and seeds, with its waste beside it.

    A sweep has a bar for each value of the axis `x` too, if that is given or if they are not too many.
    """
    if not isinstance(source, SweepData):
        runs = [flattened(run.summary) for run in runs_in(source).values()]
        data = table(runs, ["alloc"])[["alloc", *_LEDGER]]
        return _ledgers(drawn(source, data), {}, "", ax)
    grid = Grid(source, where)
    has_room = grid.free and len(grid.axes[grid.free[0]]) * len(grid.allocs) <= _MOST_ROWS
    shown = {axis: grid.axes[axis] for axis in ([grid.axis(x)] if x or has_room else [])}
    view = grid.view(Quantity("waste"), *shown)
    data = view.means(beside=_LEDGER)[["alloc", *grid.axes, *_LEDGER]]
    return _ledgers(view.drawn(data), shown, view.title, ax)


def _ledgers(content: canvas.Drawn, shown: Mapping[str, list[Any]], note: str, ax: Axes | None) -> Axes:
    """In a group for each value of the axis that is `shown`, if one is."""
    data = content.data
    names, places = _row_names(data, 20), np.arange(len(data), dtype=float)
    for axis, values in shown.items():
        texts = [canvas.wrapped(text, 14) for text in tick_texts(axis, values)]
        groups = [values.index(value) for value in data[axis]]
        names = [f"{texts[group]}: {name}" for group, name in zip(groups, names, strict=True)]
        places += 0.5 * np.array(groups)
    with canvas.drawing(ax, content, _height_in(names, places[-1] + 1.5)) as ax:
        _name_rows(ax, places, names)
        _ledger(ax, places, data, note)
        literal(ax.set_ylabel("".join(map(axis_label, shown))))
    return ax


def speedup_bars(
    source: ComparisonData | SweepData,
    x: str | None = None,
    *,
    metric: str = "speedup",
    over: str | None = None,
    where: Where = None,
    ax: Axes | None = None,
) -> Axes:
    """Throughput, or another `metric`, over the baseline's or that of `over`, as bars that grow from 1.

    A sweep has a group for each value of the axis `x`, with 95% whiskers, and then their geometric mean, for
    each allocator that has a ratio wherever any has.
    """
    if isinstance(source, ComparisonData):
        source = rebased(source, over)
        quantity = Quantity(metric, source.baseline)
        data = comparison_figures(source, [quantity, Quantity("prefix_hit_rate")])
        return _one_case(drawn(source, data), quantity, allocator_styles(data["alloc"]), "", ax)
    if not isinstance(source, SweepData):
        raise InputError("a speed-up is of a Comparison or of a Sweep.")
    grid = Grid(source, where, over or source.manifest["baseline"])
    if x or grid.free:
        return grouped_bars(grid, grid.axis(x), ax, {}, metric)
    view = grid.view(grid.quantity(metric))
    data = view.means(beside=["prefix_hit_rate"])
    return _one_case(view.drawn(data), view.quantity, grid.styles, view.title, ax)


def _one_case(
    content: canvas.Drawn, quantity: Quantity, styles: Mapping[str, Style], note: str, ax: Axes | None
) -> Axes:
    """A bar for each allocator, with its hit rate, as most of a speed-up can be hits."""
    data = content.data
    names, places = _row_names(data, 20), np.arange(len(data))
    rows: list[Any] = data.drop(columns=f"{quantity.column}_low", errors="ignore").to_dict("records")
    with canvas.drawing(ax, content, _height_in(names, len(data) + 1.5)) as ax:
        _name_rows(ax, places, names)
        _labelled_bars(ax, data, quantity, styles, [cell(quantity, row) for row in rows], room=0.35)
        canvas.label(ax, canvas.wrapped(quantity.label, 36), "")
        _beside(ax, places, _texts("{:.0%}".format, data["prefix_hit_rate"]), "prefix hits")
        canvas.legend(ax, [], note)
    return ax


def grouped_bars(grid: Grid, x: str, ax: Axes | None, marks: Marks, metric: str = "speedup") -> Axes:
    view = grid.view(grid.quantity(metric)._replace(over=grid.baseline), x)
    data = pd.concat([view.means(), table(_geometric_means(view), ["alloc", x])], ignore_index=True)
    groups = [*zip(grid.axes[x], tick_texts(x, grid.axes[x]), strict=True), (ANYWHERE, "geomean")]
    with canvas.drawing(ax, view.drawn(data)) as ax:
        draw_groups(ax, view, data, groups, marks, bars=True)
    return ax


def _geometric_means(view: View) -> list[dict[str, Any]]:
    """Each seed gives one mean over the axis, so that the interval is again over seeds."""
    grid, (x,) = view.grid, view.shown
    ratios: dict[str, dict[int, list[float]]] = {alloc: defaultdict(list) for alloc in grid.allocs}
    values = set()
    for point, alloc in product(view.points, grid.allocs):
        for seed, ratio in grid.ratios(alloc, point, view.quantity.metric).items():
            values.add(point[x])
            ratios[alloc][seed].append(ratio)
    rows, point = [], view.points[0] | {x: "geometric mean"}
    for alloc, by_seed in ratios.items():
        whole = (ratio_interval(each).mean for each in by_seed.values() if len(each) == len(values))
        rows.append({"alloc": alloc, **point, **ratio_interval(whole).columns(view.quantity.column)})
    return rows


def draw_comparison(summaries: Sequence[Summary], stem: Path | None = None) -> Figure:
    """Throughput, prefix hits and the ledger. With a `stem`, it is saved under that name too."""
    data, first = table(list(map(flattened, summaries)), ["alloc"]), served(summaries)[0]
    names, places = _row_names(data, 30), np.arange(len(data))
    size = 10, 0.7 + 1.4 * _height_in(names, len(data))
    with canvas.captioned(size, subject(first), caption(summaries), stem) as figure:
        speed, hits, ledger = figure.subplots(1, 3, sharey=True, width_ratios=(1.1, 1.1, 1.4))
        _name_rows(speed, places, names)
        room = 1 if data["rejected"].any() else 0.3
        outcomes = (_outcome(run, summaries) for run in summaries)
        styles = allocator_styles(data["alloc"])
        _labelled_bars(speed, data, Quantity("requests_per_s"), styles, outcomes, room)
        speed.set_xlabel("throughput (requests/s), and speed-up")
        lost = {LOSSES[cause]: data[f"lost_hits_{cause}"] for cause in first["lost_hits"]}
        _stack(hits, places, {"hit": data["prefix_hit_rate"], **lost}, HIT_FILLS)
        hits.set(xlabel="prompt tokens hit, or why not", xlim=(0, max(hits.get_xlim()[1], 0.1)))
        _ledger(ledger, places, data, "")
    return figure


def _outcome(run: Summary, summaries: Sequence[Summary]) -> str:
    if "error" in run:
        return "cannot serve it"
    gain = cell(Quantity("speedup", run["baseline"]), with_bound(run, summaries))
    parts = run["speedup"] and gain, run["rejected"] and f"rejected {run['rejected']:,}"
    return ", ".join(filter(None, parts))


def _texts(show: Callable[[float], str], values: pd.Series) -> list[str]:
    return ["n/a" if pd.isna(each) else show(each) for each in values]


def _row_names(data: pd.DataFrame, letters: int) -> list[str]:
    names = names_of(data["alloc"])
    return [canvas.wrapped(names[alloc], letters) for alloc in data["alloc"]]


def _height_in(names: Sequence[str], rows: float) -> float:
    return 0.6 + _ROW_IN * rows * (1 + 0.7 * max(name.count("\n") for name in names))


def _name_rows(ax: Axes, places: np.ndarray, names: Sequence[str]) -> None:
    canvas.ticks(ax.set_yticks, places, names)
    ax.set_ylim(places[-1] + 0.6, -0.6)


def _beside(ax: Axes, places: np.ndarray, texts: list[str], heading: str) -> None:
    """A column of figures to the right of the bars."""
    column = ax.secondary_yaxis("right")
    column.set_yticks(places, texts)
    column.set_ylabel(heading)
    column.tick_params(length=0)


def _labelled_bars(
    ax: Axes,
    data: pd.DataFrame,
    quantity: Quantity,
    styles: Mapping[str, Style],
    labels: Iterable[str],
    room: float,
) -> None:
    """`room` is left for the labels, as a share of the axis."""
    (mean, low, high), base = interval(data, quantity.column), float(quantity.is_ratio)
    fit_axis(ax.xaxis, quantity, mean, (low, high))
    ax.grid(visible=False)
    scale = ax.xaxis.get_transform()
    left, right = scale.transform(np.array(ax.get_xlim()))
    high = np.minimum(high, ax.get_xlim()[1])  # or a whisker would run through its label
    ends = np.fmax(np.fmax(mean, high), base)
    for row, (alloc, label) in enumerate(zip(data["alloc"], labels, strict=True)):
        ax.barh(row, mean[row] - base, _THICKNESS, base, **styles[alloc].fill)
        ax.annotate(label, (ends[row], row), (2, 0), textcoords="offset points", va="center", size=7)
    ax.errorbar(mean, range(len(data)), xerr=np.abs((mean - low, high - mean)), **WHISKERS)
    ax.set_xlim(*scale.inverted().transform(np.array([left, right + room * (right - left)])))
    format_metric(ax.xaxis, quantity)


def _ledger(ax: Axes, places: np.ndarray, data: pd.DataFrame, note: str) -> None:
    _beside(ax, places, _texts(percent, data["waste"]), "waste")
    _stack(ax, places, {state: data[f"memory_{state}"] for state in STATE_FILLS}, STATE_FILLS, note)
    ax.set_xlim(0, 1)
    literal(ax.set_xlabel("share of the KV pool"))


def _stack(
    ax: Axes, places: np.ndarray, shares: Mapping[str, pd.Series], fills: Mapping[str, Look], note: str = ""
) -> None:
    """A part that no bar has is not in the legend."""
    left, keys = np.zeros(len(places)), []
    for name, column in shares.items():
        if (widths := column.fillna(0).to_numpy(float)).any():
            keys.append((ax.barh(places, widths, _THICKNESS, left, **fills[name]), name))
            left += widths
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    canvas.legend(ax, keys, note)
