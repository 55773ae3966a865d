"""Routers side by side: how each spread the requests, and a comparison's own figure."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jsim.errors import InputError
from jsim.plots import canvas
from jsim.plots.bars import outcome
from jsim.plots.grid import table
from jsim.plots.rows import beside, height_in, hit_bars, labelled_bars, name_rows, row_names, texts_of
from jsim.plots.runs import drawn, summaries_in
from jsim.plots.style import allocator_styles
from jsim.report.captions import caption
from jsim.report.notes import are_level
from jsim.report.phrases import subject
from jsim.report.words import Quantity
from jsim.results.comparison import ComparisonData
from jsim.results.flat import Summary, flattened, served
from jsim.results.imbalance import least_even
from jsim.units import format_seconds

_SPREAD = 0.6
"""Of a row's height, over which its dots lie in the order of the replicas."""
_MOST_LARGE_DOTS = 32


def load_spread(source: ComparisonData, *, ax: Axes | None = None) -> Axes:
    """A row for each router, with a dot for each replica: its requests over an even share."""
    rows = served(summaries_in(source))
    if not all("imbalance" in each for each in rows):
        raise InputError("this result is too old to say how its requests were spread. Run it again.")
    names, places = row_names(table(rows, ["alloc"]), 20), np.arange(len(rows))
    with canvas.drawing(ax, drawn(source, _shares(rows)), height_in(names, 1.3 * len(rows) + 1)) as ax:
        name_rows(ax, places, names)
        _dots(ax, rows)
    return ax


def draw_routers(rows: Sequence[Summary], stem: Path | None = None) -> Figure:
    """TTFT, prefix hits and each replica's load; and first the throughput, if that differs."""
    data, runs = table(list(map(flattened, rows)), ["alloc"]), served(rows)
    names, places, styles = row_names(data, 30), np.arange(len(data)), allocator_styles(data["alloc"])
    size = 10, 0.7 + 1.4 * height_in(names, len(data))
    with canvas.captioned(size, subject(runs[0]), caption(rows), stem) as figure:
        first, tail, hits, load = figure.subplots(1, 4, sharey=True, width_ratios=(1, 1, 1.3, 1.2))
        name_rows(first, places, names)
        latencies = {"ttft_s_mean": first, "ttft_s_p99": tail}
        if not are_level(runs):
            del latencies["ttft_s_mean"]
            labelled_bars(first, data, Quantity("requests_per_s"), styles, map(outcome, rows), 0.4)
            first.set_xlabel("requests/s, and speed-up")
        for metric, ax in latencies.items():
            labelled_bars(ax, data, Quantity(metric), styles, texts_of(format_seconds, data[metric]), 0.4)
            ax.set_xlabel(Quantity(metric).label)
        hit_bars(hits, places, data, runs[0])
        _dots(load, rows)
    return figure


def _shares(rows: Sequence[Summary]) -> pd.DataFrame:
    return pd.DataFrame(
        {"alloc": run["alloc"], "side": spread.side, "replica": number, "share": share}
        for run in served(rows)
        for spread in [least_even(run)]
        for number, share in enumerate(spread.over_even)
    )


def _dots(ax: Axes, rows: Sequence[Summary]) -> None:
    shares, styles = _shares(rows), allocator_styles(each["alloc"] for each in rows)
    for place, (alloc, style) in enumerate(styles.items()):
        own = shares.loc[shares["alloc"] == alloc, "share"]
        heights = place + _SPREAD * ((np.arange(len(own)) + 0.5) / max(1, len(own)) - 0.5)
        size, edge = (3.5, 0.3) if len(own) <= _MOST_LARGE_DOTS else (2, 0)
        ax.plot(own, heights, "o", color=style.colour, ms=size, mec="k", mew=edge, clip_on=False)
    ax.axvline(1, color="k", lw=0.6, zorder=1)
    ax.set_xlim(0, max(2, 1.05 * shares["share"].max()))
    ax.set_xlabel("each replica's requests / even share")
    imbalances = pd.Series([each.get("imbalance") for each in rows], dtype=float)
    beside(ax, np.arange(len(rows)), texts_of("{:.2f}".format, imbalances), "imbalance")
