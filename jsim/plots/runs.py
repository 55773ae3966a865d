"""Figures of whole runs: over time, over requests, and over pages."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from jsim.errors import InputError, unknown
from jsim.plots import canvas
from jsim.plots.style import STATE_FILLS, allocator_styles, fill, layered
from jsim.plots.units import format_metric, in_best_unit
from jsim.report.captions import notes_on_runs
from jsim.report.phrases import is_fleet, replicas, routed
from jsim.report.words import Quantity, name_of, names_of
from jsim.results.comparison import ComparisonData
from jsim.results.contenders import as_rows
from jsim.results.flat import Summary
from jsim.results.latencies import OF_A_REQUEST
from jsim.results.run import RunData
from jsim.units import format_bytes, format_seconds

_TIME = "simulated time (s)"
_FEWEST_INTERVALS, _MOST_INTERVALS = 20, 250
_MOST_QUANTILES = 1000
# Held and cached, for each layer group. Their lightness differs, so they can be told apart in grey.
_PAGE_COLOURS = (
    ("#08306b", "#9ecae1"),
    ("#238b45", "#d9f0d3"),
    ("#67001f", "#f4a5c0"),
    ("#6a51a3", "#dadaeb"),
    ("#543005", "#dfc27d"),
    ("#01665e", "#80cdc1"),
    ("#252525", "#bdbdbd"),
)


def runs_in(source: RunData | ComparisonData) -> Mapping[str, RunData]:
    if isinstance(source, RunData):
        return {source.summary["alloc"]: source}
    if not isinstance(source, ComparisonData):
        raise InputError(f"this figure is of a Result or of a Comparison, not of a {type(source).__name__}.")
    return source.results


def summaries_in(source: RunData | ComparisonData) -> Sequence[Summary]:
    """Also of the allocators that could not serve the case."""
    runs = runs_in(source)
    return (
        as_rows(source.summaries)
        if isinstance(source, ComparisonData)
        else [x.summary for x in runs.values()]
    )


def drawn(source: RunData | ComparisonData, data: pd.DataFrame) -> canvas.Drawn:
    return canvas.Drawn(data, partial(notes_on_runs, summaries_in(source)))


def one_result(result: RunData) -> RunData:
    if not isinstance(result, RunData):
        raise InputError("this figure is of one Result. A comparison has them in `results`.")
    return result


def _coarser(result: RunData, columns: list[str], curves: int = 1) -> pd.DataFrame:
    """The timeline in no more intervals than a printed figure can show, each the mean over its time."""
    timeline = result.timeline
    intervals = max(_FEWEST_INTERVALS, _MOST_INTERVALS // curves)
    bins = np.arange(len(timeline)) // math.ceil(len(timeline) / intervals)
    durations = timeline["duration_s"].groupby(bins).sum()
    means = timeline[columns].mul(timeline["duration_s"], axis=0).groupby(bins).sum().div(durations, axis=0)
    return pd.concat([timeline["time_s"].groupby(bins).first(), durations, means], axis=1)


def _averaged(result: RunData) -> str:
    if (count := replicas(result.summary)) > 1:
        return f"the mean of {count:,} {_replica(result.summary)}s"
    return "the decode replica" if is_fleet(result.summary) else ""


def _replica(summary: Summary) -> str:
    return "decode replica" if summary.get("prefill_replicas") else "replica"


def _edges(rows: pd.DataFrame) -> np.ndarray:
    return np.append(rows["time_s"], rows["time_s"].iloc[-1] + rows["duration_s"].iloc[-1])


def ledger_over_time(result: RunData, *, ax: Axes | None = None) -> Axes:
    """The state of every byte of the pool, as stacked areas."""
    data = _coarser(one_result(result), [f"{state}_bytes" for state in STATE_FILLS])
    (unit, size), edges = in_best_unit(result.summary["kv_pool_bytes"]), _edges(data)
    with canvas.drawing(ax, drawn(result, data)) as ax:
        below, keys = np.zeros(len(edges)), []
        for state, look in STATE_FILLS.items():
            if (column := data[f"{state}_bytes"] / size).any():
                above = below + np.append(column, column.iloc[-1])
                ax.fill_between(edges, below, above, step="post", **{**look, "lw": 0})
                keys.append((Patch(**look), state))
                below = above
        ax.margins(0)
        canvas.label(ax, _TIME, f"KV pool ({unit})")
        canvas.legend(
            ax,
            keys,
            ", ".join(
                filter(None, (name_of(result.summary["alloc"]), routed(result.summary), _averaged(result)))
            ),
        )
    return ax


def batch_over_time(source: RunData | ComparisonData, *, ax: Axes | None = None) -> Axes:
    """The requests that decode in a step."""
    results = runs_in(source)
    frames = {alloc: _coarser(result, ["decode_batch"], len(results)) for alloc, result in results.items()}
    curves = {alloc: (x["time_s"] + x["duration_s"] / 2, x["decode_batch"]) for alloc, x in frames.items()}
    data = _stacked(frames)
    with canvas.drawing(ax, drawn(source, data)) as ax:
        ax.set_xlim(0, max(_edges(rows)[-1] for rows in frames.values()))
        ax.set_ylim(0, 1.05 * data["decode_batch"].max() or 1)
        _curves(ax, source, curves, "default", _averaged(next(iter(results.values()))))
        canvas.label(ax, _TIME, "decode batch (requests)")
    return ax


def latency_cdf(source: RunData | ComparisonData, metric: str = "ttft_s", *, ax: Axes | None = None) -> Axes:
    """Of `ttft_s`, `tpot_s` or `e2e_s`. A curve ends below 100% by the requests that were rejected."""
    if metric not in OF_A_REQUEST:
        raise unknown("latency", metric, OF_A_REQUEST)
    frames, curves = {}, {}
    for alloc, result in runs_in(source).items():
        times = np.sort(result.requests.loc[result.requests["status"] == "completed", metric].dropna())
        ranks = np.linspace(0, len(times) - 1, min(len(times), _MOST_QUANTILES)).round().astype(int)
        shares = (ranks + 1) / (len(times) + result.summary["rejected"] or 1)
        frames[alloc] = pd.DataFrame({metric: times[ranks], "share": shares})
        curves[alloc] = np.append(times[:1], times[ranks]), np.append(0 * times[:1], shares)
    data = _stacked(frames)
    with canvas.drawing(ax, drawn(source, data)) as ax:
        ax.set_ylim(0, 1.02)
        _curves(ax, source, curves, "steps-post")
        if len(data) and data[metric].max() > 20 * data[metric].median() > 0:  # a long tail
            ax.set_xscale("log")
        else:
            ax.set_xlim(left=0)
        format_metric(ax.xaxis, Quantity(metric))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        canvas.label(ax, Quantity(metric).label, "share of requests")
    return ax


def _stacked(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    data = pd.concat(frames.values(), ignore_index=True)
    data.insert(0, "alloc", pd.Series([alloc for alloc in frames for _ in frames[alloc].index], dtype=object))
    return data


def _curves(
    ax: Axes,
    source: RunData | ComparisonData,
    curves: Mapping[str, tuple[Any, Any]],
    drawstyle: str,
    note: str = "",
) -> None:
    """Markers are staggered, so that curves which coincide still show."""
    everyone, keys = [each["alloc"] for each in summaries_in(source)], []
    names, styles = names_of(everyone), allocator_styles(everyone)
    for number, (alloc, width) in enumerate(zip(curves, layered(list(curves.values()), ax), strict=True)):
        step = max(1, len(curves[alloc][0]) // 5)
        marked = step * number // len(curves), step
        look = {"drawstyle": drawstyle, "lw": 0.8 * width["lw"], "markevery": marked, **styles[alloc].curve}
        keys.append((ax.plot(*curves[alloc], **look)[0], names[alloc]))
    canvas.legend(ax, keys, note)


def page_map(result: RunData, *, ax: Axes | None = None) -> Axes:
    """A cell for each large page, in the order of their addresses, once half of the requests have ended."""
    data = one_result(result).pages
    if data.empty:
        raise InputError(f"{result.summary['alloc']} has no large pages to map.")
    colours, kinds = {"free": "#ffffff"}, np.zeros(len(data))
    states = np.where(data["held"] > 0, "held", "cached")
    for number, group in enumerate(sorted(set(data["holds"]) - {""})):
        for state, colour in zip(("held", "cached"), _PAGE_COLOURS[number % len(_PAGE_COLOURS)], strict=True):
            kinds[(data["holds"] == group) & (states == state)] = len(colours)
            colours[f"{group} layers, {state}"] = colour
    kinds[data["held"] + data["cached"] < data["small_pages"]] = len(colours)
    colours["part empty"] = STATE_FILLS["stranded"]["facecolor"]

    with canvas.drawing(ax, drawn(result, data)) as ax:
        across = math.ceil(math.sqrt(len(data) * (canvas.width_in(ax) - 0.6) / 1.7))
        cells = np.append(kinds, [np.nan] * (-len(data) % across)).reshape(-1, across)
        palette, scale = ListedColormap(list(colours.values())), Normalize(-0.5, len(colours) - 0.5)
        extent = 0, across, cells.size, 0
        ax.imshow(cells, palette, scale, extent=extent, aspect="auto", interpolation="none")
        ax.set_facecolor("0.6")
        ax.spines[:].set_visible(True)
        format_metric(ax.yaxis, Quantity("pages"))
        canvas.label(ax, "large page within the row", "first large page of the row")
        keys = [(Patch(**fill(colours[name])), name) for n, name in enumerate(colours) if n in kinds]
        canvas.legend(ax, keys, f"{_whose_pages(result.summary)} at {format_seconds(data['time_s'].iloc[0])}")
    return ax


def _whose_pages(summary: Summary) -> str:
    size, count = summary["allocator"].get("large_page_bytes"), replicas(summary)
    pages = f"{name_of(summary['alloc'])}'s pages" + (f" of {format_bytes(size)}" if size else "")
    return f"{pages} on the first of {count:,} {_replica(summary)}s" if count > 1 else pages
