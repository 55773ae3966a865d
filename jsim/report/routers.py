"""A comparison of routers as a person reads it."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from jsim.report.columns import hit_columns
from jsim.report.layout import Row, table
from jsim.report.notes import are_level
from jsim.report.phrases import figure, label, or_dash, over_baseline, percent
from jsim.results.flat import Summary, served
from jsim.units import format_seconds


def router_headings(rows: Sequence[Summary]) -> tuple[str, ...]:
    """They begin with what differs. Routers that all keep up have the throughput that the load sets."""
    first = ("mean TTFT", "change") if are_level(served(rows)) else ("req/s", "speed-up")
    return "", *first, "p99 TTFT", "p99 TPOT", *hit_columns(rows), "imbalance"


def router_table(rows: Sequence[Summary]) -> RenderableType:
    runs, headings = served(rows), router_headings(rows)
    baseline, is_level = next((x for x in runs if x["alloc"] == x["baseline"]), None), are_level(runs)

    def cells(run: Summary) -> Row:
        if "error" in run:
            return label(run), "cannot run", *"-" * (len(headings) - 2)
        rates = figure(run["requests_per_s"]), over_baseline(run)
        return (
            label(run),
            *((format_seconds(run["ttft_s"]["mean"]), _change(run, baseline)) if is_level else rates),
            *(or_dash(format_seconds, run[name]["p99"]) for name in ("ttft_s", "tpot_s")),
            *(percent(run[name]) for name in hit_columns(runs).values()),
            f"{run['imbalance']:.2f}",
        )

    return table(headings, map(cells, rows))


def _change(run: Summary, baseline: Summary | None) -> str:
    """As for a speed-up, the two must have completed the same requests."""
    if run is baseline:
        return "baseline"
    if not (baseline and run["speedup"]):
        return "-"
    return f"{run['ttft_s']['mean'] / baseline['ttft_s']['mean'] - 1:+,.0%}"


def router_notes(runs: Sequence[Summary]) -> Iterator[str]:
    if are_level(runs):
        rates = sorted(each["requests_per_s"] for each in runs)
        yield f"All served {' to '.join(dict.fromkeys(map(figure, (rates[0], rates[-1]))))} requests/s."
