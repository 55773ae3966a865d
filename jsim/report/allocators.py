"""Allocators as a person reads of them: a search, a count of what fits, and a check."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text

from jsim.report.advice import advice_view
from jsim.report.columns import explained, hit_columns
from jsim.report.footer import footer
from jsim.report.layout import bold, bullets, lines, section, table, view
from jsim.report.notes import failures
from jsim.report.phrases import bounds_explained, figure, label, or_dash, over_baseline, percent, subject
from jsim.report.pool import logged_lines, pool_view
from jsim.report.provenance import release_notes
from jsim.report.size import targets_told
from jsim.report.tables import TextTable
from jsim.results.flat import Summary, served
from jsim.results.shortfall import LATENCIES
from jsim.sim.ledger import WASTE
from jsim.units import format_bytes, format_seconds

_LIMITS = {**LATENCIES, "overloaded": "overload", "turns_behind": "late turns"}
_P99 = [f"p99 {name}" for name in LATENCIES.values()]
_FROM_SIZES = "The counts are simulated from sizes alone, and do not depend on step times."


def search_view(answers: Sequence[Summary]) -> RenderableType:
    headings, rows, _ = search_table(answers)
    runs = [each["summary"] for each in served(answers)]
    return view(
        bold(search_title(answers)),
        table(headings, rows),
        advice_view(runs),
        footer(runs, search_notes(answers)),
    )


def search_title(answers: Sequence[Summary]) -> str:
    first = served(answers)[0]
    return f"{subject(first['summary'])}: the highest rate with {targets_told(first)}"


def search_table(answers: Sequence[Summary]) -> TextTable:
    found = served(answers)
    is_scaled, has_rivals = "time_scale" in found[0], len(answers) > 1
    rates = ("req/s", "time scale" if is_scaled else "served", *["speed-up"] * has_rivals)
    hits = hit_columns(each["summary"] for each in found)
    rows = [
        [
            label(each),
            figure(each["request_rate"]),
            f"{each['time_scale']:g}" if is_scaled else figure(each["served_per_s"]),
            *[over_baseline(each)] * has_rivals,
            *(percent(each["summary"][name]) for name in hits.values()),
            *(or_dash(format_seconds, each["summary"][name]["p99"]) for name in LATENCIES),
            ", ".join(_LIMITS[name] for name in each["missed_above"]),
        ]
        for each in found
    ]
    return TextTable(["", *rates, *hits, *_P99, "limit"], rows, 1)


def search_notes(answers: Sequence[Summary]) -> list[str]:
    """Whoever set the targets knows the latencies, so those columns are not explained."""
    found = served(answers)
    count = found[0]["num_warmups"]
    return [
        explained([each for each in search_table(answers).headings if each not in _P99]),
        f"The first {count:,} requests warm the server up, and are left out." if count else "",
        *bounds_explained(found),
        *failures(answers),
    ]


def capacity_view(title: str, summaries: Sequence[Summary]) -> RenderableType:
    counted, (headings, rows, _) = served(summaries), capacity_table(summaries)
    return view(
        bold(title),
        table(headings, ((name, bold(fit), *rest) for name, fit, *rest in rows), left=(0, 4)),
        lines(logged_lines(counted)),
        pool_view(counted[0]) if counted else "",
        section("Notes", bullets(capacity_notes(summaries))),
    )


def capacity_table(summaries: Sequence[Summary]) -> TextTable:
    rows = [
        [
            label(each),
            f"{each['requests']:,}",
            or_dash(format_bytes, each["bytes_per_request"]),
            or_dash(percent, each["waste"]),
            max(WASTE, key=each["request_bytes"].get) if each["waste"] else "",
            or_dash(format_bytes, each["free_bytes"]),
            f"{each['longest_request']:,}",
        ]
        for each in served(summaries)
    ]
    return TextTable(["", "fit", "bytes each", "waste", "mostly as", "left free", "longest"], rows, 1)


def capacity_notes(summaries: Sequence[Summary]) -> list[str]:
    basis = " ".join([_FROM_SIZES, *release_notes(served(summaries))])
    return [*failures(summaries), explained(capacity_table(summaries).headings), basis]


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
