"""Allocators as a person reads of them: a search, a count of what fits, and a check."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text

from jsim.report.columns import explained, hit_columns
from jsim.report.footer import footer
from jsim.report.layout import bold, bullets, lines, section, table, view
from jsim.report.notes import failures
from jsim.report.phrases import bounds_explained, figure, label, or_dash, over_baseline, percent, subject
from jsim.report.pool import logged_lines, pool_view
from jsim.report.provenance import release_notes
from jsim.results.flat import Summary, served
from jsim.results.shortfall import LATENCIES
from jsim.sim.ledger import WASTE
from jsim.units import format_bytes, format_seconds

_LIMITS = {**LATENCIES, "overloaded": "overload", "turns_behind": "late turns"}
_FROM_SIZES = "The counts are simulated from sizes alone, and do not depend on step times."


def search_view(answers: Sequence[Summary]) -> RenderableType:
    first, *_ = found = served(answers)
    is_scaled = "time_scale" in first
    has_rivals = len(answers) > 1
    rates = ("req/s", "time scale" if is_scaled else "served", *["speed-up"] * has_rivals)
    hits = hit_columns(each["summary"] for each in found)
    headings = ("", *rates, *hits, *(f"p99 {name}" for name in LATENCIES.values()), "limit")
    rows = (
        (
            label(each),
            figure(each["request_rate"]),
            f"{each['time_scale']:g}" if is_scaled else figure(each["served_per_s"]),
            *[over_baseline(each)] * has_rivals,
            *(percent(each["summary"][name]) for name in hits.values()),
            *(or_dash(format_seconds, each["summary"][name]["p99"]) for name in LATENCIES),
            ", ".join(_LIMITS[name] for name in each["missed_above"]),
        )
        for each in found
    )
    targets = (f"{LATENCIES[name]} {format_seconds(most)}" for name, most in first["targets"].items())
    count = first["num_warmups"]
    notes = [
        explained([*rates, *hits, "limit"]),  # whoever set the targets knows the latencies
        f"The first {count:,} requests warm the server up, and are left out." if count else "",
        *bounds_explained(found),
        *failures(answers),
    ]
    return view(
        bold(f"{subject(first['summary'])}: the highest rate with p99 {' and '.join(targets)}"),
        table(headings, rows),
        footer((each["summary"] for each in found), notes),
    )


def capacity_view(title: str, summaries: Sequence[Summary]) -> RenderableType:
    headings = ("", "fit", "bytes each", "waste", "mostly as", "left free", "longest")
    rows = (
        (
            label(each),
            bold(f"{each['requests']:,}"),
            or_dash(format_bytes, each["bytes_per_request"]),
            or_dash(percent, each["waste"]),
            max(WASTE, key=each["request_bytes"].get) if each["waste"] else "",
            or_dash(format_bytes, each["free_bytes"]),
            f"{each['longest_request']:,}",
        )
        for each in served(summaries)
    )
    counted = served(summaries)
    notes = [*failures(summaries), explained(headings), " ".join([_FROM_SIZES, *release_notes(counted)])]
    return view(
        bold(title),
        table(headings, rows, left=(0, 4)),
        lines(logged_lines(counted)),
        pool_view(counted[0]) if counted else "",
        section("Notes", bullets(notes)),
    )


def check_view(report: Summary) -> RenderableType:
    """Of one allocator in the invariant suite."""
    rows = (
        (name.replace("_", " "), Text(f"FAILS at {failure}", "red") if failure else "holds")
        for name, failure in report["failures"].items()
    )
    if any(report["failures"].values()):
        verdict = "To repeat one failure, pass its --seed with --cases 1."
    elif not report["served"]:
        verdict = "FAILS: it served no request in any case, so nothing was checked."
    else:
        verdict = (
            f"It served requests in {report['served']:,} cases: {report['preempted']:,} with a preemption, "
            f"{report['hit']:,} with a prefix hit."
        )
    checked = " with ".join(filter(None, (report["alloc"], report["scheduling_policy"])))
    title = bold(f"{checked} on {report['cases']:,} random cases")
    return view(title, table(("", ""), rows, left=(0, 1)), verdict)
