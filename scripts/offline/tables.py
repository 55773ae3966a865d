"""A campaign's folder as a section of docs/measurements.md."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jsim.gpu_validate.calibration.names import CAMPAIGN_FILE
from jsim.gpu_validate.campaign.host import JOBS
from jsim.report.phrases import percent
from jsim.report.tables import TextTable, markdown_text, to_markdown
from jsim.timing.profile_file import load_profile
from jsim.units import format_bytes

NOTES_FILE = "notes.md"
"""What a person has to say of stage 1's rows, if anything."""


def section(folder: Path) -> str:
    summary = json.loads((folder / CAMPAIGN_FILE).read_bytes())
    timed, cases = (sum(each[n] for each in summary["cases"].values()) for n in range(2))
    parts = [
        f"## {markdown_text(summary['device'])}\n",
        f"These were measured on {' and '.join(summary['dates'])}, with {', '.join(summary['versions'])} and "
        f"driver {' and '.join(summary['drivers'])}. The calibration timed {timed:,} of its {cases:,} "
        f"cases, and the rows are in [`benchmarks/data/{folder.name}`](../benchmarks/data/{folder.name}).\n",
    ]
    if checks := summary["checks"]:
        passed = [run["max_logit_error"] for run in checks if run["passed"]]
        within = f" Their logits were within {max(passed):.0e} of those of `transformers`." if passed else ""
        parts.append(f"Of {len(checks)} checks, {len(passed)} passed.{within}\n")
    if summary["failed"]:
        parts.append(f"These jobs failed: {', '.join(summary['failed'])}.\n")
    parts += [path.read_text(encoding="utf-8") for path in folder.glob(NOTES_FILE)]
    tables = {"Replays": _replays(summary), "Fitted terms": _terms(summary, folder)}
    for title, (name, table_of) in _OF_ROWS.items():
        if files := sorted(folder.glob(f"{JOBS}/{name}.csv")):
            tables[title] = table_of(pd.concat(map(pd.read_csv, files), ignore_index=True))
    parts += [f"### {title}\n\n{to_markdown(table)}" for title, table in tables.items() if table.rows]
    return "\n".join(parts)


def _table(names: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[object]]) -> TextTable:
    return TextTable([*names, *figures], [list(map(str, row)) for row in rows], len(names))


def _groups(rows: pd.DataFrame, *columns: str) -> Iterator[tuple[Any, pd.DataFrame]]:
    return iter(rows.groupby(list(columns)))


def _replays(summary: dict[str, Any]) -> TextTable:
    def row(each: dict[str, Any]) -> list[object]:
        error, whole = each["step_error"], each["throughput_error"]
        return [
            *(each[key] for key in ("alloc", "workload", "model", "profile")),
            *(f"{error['steps']:,}", percent(error["median"]), percent(error["p90"])),
            "cut short" if whole is None else f"{whole:+.1%}",
            each["ledger_mismatches"],
        ]

    figures = ("steps", "median error", "p90", "error in throughput", "ledger mismatches")
    return _table(
        ("allocator", "workload", "model", "predicted by"), figures, map(row, summary["replays"].values())
    )


def _terms(summary: dict[str, Any], folder: Path) -> TextTable:
    rows = []
    server = load_profile(str(folder / summary["profiles"]["server"])).own if summary["for_a_server"] else {}
    for backend, errors in summary["measured"].items():
        profile = load_profile(str(folder / summary["profiles"][backend]))
        for name, error in errors.items():
            curve, taken = (
                profile.term(name).curve,
                name in server and server[name].source == profile.term(name).source,
            )
            factor = f"{curve.factor:.2f}" if hasattr(curve, "factor") else ""
            spread = percent(error["median"]), percent(error["p90"])
            rows.append([name, backend, "yes" if taken else "no", factor, error["rows"], *spread])
    return _table(("term", "kernel", "used for a server"), ("factor", "rows", "median error", "p90"), rows)


def _ratios(rows: pd.DataFrame) -> str:
    ratios = rows["latency_us"] / rows["baseline_us"]
    ends = f" ({ratios.min():.2f} to {ratios.max():.2f})" if len(ratios) > 1 else ""
    return f"{ratios.median():.2f}{ends}" if len(ratios) else "-"


def _layouts(rows: pd.DataFrame) -> TextTable:
    lines = (
        [kernel, layout, "-" if layout == "contiguous" else size, len(own)]
        + [_ratios(own[own["phase"] == phase]) for phase in ("decode", "prefill")]
        for (kernel, layout, size), own in _groups(rows, "kernel", "layout", "block_size")
    )
    return _table(("kernel", "layout"), ("page size", "rows", "decode", "prefill"), lines)


def _mapping(rows: pd.DataFrame) -> TextTable:
    lines = (
        [call, format_bytes(size), f"{own['latency_us'].median():,.1f}"]
        for (call, size), own in _groups(rows, "call", "page_bytes")
    )
    return _table(("call",), ("page", "µs"), lines)


def _state_copies(rows: pd.DataFrame) -> TextTable:
    times = rows.pivot_table("latency_us", ["layout", "state_bytes"], "states").reset_index()
    lines = (
        [layout, format_bytes(size), *("-" if pd.isna(each) else f"{each:,.1f}" for each in us)]
        for layout, size, *us in times.itertuples(index=False)
    )
    return _table(("layout",), ("one state", *(f"µs for {count}" for count in times.columns[2:])), lines)


def _shared(rows: pd.DataFrame) -> TextTable:
    lines = (
        [kernel, *(f"{each:,}" for each in size), _ratios(own)]
        for (kernel, *size), own in _groups(rows, "kernel", "batch", "seq_len", "shared", "prefixes")
    )
    return _table(("kernel",), ("decodes", "context", "shared tokens", "prefixes", "time"), lines)


def _host_copies(rows: pd.DataFrame) -> TextTable:
    lines = (
        [
            direction,
            format_bytes(size),
            f"{(us := own['latency_us'].median()):,.1f}",
            f"{size / us / 1e3:.1f}",
        ]
        for (direction, size), own in _groups(rows, "direction", "bytes")
    )
    return _table(("direction",), ("size", "µs", "GB/s"), lines)


_OF_ROWS = {
    "Layouts and page sizes": ("attention_layouts", _layouts),
    "Mapping calls": ("mapping", _mapping),
    "State copies": ("state_copy", _state_copies),
    "Shared prefixes": ("attention_shared", _shared),
    "Copies to and from the host": ("host_copy", _host_copies),
}
