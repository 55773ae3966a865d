"""A study as a person reads it, from its summary. That of 0.1.0 has no bounds, targets or ranges."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType

from jsim.errors import listed
from jsim.report.captions import seed_notes
from jsim.report.columns import explained
from jsim.report.footer import footer
from jsim.report.layout import PointTable, bold, bullets, facts, lines, view
from jsim.report.notes import sweep_cautions
from jsim.report.phrases import BOUNDS, TIMES, figure
from jsim.report.provenance import provenance
from jsim.report.tables import TextTable
from jsim.report.words import name_of
from jsim.results.flat import Summary, is_relative, is_share, served
from jsim.results.measures import CLOSE
from jsim.results.study import StudyData, changes_in
from jsim.results.sweep import SweepData
from jsim.units import format_bytes

QUICK = "This fast run of a few requests shows that the study works, but its figures mean nothing."
BOUNDED = "A ratio marked ≤ or ≥ is only a bound, as is its verdict, since a kernel is not modelled."
_NAMES = ("measure", "", "allocator")
"""The columns that are not figures."""


def study_view(study: Summary, sweep: SweepData) -> RenderableType:
    """A table for each measure, as one table would not fit a terminal."""
    parts, shown, table = [], [], study["table"]
    for what in dict.fromkeys(row["what"] for row in table):
        own = [row for row in table if row["what"] == what]
        headings, rows, names = _without_empty_columns([_cells(row, table, "x") for row in own])
        ranges = bullets(_range_words(row, table) for row in own if changes_in(sweep))
        parts.append(lines([bold(what), PointTable(headings, rows, int("" in headings), names), ranges]))
        shown += headings
    notes = [explained(shown), *_own_notes(study, sweep)]
    return view(bold(study["question"]), *parts, footer(sweep.summaries, notes))


def _range_words(row: Summary, table: Sequence[Summary]) -> str:
    """A sentence, as the names of changes are too long for columns. A point that was picked is not named, as
    under a change another may be."""
    ends = {end: change for end, change in _ends(row, "x") if change}
    name = ", ".join(filter(None, (row.get("own_point", row["point"]), _allocator(row, table)))) or "It"
    if len(ends) > 1:
        words = f"{name} ranges from {' to '.join(f'{end} ({change})' for end, change in ends.items())}."
    else:
        words = f"{name} stays at {listed(ends)}." if ends else f"{name} has no range."
    if row["no_figure_under"]:
        words += f" There is no figure for: {row['no_figure_under']}."
    return f"{words} Of the changes, it is {row['range_verdict']}." if row["range_verdict"] else words


def study_table(study: StudyData) -> TextTable:
    table = study.summary["table"]
    return _without_empty_columns(
        [
            {"measure": row["what"]}
            | _cells(row, table, TIMES)
            | (_range_cells(row) if study.changes else {})
            for row in table
        ]
    )


def _without_empty_columns(rows: Sequence[Mapping[str, str]]) -> TextTable:
    shown = [name for name in rows[0] if any(row[name] for row in rows)]
    return TextTable(shown, [[row[name] for name in shown] for row in rows], len({*shown} & {*_NAMES}))


def _is_ratio(row: Summary) -> bool:
    return bool(row["over"]) or is_relative(row["metric"])


def _number(row: Summary, value: float, times: str = "") -> str:
    if _is_ratio(row):
        return f"{value:.2f}{times}"
    if is_share(row["metric"]):
        return f"{value:.2%}" if abs(value) < 0.1 else f"{value:.1%}"
    return format_bytes(value) if row["metric"].endswith("_bytes") else figure(value)


def _allocator(row: Summary, table: Sequence[Summary]) -> str:
    """Its name, if its measure is of others too."""
    has_others = any(each["what"] == row["what"] and each["alloc"] != row["alloc"] for each in table)
    return name_of(row["alloc"]) * has_others


def _ends(row: Summary, times: str) -> Iterator[tuple[str, str]]:
    """The lowest and the highest figure, each with the change that gave it, if any did."""
    for end in ("range_low", "range_high"):
        change = row[f"{end}_under"]
        yield change and _number(row, row[end], times), change


def _range_cells(row: Summary) -> dict[str, str]:
    lowest, highest = (f"{end}, {change}" if change else "-" for end, change in _ends(row, TIMES))
    others = {"no figure": row["no_figure_under"], "changes": row["range_verdict"]}
    return {"lowest": lowest, "highest": highest, **others}


def simulated(row: Summary, times: str = "x") -> str:
    """With its interval, and a sign if it is only a bound."""
    mean, low, high = (row[f"simulated{end}"] for end in ("", "_low", "_high"))
    if mean is None:
        return "-"
    words = BOUNDS.get(row.get("bound", ""), "") + _number(row, mean, times)
    if low is None or _number(row, low) == _number(row, high):
        return words
    high = min(high, 1) if is_share(row["metric"]) and not _is_ratio(row) else high
    return f"{words} [{_number(row, max(0, low))}, {_number(row, high)}]"


def _cells(row: Summary, table: Sequence[Summary], times: str) -> dict[str, str]:
    is_pool_varied = row["kv_pool_bytes"] and "kv_cache_scale" in row["point"]
    targets = {">=": row.get("least"), "<=": row.get("most")}
    return {
        "": row["point"],
        "allocator": _allocator(row, table),
        "simulated": simulated(row, times),
        "hits": " / ".join(hit_rates(row)),
        "pool": format_bytes(row["kv_pool_bytes"]) if is_pool_varied else "",
        "published": _number(row, row["published"], times) if row["published"] else "",
        "off": "" if row["off"] is None else f"{row['off']:+z.0%}",
        "target": " ".join(
            f"{sign} {_number(row, x, times)}" for sign, x in targets.items() if x is not None
        ),
        "verdict": row["verdict"],
    }


def hit_rates(row: Summary) -> list[str]:
    """Beside a throughput, if there were any hits: the allocator's, and that of what it is over."""
    rates = [each for each in (row["prefix_hit_rate"], row["over_hit_rate"]) if each is not None]
    return [f"{each:.0%}" for each in rates] if row["metric"] == "requests_per_s" and any(rates) else []


def study_notes(study: StudyData) -> list[str]:
    return [*_own_notes(study.summary, study.sweep), *provenance(study.sweep.summaries)]


def _own_notes(study: Summary, sweep: SweepData) -> Iterator[str]:
    manifest, summaries, table = sweep.manifest, sweep.summaries, study["table"]
    if study["quick"]:
        yield QUICK
    yield from seed_notes(manifest["seeds"], served(summaries))
    if changes := changes_in(sweep):
        yield f"A range is over these changes, one at a time: {'; '.join(changes)}."
    if any(row["published"] for row in table):
        yield f"A published figure counts as met if the simulated one is within {CLOSE:.0%} of it."
    if any(row.get("bound") for row in table):
        yield BOUNDED
    if any(map(hit_rates, table)):
        yield "The first hit rate is the allocator's, and the second that of what it is compared with."
    if study["source"]:
        yield f"Source: {study['source']}"
    yield from sweep_cautions(manifest, summaries)


def studies_view(questions: Mapping[str, str]) -> RenderableType:
    return facts(questions)
