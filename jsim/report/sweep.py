"""A sweep as a person reads it."""

import math
from collections.abc import Callable, Iterator, Sequence

from rich.console import RenderableType

from jsim.report.columns import explained
from jsim.report.footer import footer
from jsim.report.layout import PointTable, bold, lines, view
from jsim.report.notes import means_of, overloaded, set_by_load, sweep_cautions
from jsim.report.phrases import (
    bounds_explained,
    counted,
    dollars,
    figure,
    has_loads,
    or_dash,
    over_baseline,
    percent,
)
from jsim.report.words import name_of
from jsim.results.contenders import ROUTER, are_routers
from jsim.results.flat import Summary, flattened, has_tier, served
from jsim.results.intervals import over_seeds
from jsim.results.sweep import Cell, SweepData, value_text
from jsim.units import format_seconds

_MOST_ROWS = 200
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "ttft_s_mean": ("mean TTFT", format_seconds),
    "ttft_s_p99": ("p99 TTFT", format_seconds),
    "tpot_s_p99": ("p99 TPOT", format_seconds),
    "requests_per_s": ("req/s", figure),
    "prefix_hit_rate": ("hits", percent),
    "loaded_hit_rate": ("loaded", percent),
    "waste": ("waste", percent),
    "imbalance": ("imbalance", "{:.2f}".format),
    "usd_per_million_output_tokens": ("$/M", dollars),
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
    if are_routers(summaries) and len(set_by_load(summaries)) == len({str(each.point) for each in cells}):
        baseline = None  # every speed-up is 1
    metrics = _metrics(served(summaries), has_speedups=bool(baseline))
    speedups = ["speed-up" + ", 95%" * (seeds > 1)] if baseline else []
    headings = [*sweep.axes, "", *speedups, *(_COLUMNS[name][0] for name in metrics)]
    rows = list(_rows(cells[:_MOST_ROWS], baseline, metrics))
    more = f"... and {len(cells) - _MOST_ROWS:,} more rows." if len(cells) > _MOST_ROWS else ""
    notes = [
        explained(headings),
        means_of(seeds) if seeds > 1 and baseline else f"Figures are means of {seeds:,} seeds." * (seeds > 1),
        *bounds_explained(summaries),
    ]
    return view(
        bold(title),
        lines([PointTable(headings, rows, len(sweep.axes), names=len(sweep.axes) + 1), more]),
        footer(summaries, [*notes, *sweep_cautions(manifest, summaries)]),
    )


def _metrics(runs: Sequence[Summary], *, has_speedups: bool) -> list[str]:
    """Those that can tell its rows apart."""
    of_routers = are_routers(runs)
    varies_routers = of_routers or any(ROUTER in each["point"] for each in runs)
    is_shown = dict.fromkeys(_LATENCIES, varies_routers or not has_speedups or bool(set_by_load(runs))) | {
        "ttft_s_mean": of_routers and not has_speedups,
        "requests_per_s": not (of_routers and has_speedups),
        "loaded_hit_rate": has_tier(runs),
        "waste": not of_routers,
        "imbalance": any(map(has_loads, runs)),
        "usd_per_million_output_tokens": any(each.get("usd_per_hour") for each in runs),
    }
    return [name for name in _COLUMNS if is_shown.get(name, True)]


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
        shown |= {"ttft_s_mean": "-", "ttft_s_p99": "overloaded", "tpot_s_p99": "-"}
    return [*first, *(shown[name] for name in metrics)]
