"""Allocators side by side: their ledgers, their speed-ups, and a comparison's own figure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jsim.errors import InputError
from jsim.plots import canvas
from jsim.plots.grid import ANYWHERE, Grid, Marks, View, Where, table
from jsim.plots.groups import draw_groups
from jsim.plots.lettering import literal
from jsim.plots.rows import beside, height_in, hit_bars, labelled_bars, name_rows, row_names, stack, texts_of
from jsim.plots.runs import drawn, runs_in
from jsim.plots.sources import rebased
from jsim.plots.style import STATE_FILLS, Style, allocator_styles
from jsim.plots.tables import comparison_figures
from jsim.report.captions import caption
from jsim.report.phrases import percent, subject
from jsim.report.tables import cell
from jsim.report.words import Quantity, axis_label, tick_texts
from jsim.results.comparison import ComparisonData
from jsim.results.flat import Summary, flattened, served
from jsim.results.intervals import ratio_interval
from jsim.results.run import RunData
from jsim.results.sweep import SweepData

_LEDGER = ["waste", *(f"memory_{state}" for state in STATE_FILLS)]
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
        runs = [flattened(run.summary) | {"alloc": name} for name, run in runs_in(source).items()]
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
    names, places = row_names(data, 20), np.arange(len(data), dtype=float)
    for axis, values in shown.items():
        texts = [canvas.wrapped(text, 14) for text in tick_texts(axis, values)]
        groups = [values.index(value) for value in data[axis]]
        names = [f"{texts[group]}: {name}" for group, name in zip(groups, names, strict=True)]
        places += 0.5 * np.array(groups)
    with canvas.drawing(ax, content, height_in(names, places[-1] + 1.5)) as ax:
        name_rows(ax, places, names)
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


def metric_bars(
    source: ComparisonData | SweepData, metric: str, *, where: Where = None, ax: Axes | None = None
) -> Axes:
    """A bar of the metric for each allocator or router, beside its hit rate. A sweep's have 95% whiskers."""
    if isinstance(source, ComparisonData):
        data = comparison_figures(source, [quantity := Quantity(metric), Quantity("prefix_hit_rate")])
        return _one_case(drawn(source, data), quantity, allocator_styles(data["alloc"]), "", ax)
    grid = Grid(source, where)
    view = grid.view(grid.quantity(metric))
    return _one_case(
        view.drawn(view.means(beside=["prefix_hit_rate"])), view.quantity, grid.styles, view.title, ax
    )


def _one_case(
    content: canvas.Drawn, quantity: Quantity, styles: Mapping[str, Style], note: str, ax: Axes | None
) -> Axes:
    """A bar for each allocator, with its hit rate, as most of a speed-up can be hits."""
    data = content.data
    names, places = row_names(data, 20), np.arange(len(data))
    rows: list[Any] = data.drop(columns=f"{quantity.column}_low", errors="ignore").to_dict("records")
    with canvas.drawing(ax, content, height_in(names, len(data) + 1.5)) as ax:
        name_rows(ax, places, names)
        labelled_bars(ax, data, quantity, styles, [cell(quantity, row) for row in rows], room=0.35)
        canvas.label(ax, canvas.wrapped(quantity.label, 36), "")
        beside(ax, places, texts_of("{:.0%}".format, data["prefix_hit_rate"]), "prefix hits")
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
    names, places = row_names(data, 30), np.arange(len(data))
    size = 10, 0.7 + 1.4 * height_in(names, len(data))
    with canvas.captioned(size, subject(first), caption(summaries), stem) as figure:
        speed, hits, ledger = figure.subplots(1, 3, sharey=True, width_ratios=(1.1, 1.1, 1.4))
        name_rows(speed, places, names)
        room = 1 if data["rejected"].any() else 0.3
        styles = allocator_styles(data["alloc"])
        labelled_bars(speed, data, Quantity("requests_per_s"), styles, map(outcome, summaries), room)
        speed.set_xlabel("throughput (requests/s), and speed-up")
        hit_bars(hits, places, data, first)
        _ledger(ledger, places, data, "")
    return figure


def outcome(run: Summary) -> str:
    if "error" in run:
        return "cannot serve it"
    gain = cell(Quantity("speedup", run["baseline"]), run)
    parts = run["speedup"] and gain, run["rejected"] and f"rejected {run['rejected']:,}"
    return ", ".join(filter(None, parts))


def _ledger(ax: Axes, places: np.ndarray, data: pd.DataFrame, note: str) -> None:
    beside(ax, places, texts_of(percent, data["waste"]), "waste")
    stack(ax, places, {state: data[f"memory_{state}"] for state in STATE_FILLS}, STATE_FILLS, note)
    ax.set_xlim(0, 1)
    literal(ax.set_xlabel("share of the KV pool"))
