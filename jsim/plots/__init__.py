"""Figures for a paper. Each function draws on the axes `ax`, or on new ones a column wide, and returns them.

    ax = jsim.plots.metric_lines(jsim.load("windows"), "waste")
    jsim.plots.save(ax.figure, "waste.pdf")

docs/plots.md is the guide. Later releases keep the names in `__all__`; the submodules are private.
"""

from jsim.plots.answers import capacity_bars, latency_against_target, rate_bars, size_bars
from jsim.plots.bars import ledger_bars, metric_bars, speedup_bars
from jsim.plots.canvas import data_of, new_axes, notes_of, place_legend, save
from jsim.plots.curves import heat_map, latency_against_rate, metric_lines
from jsim.plots.replay import measured_and_predicted
from jsim.plots.replicas import load_by_replica, metric_by_replica
from jsim.plots.routers import load_spread
from jsim.plots.runs import batch_over_time, latency_cdf, ledger_over_time, page_map
from jsim.plots.sources import relabelled
from jsim.plots.tables import Table, table

__all__ = [
    "Table",
    "batch_over_time",
    "capacity_bars",
    "data_of",
    "heat_map",
    "latency_against_rate",
    "latency_against_target",
    "latency_cdf",
    "ledger_bars",
    "ledger_over_time",
    "load_by_replica",
    "load_spread",
    "measured_and_predicted",
    "metric_bars",
    "metric_by_replica",
    "metric_lines",
    "new_axes",
    "notes_of",
    "page_map",
    "place_legend",
    "rate_bars",
    "relabelled",
    "save",
    "size_bars",
    "speedup_bars",
    "table",
]
