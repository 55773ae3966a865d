"""A sweep as a person reads it."""

import math
from collections.abc import Callable, Iterator, Sequence

from rich.console import RenderableType

from jsim.report.columns import explained
from jsim.report.footer import footer
from jsim.report.layout import PointTable, bold, lines, view
from jsim.report.notes import means_of, overloaded, set_by_load, sweep_cautions
from jsim.report.phrases import bounds_explained, counted, figure, or_dash, over_baseline, percent
from jsim.report.words import name_of
from jsim.results.flat import flattened
from jsim.results.intervals import over_seeds
from jsim.results.sweep import Cell, SweepData, value_text
from jsim.units import format_seconds

_MOST_ROWS = 200
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "ttft_s_p99": ("p99 TTFT", format_seconds),
    "tpot_s_p99": ("p99 TPOT", format_seconds),
    "requests_per_s": ("req/s", figure),
    "prefix_hit_rate": ("hits", percent),
    "waste": ("waste", percent),
}
_LATENCIES = ("ttft_s_p99", "tpot_s_p99")


def sweep_view(sweep: SweepData) -> RenderableType:
    """Latencies are shown for one allocator, and wherever throughput cannot tell several apart."""
    manifest, summaries, cells = sweep.manifest, sweep.summaries, list(sweep.cells())
    seeds = manifest["seeds"]
    title = f"{manifest['finished']:,} of {manifest['runs']:,} runs, with {counted(seeds, 'seed')}"
    if count := sum(bool(each.get("overloaded")) for each in summaries):
        title += f"; the server is overloaded in {count:,}"
    baseline = manifest["baseline"] if len(manifest["alloc"]) > 1 else None
    has_latencies = not baseline or set_by_load(summaries)
    metrics = [name for name in _COLUMNS if has_latencies or name not in _LATENCIES]
    speedups = ["speed-up" + ", 95%" * (seeds > 1)] if baseline else []
    headings = [*sweep.axes, "", *speedups, *(_COLUMNS[name][0] for name in metrics)]
    rows = list(_rows(cells[:_MOST_ROWS], baseline, metrics))
    more = f"... and {len(cells) - _MOST_ROWS:,} more rows." if len(cells) > _MOST_ROWS else ""
    notes = [
        explained(headings),
        means_of(seeds) if seeds > 1 and baseline else "",
        *bounds_explained(summaries),
    ]
    return view(
        bold(title),
        lines([PointTable(headings, rows, len(sweep.axes), names=len(sweep.axes) + 1), more]),
        footer(summaries, [*notes, *sweep_cautions(manifest, summaries)]),
    )


def _rows(cells: Sequence[Cell], baseline: str | None, metrics: Sequence[str]) -> Iterator[list[str]]:
    """A point is named in the first of its rows."""
    above = None
    for cell in cells:
        names = (value_text(*each) if cell.point != above else "" for each in cell.point.items())
        yield [*names, name_of(cell.alloc), *_figures(cell, baseline, metrics)]
        above = cell.point


def _figures(cell: Cell, baseline: str | None, metrics: Sequence[str]) -> list[str]:
    means = cell.means()
    if math.isnan(means["requests_per_s"]):
        return ["cannot run" if math.isnan(means["rejected"]) else f"rejects {means['rejected']:,.0f}"]
    row = {"alloc": cell.alloc, "baseline": baseline, "speedup_bound": cell.bound, **means}
    first = [over_baseline(row)] if baseline else []
    runs = list(map(flattened, cell.runs))
    shown = {name: or_dash(_COLUMNS[name][1], over_seeds(runs, name).mean) for name in metrics}
    if overloaded(cell.runs):
        shown |= zip(_LATENCIES, ("overloaded", "-"), strict=True)
    return [*first, *(shown[name] for name in metrics)]
