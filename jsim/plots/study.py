"""A study's figure: its panels, with the published figures marked."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from jsim.plots import canvas
from jsim.plots.bars import grouped_bars, ledger_bars
from jsim.plots.curves import heat_map, lines
from jsim.plots.grid import ANYWHERE, Grid, Marks
from jsim.plots.ranges import draw_ranges
from jsim.plots.runs import ledger_over_time
from jsim.results.flat import Summary, served
from jsim.results.run import RunData
from jsim.results.sensitivity import AS_STATED, SENSITIVITY
from jsim.results.study import Panel, StudyData

Again = Callable[[Summary], RunData]
"""Repeats the run of a summary."""


def draw_study(study: StudyData, panels: Sequence[Panel], again: Again) -> tuple[Any, pd.DataFrame]:
    """The figure, and its data with a column for the panel's number."""
    panels = [each for panel in panels for each in _expanded(study, panel)]
    axes = canvas.new_panels([panel.wide for panel in panels])
    for panel, ax in zip(panels, axes, strict=True):
        _draw(study, panel, ax, again)
    figure = canvas.whole_figure(axes[0])
    if study.quick:
        figure.text(0.5, 0.5, "fast run", size=50, alpha=0.2, ha="center", va="center", rotation=20)
    tables = {number: canvas.data_of(ax).astype(object) for number, ax in enumerate(axes, 1)}
    return figure, pd.concat(tables, names=["panel", None]).reset_index(0)


def _expanded(study: StudyData, panel: Panel) -> list[Panel]:
    if not (axis := panel.each):
        return [panel]
    values = panel.where.get(axis) or study.sweep.axes.get(axis, study.sweep.manifest["alloc"])
    return [panel.model_copy(update={"where": panel.where | {axis: [value]}}) for value in values]


def _draw(study: StudyData, panel: Panel, ax: Axes, again: Again) -> None:
    where = ({SENSITIVITY: [AS_STATED]} if study.changes else {}) | panel.where
    grid = Grid(study.sweep, where)
    match panel.kind:
        case "ranges":
            draw_ranges(study, str(panel.measure), ax, log=panel.log)
        case "lines":
            lines(grid, panel.metric, panel.x, ax, _marks(study, panel, grid), log=panel.log)
        case "bars":
            grouped_bars(grid, grid.axis(panel.x), ax, _marks(study, panel, grid))
        case "map":
            heat_map(study.sweep, panel.metric, panel.x, panel.y, where=where, ax=ax)
        case "ledger":
            ledger_bars(study.sweep, panel.x, where=where, ax=ax)
        case "timeline":
            summary = served(grid.summaries)[0]
            ledger_over_time(again(summary), ax=ax)
            if legend := ax.get_legend():
                legend.get_title().set_text(
                    canvas.wrapped(f"{grid.names[summary['alloc']]}, {grid.held()}", 44)
                )


def _marks(study: StudyData, panel: Panel, grid: Grid) -> Marks:
    """The published figures of the table's rows that the panel shows."""
    x, marks = grid.axis(panel.x), {}
    shown = ("requests_per_s", [grid.baseline]) if panel.metric == "speedup" else (panel.metric, [])
    values = set(grid.axes[x])
    whole_axis = "geomean" if panel.kind == "bars" else "nearest"
    for row in study.rows:
        measure = row.measure
        place = {axis: values[0] for axis, values in measure.where.items() if len(values) == 1} | row.point
        is_here = all(grid.axes[axis] == [value] for axis, value in place.items() if axis != x)
        if row.published and is_here and (measure.metric, measure.over) == shown:
            if x in place:
                marks[row.alloc, place[x]] = row.published
            elif measure.across == whole_axis and set(measure.where.get(x, values)) == values:
                marks[row.alloc, ANYWHERE] = row.published
    return marks
