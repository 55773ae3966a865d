"""Figures of a replay: measured latencies beside predicted ones."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jsim.config.validation import require_known
from jsim.plots import canvas
from jsim.plots.style import Look
from jsim.plots.units import format_metric
from jsim.report.replay import replay_caption, replay_title
from jsim.report.replay_answer import NEAR, replay_answer, replay_limits
from jsim.report.words import Quantity
from jsim.results.flat import Summary
from jsim.results.latencies import OF_A_REQUEST
from jsim.results.replay import ReplayData, compared

_SIDES: dict[str, Look] = {"measured": {"color": "k"}, "predicted": {"color": "#d55e00", "ls": "--"}}
_MEAN: Look = {"ls": "none", "marker": "^", "clip_on": False}
_SHARES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
_STATISTICS: dict[str, Look] = {
    "mean": {"marker": "s", "color": "#009e73"},
    "p50": {"marker": "o", "color": "#0072b2"},
    "p99": {"marker": "^", "color": "#d55e00"},
}
_MOST_QUANTILES = 500
_LONG_TAIL = 20


def measured_and_predicted(replay: ReplayData, metric: str = "ttft_s", *, ax: Axes | None = None) -> Axes:
    """Of `ttft_s`, `tpot_s` or `e2e_s`: one run's distributions, or a few statistics of several runs."""
    require_known("latency", OF_A_REQUEST, metric)
    return (_against_each_other if replay.summary["earlier"] else _distributions)(replay, metric, ax)


def draw_replay(replay: ReplayData, stem: Path | None = None) -> Figure:
    """With a title and a caption, to stand by itself."""
    summary = replay.summary
    notes = [replay_answer(summary), "Predictions are simulated.", *replay_limits(summary)]
    with canvas.captioned((9.6, 3.1), replay_title(summary), notes, stem) as figure:
        for ax, metric in zip(figure.subplots(1, len(OF_A_REQUEST)), OF_A_REQUEST, strict=True):
            measured_and_predicted(replay, metric, ax=ax)
    return figure


def _drawn(replay: ReplayData, data: pd.DataFrame) -> canvas.Drawn:
    return canvas.Drawn(data, partial(replay_caption, replay.summary))


def _distributions(replay: ReplayData, metric: str, ax: Axes | None) -> Axes:
    curves = {side: _quantiles(replay.columns[f"{side}_{metric}"], metric) for side in _SIDES}
    looks = {side: {**look, "drawstyle": "steps-post"} for side, look in _SIDES.items()}
    if curves["measured"].empty:
        curves |= _stated(replay.summary, metric)
        looks["measured"] |= {"ls": "none", "marker": "o"}
        looks |= {f"{side} mean": {**look, **_MEAN} for side, look in _SIDES.items()}
    data = pd.concat(curves, names=["side", None]).reset_index("side").reset_index(drop=True)
    with canvas.drawing(ax, _drawn(replay, data)) as ax:
        keys = [
            (ax.plot(curve[metric], curve["share"].fillna(0), **looks[name])[0], name)
            for name, curve in curves.items()
            if len(curve)
        ]
        times = data.loc[data[metric] > 0, metric]
        if len(times) and times.max() > _LONG_TAIL * times.quantile(0.25):
            ax.set_xscale("log")
        else:
            ax.set_xlim(0, 1.1 * times.max() if len(times) else 1)
            ax.locator_params(axis="x", nbins=5)
        ax.set_ylim(0, 1.02)
        format_metric(ax.xaxis, Quantity(metric))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        canvas.label(ax, Quantity(metric).label, "share of requests")
        canvas.legend(ax, keys)
    return ax


def _stated(summary: Summary, metric: str) -> dict[str, pd.DataFrame]:
    """Of a file with only a summary: its percentiles, and both means, which have no share."""
    stated = summary["measured"][metric]
    points = {"measured": [(stated[name], share) for name, share in _SHARES.items() if stated[name]]}
    for side in _SIDES if stated["mean"] else ():
        points[f"{side} mean"] = [(summary[side][metric]["mean"], np.nan)]
    return {name: pd.DataFrame(own, columns=[metric, "share"], dtype=float) for name, own in points.items()}


def _quantiles(values: np.ndarray, metric: str) -> pd.DataFrame:
    """From a share of 0, so that the curve rises from the axis."""
    known = values[~np.isnan(values)]
    shares = np.linspace(0, 1, min(len(known), _MOST_QUANTILES) + 1 if len(known) else 0)
    return pd.DataFrame(
        {metric: np.quantile(known, shares, method="inverted_cdf") if len(known) else shares, "share": shares}
    )


def _against_each_other(replay: ReplayData, metric: str, ax: Axes | None) -> Axes:
    data = pd.DataFrame(compared(replay.summary), columns=["run", "latency", "statistic", *_SIDES, "error"])
    data = data[(data["latency"] == metric) & data["statistic"].isin(_STATISTICS)].dropna()
    with canvas.drawing(ax, _drawn(replay, data)) as ax:
        times = data[list(_SIDES)].to_numpy(float) if len(data) else np.ones(1)
        ends = np.array([times.min() / 1.3, times.max() * 1.3])
        band = ax.fill_between(ends, ends * (1 - NEAR), ends * (1 + NEAR), color="0.88", lw=0)
        ax.plot(ends, ends, "k", lw=0.5)
        keys: list[canvas.Key] = [
            (ax.plot(own["measured"], own["predicted"], ls="none", mec="k", mew=0.3, **look)[0], statistic)
            for statistic, look in _STATISTICS.items()
            if len(own := data[data["statistic"] == statistic])
        ]
        ax.set(xscale="log", yscale="log", xlim=tuple(ends), ylim=tuple(ends))
        for axis in (ax.xaxis, ax.yaxis):
            format_metric(axis, Quantity(metric))
        canvas.label(ax, *(f"{side} {Quantity(metric).label}" for side in _SIDES))
        canvas.legend(ax, [*keys, (band, f"within {NEAR:.0%}")])
    return ax
