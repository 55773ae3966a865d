"""Summaries as the rows of a table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from jsim.results.summary import Columns

_NOT_FIGURES = (
    "point",
    "format_version",
    "allocator",
    "model",
    "source",
    "hardware",
    "config",
    "warnings",
    "unmatched",
)


def flattened(summary: Mapping[str, Any]) -> dict[str, Any]:
    """With names such as `ttft_s_p50` and `memory_dead`. The allocator's own figures follow."""
    figures = {key: value for key, value in summary.items() if key not in _NOT_FIGURES}
    own = {key: value for key, value in summary.get("allocator", {}).items() if key != "options"}
    numbers = {key: value for key, value in pairs(own, "allocator_") if type(value) in (int, float)}
    return (
        dict(pairs(figures))
        | numbers
        | {
            "settings": summary.get("config", {}).get("alloc"),
            "kernel": summary.get("hardware", {}).get("kernel", {}).get("basis"),
            "unmatched": ", ".join(summary.get("unmatched") or ()),
        }
    )


def by_cell(summaries: Iterable[Mapping[str, Any]]) -> defaultdict[tuple[Any, ...], list[dict[str, Any]]]:
    """A sweep's runs, flattened, by their allocator and the values of their point."""
    cells = defaultdict(list)
    for each in summaries:
        cells[each["alloc"], *each["point"].values()].append(flattened(each))
    return cells


def metrics_of(cells: Mapping[Any, Sequence[Mapping[str, Any]]]) -> set[str]:
    runs = chain.from_iterable(cells.values())
    return {key for run in runs for key, value in run.items() if type(value) in (int, float)}


def is_share(metric: str) -> bool:
    parts = ("memory_", "lost_hits_", "limited_by_", "allocator_allocation_shares_")
    own = ("allocator_large_page_fill", "allocator_cached_out_of_reach", "allocator_guarded")
    return metric in ("waste", "prefix_hit_rate", *own) or metric.startswith(parts)


def pairs(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from pairs(value, f"{prefix}{key}_") if isinstance(value, dict) else [(prefix + key, value)]


def columns_of(rows: Sequence[Mapping[str, Any]], first: Sequence[str], last: Sequence[str] = ()) -> Columns:
    """The others stand in between, those of the widest row first. What a row lacks is None."""
    widest: Mapping[str, Any] = max(rows, key=len, default={})
    others = dict.fromkeys(name for row in (widest, *rows) for name in row)
    names = [*first, *(name for name in others if name not in (*first, *last)), *last]
    return {name: np.array([row.get(name) for row in rows], object) for name in names}
