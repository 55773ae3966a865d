"""A comparison as a person reads it."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from rich.columns import Columns
from rich.console import RenderableType
from rich.text import Text

from jsim.errors import listed
from jsim.report.advice import advice_view
from jsim.report.columns import explained, hit_columns
from jsim.report.footer import footer
from jsim.report.layout import Row, bold, lines, section, table, text, view
from jsim.report.ledger import Key, LedgerBar
from jsim.report.notes import OVERLOAD, are_level, comparison_cautions, matching, overloaded
from jsim.report.offloading import TIER_HEADINGS, tier_comparison
from jsim.report.phrases import (
    bounds_explained,
    counted,
    dollars,
    figure,
    has_loads,
    label,
    limits,
    lost_hits,
    or_dash,
    over_baseline,
    percent,
    routed,
    subject,
    targets,
)
from jsim.report.routers import router_headings, router_notes, router_table
from jsim.report.served_models import models_view
from jsim.results.contenders import are_routers, as_run, kind_of
from jsim.results.flat import Summary, has_tier, served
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


class _Parts(NamedTuple):
    """What differs between the view of allocators and that of routers."""

    headings: Sequence[str]
    """Of the first of the tables."""
    tables: Sequence[RenderableType]
    notes: Sequence[str]


def comparison_view(summaries: Sequence[Summary]) -> RenderableType:
    first, *_ = runs = served(summaries)
    count, pool = first["completed"] + first["rejected"], format_bytes(first["kv_pool_bytes"])
    behind = overloaded(runs)
    whose = f"every {kind_of(runs)}" if len(behind) == len(runs) else listed(behind)
    overload = Text.assemble(text(f"The server is overloaded under {whose}. ", "bold red"), OVERLOAD)
    title = bold(f"{_subject(runs)}: {counted(count, 'request')}, a KV pool of {pool}")
    headings, tables, notes = (_of_routers if are_routers(runs) else _of_allocators)(summaries)
    headings = [*headings, *TIER_HEADINGS * has_tier(runs), *_LIMIT_HEADINGS]
    lost = [(label(each), line) for each in runs if (line := lost_hits(each, whole=""))]
    return view(
        lines([overload if behind else "", title, matching(runs)]),
        tables[0],
        models_view(runs),
        tier_comparison(runs),
        _goodput(runs),
        _costs(runs),
        *tables[1:],
        _limits(runs),
        section("Hits lost, as further shares of the prompt tokens", table(("", ""), lost, left=(0, 1))),
        advice_view(runs),
        footer(runs, [explained(headings), *notes, *comparison_cautions(summaries)]),
    )


def _subject(runs: Sequence[Summary]) -> str:
    """With what all have in common, of allocator and router."""
    if not are_routers(runs):
        return ", ".join(filter(None, (subject(runs[0]), routed(runs[0]))))
    allocs = {label(as_run(each)) for each in runs}
    return f"{allocs.pop()} serving {subject(runs[0])}" if len(allocs) == 1 else subject(runs[0])


def _of_allocators(summaries: Sequence[Summary]) -> _Parts:
    has_matched = _matching_matters(runs := served(summaries))
    hits = hit_columns(runs)
    headings = ("", "req/s", "speed-up", *["matched"] * has_matched, *hits, "waste", "batch", "KV pool")
    rows = (_compared(each, has_matched, hits.values()) for each in summaries)
    main = lines([table(headings, rows, left=(0, len(headings) - 1)), Columns(map(Key, runs[0]["memory"]))])
    return _Parts(headings, [main, _gains(runs)], list(_notes(runs)))


def _of_routers(summaries: Sequence[Summary]) -> _Parts:
    runs = served(summaries)
    bounds = [] if are_level(runs) else bounds_explained(runs)
    return _Parts(router_headings(summaries), [router_table(summaries)], [*router_notes(runs), *bounds])


def _costs(runs: Sequence[Summary]) -> RenderableType:
    rows = [
        (label(each), dollars(each["usd_per_hour"]), or_dash(dollars, each["usd_per_million_output_tokens"]))
        for each in runs
        if each.get("usd_per_hour")
    ]
    return section("Cost", table(("", "an hour", "a million output tokens"), rows))


def _matching_matters(runs: Sequence[Summary]) -> bool:
    return any(each["matched_speedup"] != each["speedup"] for each in runs if each.get("matched"))


def _compared(run: Summary, has_matched: bool, hits: Collection[str]) -> Row:
    if "error" in run:
        return label(run), *"-" * (4 + has_matched + len(hits)), "cannot serve it"
    matched = {**run, "speedup": None} | dict(run.get("matched") or {}) | {"alloc": run["alloc"]}
    return (
        label(run),
        figure(run["requests_per_s"]),
        over_baseline(run),
        *[over_baseline(matched)] * has_matched,
        *(percent(run[name]) for name in hits),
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
    names = {"load": "idling"} if has_tier(runs) else {}  # which is also for copies, and is not their gain
    headings = ("", *(f"from {names.get(cause, cause)}" for cause in causes))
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
    return section(
        "What held it back" + ", on the busiest replica" * has_loads(runs[0]),
        table(_LIMIT_HEADINGS, rows, left=(0, 3)),
    )


def _notes(runs: Sequence[Summary]) -> Iterator[str]:
    matched = {label(each): each["matched"] for each in runs if each.get("matched")}
    yield from bounds_explained([*runs, *matched.values()])
    if matched:
        told = {name: listed(each["unmatched"]) for name, each in matched.items()}
        lacks = [f"{name} {what}" for name, what in told.items() if what]
        note = _MATCHED if _matching_matters(runs) else _SAME_WHEN_MATCHED
        yield note + f" Even then, {'; '.join(lacks)}." * bool(lacks)
