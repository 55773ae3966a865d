"""Which figures and which table suit a result."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from jsim.plots.answers import capacity_bars, latency_against_target, rate_bars, size_bars
from jsim.plots.bars import ledger_bars, metric_bars, speedup_bars
from jsim.plots.canvas import Drawn
from jsim.plots.curves import heat_map, latency_against_rate, metric_lines
from jsim.plots.grid import Grid, Where
from jsim.plots.replay import measured_and_predicted
from jsim.plots.replicas import load_by_replica, metric_by_replica
from jsim.plots.routers import load_spread
from jsim.plots.runs import (
    batch_over_time,
    latency_cdf,
    ledger_over_time,
    page_map,
    runs_in,
    summaries_in,
)
from jsim.plots.sources import rebased
from jsim.plots.tables import Table, against_axis, every_point, table
from jsim.report.answers import answer_table, notes_on_answer
from jsim.report.captions import notes_on_runs, notes_on_sweep
from jsim.report.notes import set_by_load
from jsim.report.phrases import has_loads, is_fleet
from jsim.report.replay import replay_caption, replay_table
from jsim.report.tables import Layout
from jsim.report.words import names_of
from jsim.results.answers import AnswerData, CapacityData, SearchData, SizingData
from jsim.results.comparison import ComparisonData
from jsim.results.contenders import are_routers
from jsim.results.flat import has_tier, is_relative, served
from jsim.results.latencies import OF_A_REQUEST
from jsim.results.replay import ReplayData, compared
from jsim.results.run import RunData
from jsim.results.sweep import SweepData

_USUAL = ("speedup", "requests_per_s", "waste", "prefix_hit_rate")
_LATENCIES = ("ttft_s_p99", "tpot_s_p99")
_AGAINST_RATE = (*_LATENCIES, "itl_s_p99", "e2e_s_mean")
_OF_ROUTERS = ("ttft_s_mean", "ttft_s_p99", "tpot_s_p99", "imbalance")
_BY_REPLICA = ("completed", "prefix_hit_rate", "ttft_s_p99")
_MOST_BARS = 60

_Figures = Iterator[tuple[str, Callable[..., Axes]]]


class Choice(NamedTuple):
    figures: dict[str, Callable[..., Axes]]
    """By the name of its files, each waiting for its `ax`."""
    tables: dict[str, Table]
    notes: list[str]
    """What every caption must say."""


def for_runs(
    source: RunData | ComparisonData, metrics: Sequence[str] | None = None, over: str | None = None
) -> Choice:
    source = rebased(source, over) if isinstance(source, ComparisonData) else source
    tables = {"table": table(source, metrics, over=over if metrics else None)}
    return Choice(dict(_of_runs(source)), tables, notes_on_runs(summaries_in(source)))


def _of_runs(source: RunData | ComparisonData) -> _Figures:
    runs = runs_in(source)
    names = names_of(runs)
    yield "ledger", partial(ledger_bars, source)
    yield "batch", partial(batch_over_time, source)
    if isinstance(source, ComparisonData):
        yield "speedup", partial(speedup_bars, source)
        if are_routers(summaries_in(source)):
            yield "load-spread", partial(load_spread, source)
            yield from ((metric, partial(metric_bars, source, metric)) for metric in _OF_ROUTERS)
    for metric in OF_A_REQUEST:
        if any(run.summary[metric]["p50"] is not None for run in runs.values()):
            yield f"cdf-{metric}", partial(latency_cdf, source, metric)
    for alloc, run in runs.items():
        whose = "" if run is source else f"-{_slug(names[alloc])}"
        yield f"ledger-over-time{whose}", partial(ledger_over_time, run)
        if not run.pages.empty:
            yield f"pages{whose}", partial(page_map, run)
        if has_loads(run.summary):
            yield f"replicas{whose}", partial(load_by_replica, run)
            for metric in _BY_REPLICA if run is source else ():
                yield f"{metric}-by-replica", partial(metric_by_replica, run, metric)


def for_answer(answer: AnswerData) -> Choice:
    notes = notes_on_answer(answer)
    table = Table(answer_table(answer), Layout(), Drawn(answer.table, notes.copy))
    return Choice(dict(_of_answer(answer)), {"table": table}, notes)


def _of_answer(answer: AnswerData) -> _Figures:
    match answer:
        case SearchData():
            yield "rate", partial(rate_bars, answer)
        case CapacityData():
            yield "capacity", partial(capacity_bars, answer)
        case SizingData():
            yield "size", partial(size_bars, answer)
            for latency in answer.summaries[0]["targets"]:
                if any(each["summary"] and each["summary"][latency]["p99"] for each in answer.summaries):
                    yield f"{latency}_p99", partial(latency_against_target, answer, latency)


def for_replay(replay: ReplayData) -> Choice:
    notes, rows = replay_caption(replay.summary), compared(replay.summary)
    table = Table(replay_table(replay.summary), Layout(), Drawn(pd.DataFrame(rows), notes.copy))
    figures = {name: partial(measured_and_predicted, replay, name) for name in OF_A_REQUEST}
    return Choice(dict(figures), {"table": table}, notes)


def for_sweep(
    sweep: SweepData, metrics: Sequence[str] | None, where: Where, over: str | None = None
) -> Choice:
    """The `metrics` are ratios if there is an `over`. Of the usual ones, it changes only the speed-up."""
    grid = Grid(sweep, where, over)
    if over and not metrics:
        return for_sweep(sweep.with_baseline(grid.baseline), None, where)
    tables = {"table": every_point(grid, metrics)}
    for x in grid.free:
        tables[f"table-by-{_slug(x)}"] = against_axis(grid, metrics or _usual(grid, x), x)
    figures = _chosen(sweep, grid, metrics, where) if metrics else _of_sweep(sweep, grid, where)
    shown = grid.summaries_at(grid.points(grid.axes, {}), [*grid.allocs, grid.baseline])
    return Choice(dict(figures), tables, notes_on_sweep(grid.manifest, shown))


def _usual(grid: Grid, *shown: str) -> list[str]:
    """Where the load sets the throughput, it takes latency to tell the allocators apart."""
    usual = [*_USUAL, *_LATENCIES * bool(set_by_load(grid.summaries))]
    if are_routers(grid.summaries):
        usual = [*_OF_ROUTERS, "prefix_hit_rate", "requests_per_s"]
    elif any(map(is_fleet, served(grid.summaries))):
        usual = [*_USUAL, *_LATENCIES, "imbalance"]
    usual += ["loaded_hit_rate"] * has_tier(grid.summaries)
    return [metric for metric in usual if _has(grid, metric, *shown)]


def _has(grid: Grid, metric: str, *shown: str) -> bool:
    """Whether the figure would show anything."""
    if metric not in grid.metrics or (metric == "speedup" and grid.allocs == [grid.baseline]):
        return False
    view = grid.view(grid.quantity(metric), *shown)
    return bool(view.means()[view.quantity.column].notna().any())


def _chosen(sweep: SweepData, grid: Grid, metrics: Sequence[str], where: Where) -> _Figures:
    for metric in metrics:
        name = _stem(grid, metric)
        if not grid.axes and (grid.over or is_relative(metric)):
            yield name, partial(speedup_bars, sweep, metric=metric, where=where, over=grid.over)
        elif not grid.axes:
            yield name, partial(metric_bars, sweep, metric, where=where)
        for x in grid.free or list(grid.axes)[:1]:
            yield (
                f"{name}-by-{_slug(x)}",
                partial(metric_lines, sweep, metric, x, where=where, over=grid.over),
            )
        yield from _maps(sweep, grid, metric, where)


def _maps(sweep: SweepData, grid: Grid, metric: str, where: Where) -> _Figures:
    for alloc in grid.allocs if len(grid.free) > 1 else ():
        if alloc != grid.quantity(metric).over:
            draw = partial(heat_map, sweep, metric, alloc=alloc, where=where, over=grid.over)
            yield f"{_stem(grid, metric)}-map-{_slug(grid.names[alloc])}", draw


def _stem(grid: Grid, metric: str) -> str:
    return _slug(metric) + (f"-over-{_slug(grid.names[grid.over])}" if grid.over else "")


def _of_sweep(sweep: SweepData, grid: Grid, where: Where) -> _Figures:
    for x in grid.free:
        for metric in _usual(grid, x):
            yield f"{metric}-by-{_slug(x)}", partial(metric_lines, sweep, metric, x, where=where)
    for metric in _usual(grid, *grid.free[:2])[:1]:
        yield from _maps(sweep, grid, metric, where)
    yield "ledger", partial(ledger_bars, sweep, where=where)
    if not grid.free and _has(grid, "speedup"):
        yield "speedup", partial(speedup_bars, sweep, where=where)
    for metric in _usual(grid) if are_routers(grid.summaries) and not grid.free else ():
        yield metric, partial(metric_bars, sweep, metric, where=where)
    for x in grid.free:
        if _has(grid, "speedup", x) and len(grid.axes[x]) * len(grid.allocs) <= _MOST_BARS:
            yield f"speedup-bars-by-{_slug(x)}", partial(speedup_bars, sweep, x, where=where)
    for metric in _AGAINST_RATE if "request_rate" in grid.free else ():
        if _has(grid, metric, "request_rate"):
            yield f"{metric}-by-request_rate", partial(latency_against_rate, sweep, metric, where=where)


def _slug(text: str) -> str:
    """Safe in a file's name on any system, and in `\\includegraphics`. Names that differ stay different."""
    plain = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:40]
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
    return plain if plain == text else f"{plain}-{digest}"
