"""Which figures and which table suit a result."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from jsim.plots.bars import ledger_bars, speedup_bars
from jsim.plots.curves import heat_map, latency_against_rate, metric_lines
from jsim.plots.grid import Grid, Where, table
from jsim.plots.runs import LATENCIES, batch_over_time, latency_cdf, ledger_over_time, page_map, results_in
from jsim.results.comparison import Comparison
from jsim.results.console import provenance
from jsim.results.flat import flattened
from jsim.results.intervals import mean_interval
from jsim.results.phrases import subject
from jsim.results.result import Result
from jsim.results.sweep import Sweep
from jsim.results.sweep_view import cautions

_USUAL = ("speedup", "requests_per_s", "waste", "prefix_hit_rate")
_AGAINST_RATE = ("ttft_s_p99", "tpot_s_p99", "e2e_s_mean")
_IN_THE_TABLE = (
    "requests_per_s",
    "prefix_hit_rate",
    "waste",
    "mean_decode_batch",
    "ttft_s_p99",
    "tpot_s_p99",
)
_MOST_BARS = 60


class Choice(NamedTuple):
    figures: dict[str, Callable[..., Axes]]
    """By the name of its files, each waiting for its `ax`."""
    table: pd.DataFrame
    axes: list[str]
    """Among the table's columns."""
    notes: list[str]
    """What a caption must say."""


def for_runs(source: Result | Comparison) -> Choice:
    results, several = results_in(source), isinstance(source, Comparison)
    figures: dict[str, Callable[..., Axes]] = {
        "ledger": partial(ledger_bars, source),
        "batch": partial(batch_over_time, source),
    }
    if isinstance(source, Comparison):
        figures["speedup"] = partial(speedup_bars, source)
    for metric in LATENCIES:
        if any(result.summary[metric]["p50"] is not None for result in results.values()):
            figures[f"cdf-{metric}"] = partial(latency_cdf, source, metric)
    for alloc, result in results.items():
        whose = f"-{_slug(alloc)}" * several
        figures[f"ledger-over-time{whose}"] = partial(ledger_over_time, result)
        if not result.pages.empty:
            figures[f"pages{whose}"] = partial(page_map, result)
    summaries = source.summaries if isinstance(source, Comparison) else [source.summary]
    columns = ["alloc", *["speedup"] * several, *_IN_THE_TABLE]
    served = [result.summary for result in results.values()]
    notes = [f"{subject(served[0])}.", *provenance(*served).plain.splitlines()]
    notes += [
        f"{each['alloc']} rejected {each['rejected']:,} requests." for each in served if each["rejected"]
    ]
    return Choice(
        figures, table(list(map(flattened, summaries)), ["alloc"]).reindex(columns=columns), [], notes
    )


def for_sweep(sweep: Sweep, metrics: Sequence[str] | None, where: Where) -> Choice:
    grid = Grid(sweep, where)
    data = grid.means("speedup", *grid.axes).drop(columns="prefix_hit_rate")
    for name in _IN_THE_TABLE:
        data[name] = [mean_interval(run.get(name) for run in runs).mean for _, runs in grid.cells(*grid.axes)]
    served = [each for each in sweep.summaries if "error" not in each]
    notes = [
        f"{'; '.join(dict.fromkeys(map(subject, served)))}.",
        f"Means of {sweep.manifest['seeds']:,} seeds, with 95% intervals by Student's t."
        if sweep.manifest["seeds"] > 1
        else "One seed, so there are no intervals.",
        *cautions(sweep.manifest, sweep.summaries),
        *provenance(*served).plain.splitlines(),
    ]
    return Choice(dict(_of_sweep(sweep, grid, metrics, where)), data, list(grid.axes), notes)


def _of_sweep(
    sweep: Sweep, grid: Grid, metrics: Sequence[str] | None, where: Where
) -> Iterator[tuple[str, Callable[..., Axes]]]:
    others = [alloc for alloc in grid.allocs if alloc != grid.baseline]
    drawn = metrics or [metric for metric in _USUAL if others or metric != "speedup"]
    if not metrics:
        yield "ledger", partial(ledger_bars, sweep, where=where)
        if others and not grid.free:
            yield "speedup", partial(speedup_bars, sweep, where=where)
    for x in grid.free or list(grid.axes)[: bool(metrics)]:
        for metric in drawn:
            yield f"{_slug(metric)}-by-{_slug(x)}", partial(metric_lines, sweep, metric, x, where=where)
        if others and not metrics and len(grid.axes[x]) * len(grid.allocs) <= _MOST_BARS:
            yield f"speedup-bars-by-{_slug(x)}", partial(speedup_bars, sweep, x, where=where)
    if "request_rate" in grid.free and not metrics:
        for metric in _AGAINST_RATE:
            yield f"{metric}-by-request_rate", partial(latency_against_rate, sweep, metric, where=where)
    if len(grid.free) > 1:
        for metric in metrics or drawn[:1]:
            for alloc in others if metric == "speedup" else grid.allocs:
                yield (
                    f"{_slug(metric)}-map-{_slug(alloc)}",
                    partial(heat_map, sweep, metric, alloc=alloc, where=where),
                )


def _slug(text: str) -> str:
    """Safe in a file's name on any system, and in `\\includegraphics`. Names that differ stay different."""
    plain = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:40]
    return (
        plain if plain == text else f"{plain}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"
    )
