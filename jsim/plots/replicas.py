"""Figures of a fleet: each replica's load, hits and other figures."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from jsim.errors import InputError, unknown
from jsim.plots import canvas
from jsim.plots.runs import drawn, one_result
from jsim.plots.style import HIT_FILLS, Look, fill
from jsim.plots.units import fit_axis
from jsim.report.captions import caption
from jsim.report.phrases import has_loads, percent, routed, subject
from jsim.report.words import Quantity
from jsim.results.flat import pairs
from jsim.results.imbalance import spreads
from jsim.results.run import RunData

_MISSES = {"computed": fill("#a6d5f2"), "received": fill("#e69f00")}
_MOST_OUTLINED = 48
"""More bars than this touch, have no outlines, and stand in the order of their load."""
_GAP = 0.08
"""Between the two sides, as a share of all bars."""
_TICK_IN = 0.26
_EVEN: Look = {"colors": "#d55e00", "linestyles": "--", "lw": 0.8}


def load_by_replica(result: RunData, *, ax: Axes | None = None) -> Axes:
    """The prompt tokens that each replica was sent, and the part of them that it found in its cache."""
    data = _figures(result)
    hit = (data["prompt_tokens"] * data["prefix_hit_rate"].fillna(0)).to_numpy(float)
    shown = data[["side", "replica", "completed", "prompt_tokens", "prefix_hit_rate"]]
    with canvas.drawing(ax, drawn(result, shown)) as ax:
        places, missed = _replica_axis(ax, data), data["prompt_tokens"].to_numpy(float) - hit
        keys = [_bars(ax, places, hit, 0, HIT_FILLS["hit"], "hit")]
        is_decode = (data["side"] == "decode replica").to_numpy()
        for (name, look), own in zip(_MISSES.items(), (~is_decode, is_decode), strict=True):
            if own.any():
                keys.append(_bars(ax, places, missed * own, hit, look, name))
        keys += _even_shares(ax, places, data, "prompt_tokens")
        fit_axis(ax.yaxis, Quantity("prompt_tokens"), data["prompt_tokens"], [])
        ax.yaxis.set_major_formatter(EngFormatter(sep=""))
        ax.set_ylabel("prompt tokens")
        hits = f"{percent(result.summary['prefix_hit_rate'])} hits"
        canvas.legend(ax, keys, ", ".join(filter(None, (routed(result.summary), hits))))
    return ax


def metric_by_replica(result: RunData, metric: str = "completed", *, ax: Axes | None = None) -> Axes:
    """A bar for each replica, of a figure in the summary's `replicas`, such as `busy` or `ttft_s_p99`."""
    data = _figures(result)
    if metric not in (known := set(map(str, data)) - {"side", "replica"}):
        raise unknown("figure of a replica", metric, known)
    quantity, values = Quantity(metric), data[metric].to_numpy(float)
    with canvas.drawing(ax, drawn(result, data[["side", "replica", metric]])) as ax:
        places = _replica_axis(ax, data)
        _bars(ax, places, np.nan_to_num(values), 0, fill("#0072b2"), metric)
        keys = _even_shares(ax, places, data, metric) if metric == "completed" else []
        fit_axis(ax.yaxis, quantity, values, [])
        ax.set_ylabel(canvas.wrapped(quantity.label, 24))
        canvas.legend(ax, keys, routed(result.summary))
    return ax


def draw_replicas(result: RunData) -> Figure:
    """With a title and a caption, to stand by itself."""
    summary = result.summary
    with canvas.captioned((10, 3), subject(summary), caption([summary]), None) as figure:
        load, *others = figure.subplots(1, 3)
        load_by_replica(result, ax=load)
        for ax, metric in zip(others, ("completed", "ttft_s_p99"), strict=True):
            metric_by_replica(result, metric, ax=ax)
    return figure


def _figures(result: RunData) -> pd.DataFrame:
    if not has_loads(one_result(result).summary):
        raise InputError("this figure is of a run with several replicas. Run it with --replicas.")
    is_ranked = sum(map(len, (own := dict(spreads(result.summary))).values())) > _MOST_OUTLINED
    return pd.DataFrame(
        {"side": side, "replica": number, **dict(pairs({**each, "memory": each["memory"] or {}}))}
        for side, replicas in own.items()
        for number, each in sorted(
            enumerate(replicas), key=lambda pair: -pair[1]["prompt_tokens"] * is_ranked
        )
    )


def _replica_axis(ax: Axes, data: pd.DataFrame) -> np.ndarray:
    """Returns each replica's place. Those that prefill stand apart, as P0, P1, and the others as D0, D1."""
    is_split, gap = data["side"].nunique() > 1, max(0.6, _GAP * len(data))
    places = np.arange(len(data)) + gap * (data["side"] == "decode replica").to_numpy()
    step = 2 ** max(0, math.ceil(math.log2(places[-1] * _TICK_IN / max(1, canvas.width_in(ax) - 0.6))))
    data = data.assign(replica=data.groupby("side").cumcount())  # its number, or else its rank
    has_room = np.append(np.diff(places[(is_round := data["replica"] % step == 0)]) >= step * 0.75, True)
    marked = data[is_round][has_room]
    names = [
        f"{side[0].upper() * is_split}{n}" for side, n in zip(marked["side"], marked["replica"], strict=True)
    ]
    canvas.ticks(ax.set_xticks, places[marked.index], names)
    margin = 0.6 + len(data) / 100  # so that a thin first bar does not hide in the axis
    ax.set_xlim(-margin, places[-1] + margin)
    order = ", ranked by prompt tokens" * (len(data) > _MOST_OUTLINED)
    ax.set_xlabel(("prefill (P) or decode (D) replica" if is_split else "replica") + order)
    return places


def _bars(
    ax: Axes, places: np.ndarray, heights: np.ndarray, bottom: np.ndarray | float, look: Look, name: str
) -> canvas.Key:
    is_outlined = len(places) <= _MOST_OUTLINED
    ax.bar(
        places,
        heights,
        0.8 if is_outlined else 1,
        bottom,
        snap=False,
        **{**look, "lw": look["lw"] * is_outlined},
    )
    return Patch(**look), name


def _even_shares(ax: Axes, places: np.ndarray, data: pd.DataFrame, column: str) -> Sequence[canvas.Key]:
    levels = [
        (own[column].mean(), places[own.index[0]] - 0.5, places[own.index[-1]] + 0.5)
        for _, own in data.groupby("side")
    ]
    return [(ax.hlines(*zip(*levels, strict=True), **_EVEN), "even share")]
