"""Several served models as a person reads them."""

from collections.abc import Callable, Iterator, Sequence

from rich.console import RenderableType

from jsim.report.layout import section, table
from jsim.report.phrases import figure, label, model_names, or_dash, percent
from jsim.results.flat import Summary, pairs, several_models
from jsim.units import format_seconds

_COUNT = "{:,.0f}".format
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "completed": ("requests", _COUNT),
    "rejected": ("rejected", _COUNT),
    "requests_per_s": ("req/s", figure),
    "slo_attainment": ("in time", percent),
    "ttft_s_p99": ("p99 TTFT", format_seconds),
    "tpot_s_p99": ("p99 TPOT", format_seconds),
    "prefix_hit_rate": ("hits", percent),
    "preemptions": ("preempted", _COUNT),
    "gpu_share": ("GPU time", "{:.0%}".format),
}
_OFTEN_EMPTY = ("rejected", "slo_attainment", "preemptions", "prefix_hit_rate")
"""They have a column only if it would show anything."""


def models_view(runs: Sequence[Summary]) -> RenderableType:
    """A row for each model; in a comparison, under each contender."""
    if not several_models(runs[0]):
        return ""
    figures = [[dict(pairs(model)) for model in run["models"]] for run in runs]
    shown = [
        key for key in _COLUMNS if key not in _OFTEN_EMPTY or any(x[key] for own in figures for x in own)
    ]
    if len(runs) > 1:
        shown.remove("completed")
    rows = []
    for number, name in enumerate(model_names(runs[0])):
        cells = ([or_dash(_COLUMNS[key][1], own[number][key]) for key in shown] for own in figures)
        if len(runs) == 1:
            rows.append([name, *next(cells)])
        else:
            rows += [[name], *([f"  {label(run)}", *own] for run, own in zip(runs, cells, strict=True))]
    return section("Each model", table(["", *(_COLUMNS[key][0] for key in shown)], rows))


def model_notes(runs: Sequence[Summary]) -> Iterator[str]:
    """For how far to trust a result."""
    if any(map(several_models, runs)):
        yield (
            "The models take turns by step, and a change of model takes no time. Their steps never overlap, "
            "as those of separate processes can."
        )
