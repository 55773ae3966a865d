"""The candidates of a sizing: which have an answer, and how they are named."""

from collections.abc import Sequence

from jsim.allocators.plugins import split_label
from jsim.results.flat import Summary
from jsim.results.sweep import value_text

_SHORT_NAMES = {"tensor_parallel_size": "tp"}


def with_answers(entries: Sequence[Summary]) -> list[Summary]:
    return [each for each in entries if each["summary"]]


def is_too_few(entry: Summary) -> bool:
    """Whether its answer holds for these requests, and not for traffic that goes on."""
    return bool(entry["sustained"] and entry["sustained"]["reason"])


def settings_of(entry: Summary, entries: Sequence[Summary]) -> dict[str, str]:
    """Those in which the entries differ, as text."""
    point = {_SHORT_NAMES.get(axis, axis): value_text(axis, value) for axis, value in entry["point"].items()}
    has_rivals = any(each["alloc"] != entry["alloc"] for each in entries)
    return point | ({"alloc": split_label(entry["alloc"])[1]} if has_rivals else {})


def candidate_name(entry: Summary, entries: Sequence[Summary]) -> str:
    return ", ".join(f"{axis} {value}" for axis, value in settings_of(entry, entries).items())


def said_of(entry: Summary, entries: Sequence[Summary], words: str) -> str:
    name = candidate_name(entry, entries)
    return f"{name}: {words}" if name else words


def warnings_of(entries: Sequence[Summary]) -> list[str]:
    """One that is not every run's says whose it is."""
    found = [
        (each, [*filter(None, [each["sustained"] and each["sustained"]["reason"]]), *each["warnings"]])
        for each in entries
    ]
    return [
        warning if all(warning in others for _, others in found) else said_of(entry, entries, warning)
        for entry, warnings in found
        for warning in warnings
    ]
