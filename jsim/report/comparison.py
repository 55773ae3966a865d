"""A comparison as a person reads it."""

from collections.abc import Iterator, Sequence

from rich.columns import Columns
from rich.console import RenderableType
from rich.text import Text

from jsim.report.columns import explained
from jsim.report.footer import footer
from jsim.report.layout import Row, bold, lines, section, table, text, view
from jsim.report.ledger import LedgerBar, key
from jsim.report.notes import OVERLOAD, comparison_cautions, matching, overloaded
from jsim.report.phrases import (
    bounds_explained,
    counted,
    figure,
    label,
    limits,
    listed,
    lost_hits,
    or_dash,
    over_baseline,
    percent,
    subject,
    targets,
)
from jsim.results.flat import Summary, served
from jsim.results.gains import CAUSES
from jsim.units import format_bytes, format_seconds

_BAR_WIDTH = 40
_RARE_CAUSES = ("recompute", "load")
"""They have a column only if it would show anything."""
_LIMIT_HEADINGS = ("", "working set", "of pool", "limited by, as shares of the time")
_MATCHED = (
    "The matched speed-up gives all the same caching policies, so that only where bytes are placed differs."
)
_SAME_WHEN_MATCHED = (
    "The speed-ups stay the same when all are matched, that is, given the same caching policies."
)


def comparison_view(summaries: Sequence[Summary]) -> RenderableType:
    first, *_ = runs = served(summaries)
    count, pool = first["completed"] + first["rejected"], format_bytes(first["kv_pool_bytes"])
    behind = overloaded(runs)
    whose = "every allocator" if len(behind) == len(runs) else listed(behind)
    overload = Text.assemble(text(f"The server is overloaded under {whose}. ", "bold red"), OVERLOAD)
    title = bold(f"{subject(first)}: {counted(count, 'request')}, a KV pool of {pool}")
    has_matched = _matching_matters(runs)
    headings = ("", "req/s", "speed-up", *["matched"] * has_matched, "hits", "waste", "batch", "KV pool")
    rows = (_compared(each, has_matched) for each in summaries)
    lost = [(label(each), line) for each in runs if (line := lost_hits(each, whole=""))]
    return view(
        lines([overload if behind else "", title, matching(runs)]),
        lines([table(headings, rows, left=(0, len(headings) - 1)), Columns(map(key, first["memory"]))]),
        _goodput(runs),
        _gains(runs),
        _limits(runs),
        section("Hits lost, as further shares of the prompt tokens", table(("", ""), lost, left=(0, 1))),
        footer(
            runs, [explained([*headings, *_LIMIT_HEADINGS]), *_notes(runs), *comparison_cautions(summaries)]
        ),
    )


def _matching_matters(runs: Sequence[Summary]) -> bool:
    return any(each["matched_speedup"] != each["speedup"] for each in runs if each.get("matched"))


def _compared(run: Summary, has_matched: bool) -> Row:
    if "error" in run:
        return label(run), *"-" * (5 + has_matched), "cannot serve it"
    matched = {**run, "speedup": None} | dict(run.get("matched") or {}) | {"alloc": run["alloc"]}
    return (
        label(run),
        figure(run["requests_per_s"]),
        over_baseline(run),
        *[over_baseline(matched)] * has_matched,
        percent(run["prefix_hit_rate"]),
        percent(run["waste"]),
        f"{run['mean_decode_batch']:,.1f}",
        LedgerBar(run["memory"], _BAR_WIDTH),
    )


def _goodput(runs: Sequence[Summary]) -> RenderableType:
    rows = [
        (
            label(each),
            figure(each["goodput_per_s"]),
            percent(each["slo_attainment"]),
            *(or_dash(format_seconds, each[name]["p99"]) for name in ("ttft_s", "tpot_s", "e2e_s")),
        )
        for each in runs
        if each.get("goodput_per_s") is not None
    ]
    headings = ("", "req/s", "of all", "p99 TTFT", "p99 TPOT", "p99 E2EL")
    return section(f"Goodput: the requests that met {targets(runs[0])}", table(headings, rows))


def _gains(runs: Sequence[Summary]) -> RenderableType:
    split = [each for each in runs if each.get("gain") and each["alloc"] != each["baseline"]]
    causes = [
        cause
        for cause in CAUSES
        if cause not in _RARE_CAUSES or any(round(each["gain"][cause], 2) != 1 for each in split)
    ]
    rows = [(label(each), *(f"{each['gain'][cause]:.2f}x" for cause in causes)) for each in split]
    headings = ("", *(f"from {cause}" for cause in causes))
    return section("Where the speed-up comes from, as factors that multiply to it", table(headings, rows))


def _limits(runs: Sequence[Summary]) -> RenderableType:
    """An older folder has no working set."""
    rows = [
        (
            label(each),
            or_dash(format_bytes, each.get("working_set_bytes")),
            or_dash("{:.2f}x".format, each.get("working_set_over_pool")),
            limits(each, whole=""),
        )
        for each in runs
    ]
    return section("What held it back", table(_LIMIT_HEADINGS, rows, left=(0, 3)))


def _notes(runs: Sequence[Summary]) -> Iterator[str]:
    matched = {label(each): each["matched"] for each in runs if each.get("matched")}
    yield from bounds_explained([*runs, *matched.values()])
    if matched:
        told = {name: listed(each["unmatched"]) for name, each in matched.items()}
        lacks = [f"{name} {what}" for name, what in told.items() if what]
        note = _MATCHED if _matching_matters(runs) else _SAME_WHEN_MATCHED
        yield note + f" Even then, {'; '.join(lacks)}." * bool(lacks)
