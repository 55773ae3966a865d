"""Whether a run's tables are whole, and its own. No row counts are stored, so its summary is the check."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jsim.results.flat import Summary
from jsim.sim.ledger import STATES
from jsim.sim.page_map import MOST_PAGES

_ROUNDING = 0.01
"""What a spreadsheet may have done to a number."""


def damage(summary: Summary, tables: Mapping[str, pd.DataFrame]) -> Iterator[tuple[str, str]]:
    """Each table that does not agree with the summary, and how."""
    for name, check in (("requests", _of_requests), ("timeline", _of_timeline), ("pages", _of_pages)):
        yield from ((name, fault) for fault in check(summary, tables[name]))


def _of_requests(summary: Summary, rows: pd.DataFrame) -> Iterator[str]:
    expected = summary["completed"] + summary["rejected"] + summary.get("left_out", 0)
    if len(rows) != expected:
        yield f"it has {len(rows):,} requests, and the summary has {expected:,}"
    measured = rows[rows["measured"]] if "measured" in rows else rows
    latencies = measured.loc[measured["status"] == "completed", "e2e_s"]
    if len(latencies) != summary["completed"] or not _is_near(latencies.mean(), summary["e2e_s"]["mean"]):
        yield "its requests are not those of the summary"


def _of_timeline(summary: Summary, rows: pd.DataFrame) -> Iterator[str]:
    if rows.empty or rows.isna().any(axis=None):
        yield "it has no rows, or one that is not whole"
        return
    covered_s, makespan_s = rows["duration_s"].sum(), summary["makespan_s"]
    half_row_s, end_s = rows["duration_s"].median() / 2, (rows["time_s"] + rows["duration_s"]).max()
    if covered_s < makespan_s - half_row_s or abs(covered_s - end_s) > half_row_s:
        yield f"its rows cover {covered_s:,.6g} s of a run of {makespan_s:,.6g} s"
    pool_bytes = rows[[f"{state}_bytes" for state in STATES]].sum(axis=1)
    is_late = rows.loc[rows["time_s"] > makespan_s + half_row_s, "busy"] > _ROUNDING
    # An idle server needs nothing, unless it waits for a transfer. The summary has no part of a warm-up.
    is_comparable = not any(map(summary.get, ("warmup_s", "disaggregation", "offloading")))
    held = rows[["needed_bytes", "dead_bytes"]].T @ rows["duration_s"] / (rows["busy"] @ rows["duration_s"])
    stated = [summary["memory"][state] * summary["kv_pool_bytes"] for state in ("needed", "dead")]
    is_other = is_comparable and not np.allclose(held, stated, atol=_ROUNDING * sum(stated))
    if is_late.any() or is_other or not _is_near(pool_bytes, summary["kv_pool_bytes"]):
        yield "its rows are not those of the summary"


def _of_pages(summary: Summary, rows: pd.DataFrame) -> Iterator[str]:
    allocator = summary["allocator"]
    if rows.isna().any(axis=None):
        yield "it has a row that is not whole"
    is_mapped = len(rows) or allocator["name"] == "jenga"  # a plug-in may map none
    if is_mapped and "large_page_bytes" in allocator:
        expected = min(summary["kv_pool_bytes"] // allocator["large_page_bytes"], MOST_PAGES)
        if len(rows) != expected:
            yield f"it is missing or has {len(rows):,} pages, and the pool has {expected:,}"


def _is_near(values: Any, expected: float) -> bool:
    return bool(np.allclose(values, expected, _ROUNDING, _ROUNDING))
