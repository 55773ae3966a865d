"""A validation's figure."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jsim.plots import canvas
from jsim.plots.style import Look
from jsim.plots.units import format_metric, in_best_unit
from jsim.report.harness import validation_provenance, validation_title
from jsim.report.words import Quantity
from jsim.results.flat import Summary
from jsim.results.tables import Columns

_STYLES = {"decode": ("#0072b2", "o"), "prefill": ("#d55e00", "^"), "mixed": ("#009e73", "s")}
_TARGET = 0.05
_MOST_DOTS = 1000
"""More are drawn as pixels, which keeps a vector file small."""
_TIME = "device time (s)"


def validation_figures(summary: Summary, steps: Columns) -> list[tuple[str, Callable[..., Axes]]]:
    """Each with its caption, and waiting for its `ax`."""
    captions = {
        _times: "Each step's predicted time against its measured time. On the line they agree.",
        _errors: "The error of each step's predicted time, as the replay goes on.",
        _memory: "The bytes that the block tables held on the device, and those that the simulation counted.",
    }
    return [(caption, partial(draw, summary, steps)) for draw, caption in captions.items()]


def draw_validation(summary: Summary, steps: Columns, stem: Path) -> None:
    with canvas.captioned(
        (9.6, 3.1), validation_title(summary), validation_provenance(summary), stem
    ) as figure:
        panels = figure.subplots(1, 3, width_ratios=(1, 1.25, 1.25))
        for ax, (_, draw) in zip(panels, validation_figures(summary, steps), strict=True):
            draw(ax=ax)


def _dots(ax: Axes, summary: Summary, steps: Columns, x: np.ndarray, y: np.ndarray) -> None:
    """A set for each kind of step, with its median error as its label."""
    for kind, (colour, marker) in _STYLES.items():
        if error := summary["step_error"].get(kind):
            own = steps["kind"] == kind
            look: Look = {"s": 9, "c": colour, "marker": marker, "lw": 0, "alpha": 0.7}
            label = f"{kind}: {error['median']:.1%}"
            ax.scatter(x[own], y[own], label=label, rasterized=len(x) > _MOST_DOTS, **look)


def _times(summary: Summary, steps: Columns, *, ax: Axes) -> Axes:
    measured, predicted = steps["measured_s"] * 1e3, steps["predicted_s"] * 1e3
    _dots(ax, summary, steps, measured, predicted)
    _diagonal(ax, min(measured.min(), predicted.min()), max(measured.max(), predicted.max()))
    return ax


def _errors(summary: Summary, steps: Columns, *, ax: Axes) -> Axes:
    _dots(ax, summary, steps, np.cumsum(steps["measured_s"]), steps["predicted_s"] / steps["measured_s"] - 1)
    band = ax.axhspan(-_TARGET, _TARGET, color="0.9", zorder=0, label=f"within {_TARGET:.0%}")
    ax.axhline(0, color="k", lw=0.5)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(title="Each step's error", xlabel=_TIME, ylabel="predicted over measured, less 1")
    ax.legend(handles=[band], frameon=False)
    return ax


def _diagonal(axes: Axes, least: float, most: float) -> None:
    ends = (least / 1.3, most * 1.3)
    axes.plot(ends, ends, "k", lw=0.5)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(title="Step time", xlabel="measured (ms)", ylabel="predicted (ms)")
    for axis in (axes.xaxis, axes.yaxis):
        format_metric(axis, Quantity("step_ms"))
    axes.legend(title="median error", frameon=False, markerscale=1.6, handletextpad=0.2, loc="upper left")


def _memory(summary: Summary, steps: Columns, *, ax: Axes) -> Axes:
    edges, pool_bytes = np.append(0, np.cumsum(steps["measured_s"])), summary["kv_pool_bytes"]
    unit, size = in_best_unit(pool_bytes)
    ax.stairs(steps["table_bytes"] / size, edges, fill=True, color="#a6d5f2", label="block tables")
    ax.stairs(steps["ledger_bytes"] / size, edges, baseline=None, color="k", lw=0.7, label="ledger")
    ax.axhline(pool_bytes / size, color="0.4", lw=0.7, ls="--", label="pool")
    ax.set(title="Bytes in use", xlabel=_TIME, ylabel=unit, ylim=(0, 1.2 * pool_bytes / size))
    ax.legend(frameon=False, ncols=3, loc="upper center", columnspacing=1, handlelength=1.4)
    return ax
