"""Summaries as the rows of a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jsim.results.summary import Columns

_NOT_FIGURES = (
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
    """With names such as `ttft_s_p50` and `memory_dead`."""

    def pairs() -> Iterator[tuple[str, Any]]:
        for key, value in summary.items():
            if key not in _NOT_FIGURES:
                yield from (
                    ((f"{key}_{part}", each) for part, each in value.items())
                    if isinstance(value, dict)
                    else [(key, value)]
                )

    return dict(pairs()) | {
        "settings": summary.get("config", {}).get("alloc"),
        "kernel": summary.get("hardware", {}).get("kernel", {}).get("basis"),
        "unmatched": ", ".join(summary.get("unmatched") or ()),
    }


def columns_of(rows: Sequence[Mapping[str, Any]], first: Sequence[str], last: Sequence[str] = ()) -> Columns:
    """The others stand in between, as the widest row has them. What a row lacks is None."""
    widest: Mapping[str, Any] = max(rows, key=len, default={})
    names = [*first, *(name for name in widest if name not in (*first, *last)), *last]
    return {name: np.array([row.get(name) for row in rows], object) for name in names}
