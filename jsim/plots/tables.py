"""Tables as papers print them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsim.config.validation import require_known
from jsim.errors import InputError, file_errors, unknown
from jsim.plots.canvas import Drawn
from jsim.plots.grid import Grid, View, Where
from jsim.plots.grid import table as data_frame
from jsim.plots.runs import drawn, summaries_in
from jsim.plots.sources import rebased
from jsim.report.phrases import has_loads
from jsim.report.tables import Layout, TextTable, cell, footnotes, to_html, to_latex, to_markdown
from jsim.report.words import Quantity, axis_label, names_of, tick_texts
from jsim.results.comparison import ComparisonData
from jsim.results.contenders import are_routers, kind_of
from jsim.results.flat import Summary, flattened, has_tier, is_number, is_relative, served
from jsim.results.run import RunData
from jsim.results.sweep import SweepData
from jsim.results.tables import write_csv

ENDINGS = (".csv", ".md", ".tex")

_MAIN = ("requests_per_s", "prefix_hit_rate", "waste", "mean_decode_batch", "ttft_s_p99", "tpot_s_p99")
_OF_ROUTERS = (
    "ttft_s_mean",
    "ttft_s_p99",
    "tpot_s_p99",
    "prefix_hit_rate",
    "imbalance",
    "requests_per_s",
    "speedup",
)
_MOST_COLUMNS = 7


@dataclass(frozen=True, repr=False)
class Table:
    """It prints as Markdown, and displays as HTML in a notebook."""

    _text: TextTable
    _layout: Layout
    _content: Drawn

    @property
    def data(self) -> pd.DataFrame:
        """Its numbers, under the names of their columns."""
        return self._content.data

    @property
    def own_notes(self) -> list[str]:
        """Those of `notes` that other tables of the result need not share."""
        return list(self._content.own_notes)

    @property
    def notes(self) -> list[str]:
        """What its caption should say."""
        return [*self.own_notes, *self._content.general_notes()]

    @property
    def markdown(self) -> str:
        return to_markdown(self._text, self._layout)

    @property
    def latex(self) -> str:
        """A `tabular`, which needs booktabs."""
        return to_latex(self._text, self._layout)

    def save(self, *paths: str | PathLike[str]) -> None:
        """As Markdown, LaTeX or CSV, by each name's ending: .md, .tex or .csv."""
        with file_errors():
            for path in map(Path, paths):
                if (ending := require_known("ending of a table", ENDINGS, path.suffix)) == ".csv":
                    cells = np.array(self._text.rows, object).T
                    write_csv(path, dict(zip(self._layout.full_headings(self._text), cells, strict=True)))
                else:
                    path.write_text(self.markdown if ending == ".md" else self.latex, encoding="utf-8")

    def __repr__(self) -> str:
        return self.markdown

    def _repr_html_(self) -> str:
        return to_html(self._text, self._layout)


def table(
    source: RunData | ComparisonData | SweepData,
    metrics: str | Sequence[str] | None = None,
    x: str | None = None,
    *,
    over: str | None = None,
    where: Where = None,
) -> Table:
    """Allocators against the axis `x`, for each metric (by default the speed-up), with 95% intervals.

        jsim.plots.table(sweep, ["speedup", "waste"], "window").save("windows.tex")

    With `over`, each metric is a ratio to that allocator's, paired by seed. A result without an axis has its
    metrics as the columns.
    """
    chosen = [metrics] if isinstance(metrics, str) else metrics
    if isinstance(source, SweepData):
        grid = Grid(source, where, over)
        if x or grid.free:
            return against_axis(grid, chosen or ["speedup"], grid.axis(x))
        return every_point(grid, chosen)
    if x or where:
        raise InputError("only a Sweep has axes, for x and where.")
    if isinstance(source, ComparisonData):
        source = rebased(source, over)
    elif over:
        raise InputError("a ratio is of a Comparison or of a Sweep.")
    summaries = summaries_in(source)
    baseline = served(summaries)[0].get("baseline")
    chosen = chosen or [each for each in _main(summaries) if baseline or each != "speedup"]
    quantities = [Quantity(each, baseline if over or is_relative(each) else None) for each in chosen]
    data = comparison_figures(source, quantities)
    return _with_metrics_as_columns(
        drawn(source, data), {}, quantities, names_of(data["alloc"]), kind_of(summaries)
    )


def _main(rows: Sequence[Summary]) -> list[str]:
    """Routers differ in latency first."""
    if are_routers(rows):
        main = list(_OF_ROUTERS)
    else:
        main = ["speedup", *_MAIN, *["imbalance"] * any(map(has_loads, served(rows)))]
    if has_tier(rows):
        main.insert(main.index("prefix_hit_rate") + 1, "loaded_hit_rate")
    return [*main, "rejected"]


def comparison_figures(source: RunData | ComparisonData, quantities: Sequence[Quantity]) -> pd.DataFrame:
    """A row for each allocator. There is no ratio where there is no speed-up."""
    runs = {each["alloc"]: flattened(each) for each in summaries_in(source)}
    known = {key for run in runs.values() for key, value in run.items() if value is None or is_number(value)}
    rows: list[dict[str, Any]] = [{"alloc": alloc} for alloc in runs]
    for quantity in quantities:
        if (metric := quantity.metric) not in known:
            raise unknown("metric", metric, known)
        for row, run in zip(rows, runs.values(), strict=True):
            value = run.get(metric)
            if quantity.over and not is_relative(metric):
                theirs = runs[quantity.over].get(metric)
                value = value / theirs if value and theirs and run["speedup"] else None
            row[quantity.column] = np.nan if value is None else value
            if quantity.over and quantity.is_throughput:
                row["speedup_bound"] = run.get("speedup_bound") or ""
    return data_frame(rows, ["alloc"])


def every_point(grid: Grid, metrics: Sequence[str] | None) -> Table:
    """A row for each point and allocator."""
    chosen = metrics or [each for each in _main(grid.summaries) if each in grid.metrics]
    quantities = list(map(grid.quantity, chosen))
    view = grid.view(quantities[0], *grid.axes)
    return _with_metrics_as_columns(
        _content(view, quantities), grid.axes, quantities, grid.names, kind_of(grid.summaries)
    )


def against_axis(grid: Grid, metrics: Sequence[str], x: str) -> Table:
    """A block of rows for each metric. Too many values for a page's width become the rows."""
    quantities = list(map(grid.quantity, dict.fromkeys(metrics)))
    view = grid.view(quantities[0], x)
    content, values = _content(view, quantities), tick_texts(x, grid.axes[x])
    records: list[Any] = content.data.to_dict("records")
    is_tall = len(values) > max(_MOST_COLUMNS, len(grid.allocs))
    rows = []
    for quantity in quantities:
        allocs = grid.allocs if is_tall else grid.view(quantity, *grid.axes).allocs
        block = {
            grid.names[alloc]: [cell(quantity, row) for row in records if row["alloc"] == alloc]
            for alloc in allocs
        }
        lines = zip(values, zip(*block.values(), strict=True), strict=True) if is_tall else block.items()
        rows += [[quantity.label, name, *cells] for name, cells in lines]
    notes = [*footnotes(rows, 2), *[f"At {view.title}."] * bool(view.held)]
    names = [grid.names[alloc] for alloc in grid.allocs]
    headings, above = (
        ([axis_label(x) or x, *names], "") if is_tall else ([kind_of(grid.summaries), *values], axis_label(x))
    )
    return Table(TextTable(["metric", *headings], rows, 2), Layout(above, notes, has_blocks=True), content)


def _content(view: View, quantities: Sequence[Quantity]) -> Drawn:
    data = view.means()
    for quantity in quantities[1:]:
        more = view.means(quantity)
        data = data.join(more[more.columns.difference(data.columns, sort=False)])
    return view.drawn(data)


def _with_metrics_as_columns(
    content: Drawn,
    axes: dict[str, list[Any]],
    quantities: Sequence[Quantity],
    names: Mapping[str, str],
    kind: str,
) -> Table:
    data = content.data
    shown = [
        each for each in dict.fromkeys(quantities) if each != Quantity("rejected") or data["rejected"].any()
    ]
    texts = {axis: dict(zip(values, tick_texts(axis, values), strict=True)) for axis, values in axes.items()}
    records: list[Any] = data.to_dict("records")
    rows = [
        [
            *(texts[axis][row[axis]] for axis in axes),
            names[row["alloc"]],
            *(cell(each, row) for each in shown),
        ]
        for row in records
    ]
    headings = [*(axis_label(axis) or axis for axis in axes), kind, *(each.label for each in shown)]
    text = TextTable(headings, rows, len(axes) + 1)
    return Table(text, Layout(footnotes=footnotes(rows, text.names)), content)
