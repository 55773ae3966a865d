"""A plot with a row for each allocator or router."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jsim.plots import canvas
from jsim.plots.grid import interval
from jsim.plots.groups import WHISKERS
from jsim.plots.style import HIT_FILLS, LOSS_FILLS, Look, Style
from jsim.plots.units import fit_axis, format_metric
from jsim.report.phrases import losses
from jsim.report.words import Quantity, names_of
from jsim.results.flat import Summary

_ROW_IN, _THICKNESS = 0.17, 0.75


def texts_of(show: Callable[[float], str], values: pd.Series) -> list[str]:
    return ["n/a" if pd.isna(each) else show(each) for each in values]


def row_names(data: pd.DataFrame, letters: int) -> list[str]:
    names = names_of(data["alloc"])
    return [canvas.wrapped(names[alloc], letters) for alloc in data["alloc"]]


def height_in(names: Sequence[str], rows: float) -> float:
    return 0.6 + _ROW_IN * rows * (1 + 0.7 * max(name.count("\n") for name in names))


def name_rows(ax: Axes, places: np.ndarray, names: Sequence[str]) -> None:
    canvas.ticks(ax.set_yticks, places, names)
    ax.set_ylim(places[-1] + 0.6, -0.6)


def beside(ax: Axes, places: np.ndarray, texts: list[str], heading: str) -> None:
    """A column of figures to the right of the bars."""
    column = ax.secondary_yaxis("right")
    column.set_yticks(places, texts)
    column.set_ylabel(heading)
    column.tick_params(length=0)


def labelled_bars(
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


def stack(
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


def hit_bars(ax: Axes, places: np.ndarray, data: pd.DataFrame, run: Summary) -> None:
    """The hits on the GPU and those loaded, and after them what was lost to each cause."""
    names = losses(run)
    lost = {names[cause]: data[f"lost_hits_{cause}"] for cause in run["lost_hits"]}
    loaded = data.get("loaded_hit_rate", 0 * data["prefix_hit_rate"])  # an older result has none
    hits = {"hit": data["prefix_hit_rate"] - loaded, "loaded from the host": loaded}
    stack(ax, places, hits | lost, HIT_FILLS | {names[x]: look for x, look in LOSS_FILLS.items()})
    ax.set(xlabel="prompt tokens hit, or why not", xlim=(0, max(ax.get_xlim()[1], 0.1)))
