"""A validation's figure."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jsim.plots import canvas
from jsim.plots.style import Look
from jsim.plots.units import format_metric, in_best_unit
from jsim.report.harness import replay_provenance, replay_title
from jsim.report.words import Quantity
from jsim.results.flat import Summary
from jsim.results.tables import Columns

_STYLES = {"decode": ("#0072b2", "o"), "prefill": ("#d55e00", "^"), "mixed": ("#009e73", "s")}
_TARGET = 0.05
_TIME = "device time (s)"


def draw_validation(summary: Summary, steps: Columns, stem: Path) -> None:
    with canvas.captioned((9.6, 3.1), replay_title(summary), replay_provenance(summary), stem) as figure:
        times, errors, memory = figure.subplots(1, 3, width_ratios=(1, 1.25, 1.25))
        measured, predicted = steps["measured_s"] * 1e3, steps["predicted_s"] * 1e3
        elapsed = np.cumsum(steps["measured_s"])
        for kind, (colour, marker) in _STYLES.items():
            if error := summary["step_error"].get(kind):
                own = steps["kind"] == kind
                dots: Look = {"s": 9, "c": colour, "marker": marker, "lw": 0, "alpha": 0.7}
                times.scatter(measured[own], predicted[own], label=f"{kind}: {error['median']:.1%}", **dots)
                errors.scatter(elapsed[own], predicted[own] / measured[own] - 1, **dots)
        _diagonal(times, min(measured.min(), predicted.min()), max(measured.max(), predicted.max()))

        errors.axhspan(-_TARGET, _TARGET, color="0.9", zorder=0, label=f"within {_TARGET:.0%}")
        errors.axhline(0, color="k", lw=0.5)
        errors.yaxis.set_major_formatter(PercentFormatter(1))
        errors.set(title="Each step's error", xlabel=_TIME, ylabel="predicted over measured, less 1")
        errors.legend(frameon=False)
        _memory(memory, np.append(0, elapsed), steps, summary["kv_pool_bytes"])


def _diagonal(axes: Axes, least: float, most: float) -> None:
    ends = (least / 1.3, most * 1.3)
    axes.plot(ends, ends, "k", lw=0.5)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(title="Step time", xlabel="measured (ms)", ylabel="predicted (ms)")
    for axis in (axes.xaxis, axes.yaxis):
        format_metric(axis, Quantity("step_ms"))
    axes.legend(title="median error", frameon=False, markerscale=1.6, handletextpad=0.2, loc="upper left")


def _memory(axes: Axes, edges: np.ndarray, steps: Columns, pool_bytes: int) -> None:
    unit, size = in_best_unit(pool_bytes)
    axes.stairs(steps["table_bytes"] / size, edges, fill=True, color="#a6d5f2", label="block tables")
    axes.stairs(steps["ledger_bytes"] / size, edges, baseline=None, color="k", lw=0.7, label="ledger")
    axes.axhline(pool_bytes / size, color="0.4", lw=0.7, ls="--", label="pool")
    axes.set(title="Bytes in use", xlabel=_TIME, ylabel=unit, ylim=(0, 1.2 * pool_bytes / size))
    axes.legend(frameon=False, ncols=3, loc="upper center", columnspacing=1, handlelength=1.4)
