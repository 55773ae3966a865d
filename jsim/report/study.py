"""A study as a person reads it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from rich.console import RenderableType

from jsim.report.captions import seed_notes
from jsim.report.columns import explained
from jsim.report.footer import footer
from jsim.report.layout import PointTable, bold, bullets, facts, lines, view
from jsim.report.notes import sweep_cautions
from jsim.report.phrases import BOUNDS, TIMES, figure, listed
from jsim.report.provenance import provenance
from jsim.report.tables import TextTable
from jsim.report.words import name_of
from jsim.results.flat import is_share, served
from jsim.results.measures import CLOSE, Measure, Row
from jsim.results.sensitivity import Range
from jsim.results.study import StudyData
from jsim.units import format_bytes

_NAMES = ("measure", "", "allocator")
"""The columns that are not figures."""


def study_view(study: StudyData) -> RenderableType:
    """A table for each measure, as one table would not fit a terminal."""
    parts, shown = [], []
    for what in dict.fromkeys(row.measure.what for row in study.rows):
        own = [each for each in study.ranges if each.stated.measure.what == what]
        cells = [_cells(each.stated, "x", judged=not study.quick) for each in own]
        headings, rows, names = _without_empty_columns(cells)
        ranges = bullets(_range_words(each, judged=not study.quick) for each in own if study.changes)
        parts.append(lines([bold(what), PointTable(headings, rows, int("" in headings), names), ranges]))
        shown += headings
    notes = [explained(shown), *_own_notes(study)]
    return view(bold(study.question), *parts, footer(study.sweep.summaries, notes))


def _range_words(moved: Range, *, judged: bool) -> str:
    """A sentence, as the names of changes are too long for columns. A point that was picked is not named, as
    under a change another may be."""
    measure = moved.stated.measure
    unit = "x" if measure.is_ratio else ""
    ends = {f"{_number(measure, value)}{unit}": change for value, change in moved.ends if change}
    name = ", ".join(filter(None, _names(moved.stated._replace(at={})).values())) or "It"
    if len(ends) > 1:
        words = f"{name} ranges from {' to '.join(f'{end} ({change})' for end, change in ends.items())}."
    else:
        words = f"{name} stays at {listed(ends)}." if ends else f"{name} has no range."
    if moved.without_figure:
        words += f" There is no figure for: {'; '.join(moved.without_figure)}."
    return f"{words} Of the changes, it is {moved.verdict}." if judged and moved.verdict else words


def study_table(study: StudyData) -> TextTable:
    return _without_empty_columns(
        [
            {"measure": each.stated.measure.what}
            | _cells(each.stated, TIMES, judged=not study.quick)
            | (_range_cells(each, judged=not study.quick) if each.changed else {})
            for each in study.ranges
        ]
    )


def _without_empty_columns(rows: Sequence[Mapping[str, str]]) -> TextTable:
    shown = [name for name in rows[0] if any(row[name] for row in rows)]
    return TextTable(shown, [[row[name] for name in shown] for row in rows], len({*shown} & {*_NAMES}))


def _number(measure: Measure, value: float) -> str:
    if measure.is_ratio:
        return f"{value:.2f}"
    if is_share(measure.metric):
        return f"{value:.2%}" if abs(value) < 0.1 else f"{value:.1%}"
    return format_bytes(value) if measure.metric.endswith("_bytes") else figure(value)


def _names(row: Row) -> dict[str, str]:
    return {"": row.place, "allocator": name_of(row.alloc) if len(row.measure.alloc) > 1 else ""}


def _range_cells(moved: Range, *, judged: bool) -> dict[str, str]:
    measure = moved.stated.measure
    unit = TIMES if measure.is_ratio else ""
    lowest, highest = (
        f"{_number(measure, value)}{unit}, {change}" if change else "-" for value, change in moved.ends
    )
    return {
        "lowest": lowest,
        "highest": highest,
        "no figure": "; ".join(moved.without_figure),
        "changes": moved.verdict if judged else "",
    }


def _cells(row: Row, times: str, *, judged: bool) -> dict[str, str]:
    measure, (_, mean, low, high) = row.measure, row.value
    number, unit = partial(_number, measure), times if measure.is_ratio else ""
    most = 1 if is_share(measure.metric) and not measure.is_ratio else math.inf
    has_spread = not math.isnan(low) and number(low) != number(high)
    spread = f" [{number(max(0, low))}, {number(min(most, high))}]" if has_spread else ""
    sign = BOUNDS[row.bound] if row.bound else ""
    is_pool_varied = row.hits and "kv_cache_scale" in {*row.at, *row.point}
    bounds = {">=": measure.least, "<=": measure.most}
    return _names(row) | {
        "simulated": "-" if math.isnan(mean) else f"{sign}{number(mean)}{unit}{spread}",
        "hits": " / ".join(f"{each:.0%}" for each in row.hits) if _shows_hits(row) else "",
        "pool": format_bytes(row.pool_bytes) if is_pool_varied else "",
        "published": f"{number(row.published)}{unit}" if row.published else "",
        "off": f"{row.off:+z.0%}" if judged and not math.isnan(row.off) else "",
        "target": " ".join(f"{sign} {number(x)}{unit}" for sign, x in bounds.items() if math.isfinite(x)),
        "verdict": row.verdict if judged else "",
    }


def _shows_hits(row: Row) -> bool:
    return row.measure.metric == "requests_per_s" and any(row.hits)


def study_notes(study: StudyData) -> list[str]:
    return [*_own_notes(study), *provenance(study.sweep.summaries)]


def _own_notes(study: StudyData) -> Iterator[str]:
    manifest, summaries = study.sweep.manifest, study.sweep.summaries
    if study.quick:
        yield "This fast run of a few requests shows that the study works, but its figures mean nothing."
    yield from seed_notes(manifest["seeds"], served(summaries))
    if study.changes:
        yield f"A range is over these changes, one at a time: {'; '.join(study.changes)}."
    if any(row.published for row in study.rows):
        yield f"A published figure counts as met if the simulated one is within {CLOSE:.0%} of it."
    if any(row.bound for row in study.rows):
        yield "A ratio marked ≤ or ≥ is only a bound, as is its verdict, since a kernel is not modelled."
    if any(map(_shows_hits, study.rows)):
        yield "The first hit rate is the allocator's, and the second that of what it is compared with."
    if study.source:
        yield f"Source: {study.source}"
    yield from sweep_cautions(manifest, summaries)


def studies_view(questions: Mapping[str, str]) -> RenderableType:
    return facts(questions)
