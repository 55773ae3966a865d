"""Routers in the place of allocators.

Tables and figures have a row for each `alloc`, and that is what a baseline, a label and a colour go by. Where
routers contend, a *row* is a summary whose `alloc` is the contender's name. Its allocator is then in `under`.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from jsim.results.flat import Summary

ROUTER = "router"
"""The option, its axis in a sweep, and its field in a comparison's entries."""


def as_row(summary: Summary, name: str) -> dict[str, Any]:
    return {**summary, "alloc": name, "under": summary.get("under", summary["alloc"])}


def as_rows(entries: Iterable[Summary]) -> list[Summary]:
    """Of a comparison, whose entries have a `name` if routers contend."""
    return [as_row(each, each["name"]) if "name" in each else each for each in entries]


def as_run(row: Summary) -> Summary:
    """With its allocator in `alloc` again."""
    return {**row, "alloc": row["under"]} if "under" in row else row


def are_routers(rows: Iterable[Summary]) -> bool:
    return any("under" in each for each in rows)


def kind_of(rows: Iterable[Summary]) -> str:
    """What contends, in a word."""
    return ROUTER if are_routers(rows) else "allocator"


def identity(entry: Summary) -> Mapping[str, str]:
    """The fields that tell one of a comparison's entries from the others."""
    return {key: entry[key] for key in ("alloc", ROUTER, "name") if key in entry}
