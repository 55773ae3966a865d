"""A sizing, a search or a count of what fits, as a table for a document and the notes that go with it."""

from collections.abc import Iterator, Sequence

from jsim.report.allocators import capacity_notes, capacity_table, search_notes, search_table, search_title
from jsim.report.captions import caption
from jsim.report.phrases import label
from jsim.report.size import NONE_ENOUGH, TOO_FEW, size_notes, size_table, size_title, why_none, why_too_few
from jsim.report.tables import TextTable
from jsim.results.answers import AnswerData, CapacityData, SizingData
from jsim.results.flat import Summary, served
from jsim.results.size import settings_of, warnings_of


def answer_table(answer: AnswerData) -> TextTable:
    """The one that its command prints, and then a row of dashes for each entry that has no answer."""
    entries = answer.summaries
    if isinstance(answer, SizingData):
        headings, rows, names = size_table(entries)
        without = [list(settings_of(each, entries).values()) for each in entries if not each["summary"]]
    else:
        table = capacity_table if isinstance(answer, CapacityData) else search_table
        (_, *figures), rows, names = table(entries)
        headings, without = ["allocator", *figures], [[label(each)] for each in entries if "error" in each]
    return TextTable(headings, rows + [row + ["-"] * (len(headings) - names) for row in without], names)


def notes_on_answer(answer: AnswerData) -> list[str]:
    """What a caption must say."""
    return list(filter(None, dict.fromkeys(_notes(answer))))


def _notes(answer: AnswerData) -> Iterator[str]:
    entries = answer.summaries
    if isinstance(answer, SizingData):
        yield f"{size_title(entries)}."
        yield f"{TOO_FEW}." * bool(why_too_few(entries))
        yield from (f"{NONE_ENOUGH}. {why}" for why in why_none(entries))
        yield from size_notes(entries)
    elif isinstance(answer, CapacityData):
        yield from (f"{answer.title}.", *capacity_notes(entries))
    else:
        yield from (f"{search_title(entries)}.", *search_notes(entries))
    if runs := [each["summary"] for each in entries if each.get("summary")]:
        yield from caption(runs)
    for warning in warnings_of(entries) if isinstance(answer, SizingData) else _warnings(served(entries)):
        yield f"Warning: {warning}"


def _warnings(entries: Sequence[Summary]) -> Iterator[str]:
    """One that is not every allocator's says whose it is."""
    for entry in entries:
        for warning in entry["warnings"]:
            is_common = all(warning in each["warnings"] for each in entries)
            yield warning if is_common else f"{label(entry)}: {warning}"
