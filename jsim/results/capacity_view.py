"""A capacity table as a person reads it."""

from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from jsim.results.console import percent, printable
from jsim.sim.ledger import WASTE
from jsim.units import format_bytes


def capacity_view(title: str, summaries: list[dict[str, Any]]) -> RenderableType:
    table = Table("", box=None, pad_edge=False, header_style="bold")
    for summary in summaries:
        table.add_column(Text(summary["alloc"]), justify="right", min_width=11)

    table.add_row("requests that fit", *(f"{each['requests']:,}" for each in summaries), style="bold")
    table.add_row("bytes for each", *(_size(each["bytes_per_request"]) for each in summaries))
    for state in ("needed", *WASTE):
        sizes = [(each["request_bytes"] or {}).get(state) for each in summaries]
        if any(sizes):
            table.add_row(f"  {state}", *map(_size, sizes))
    table.add_row("waste", *("-" if each["waste"] is None else percent(each["waste"]) for each in summaries))
    table.add_row("pool left free", *(_size(each["free_bytes"]) for each in summaries))
    table.add_row("longest request, tokens", *(f"{each['longest_request']:,}" for each in summaries))
    footer = Text("Each request is at its last token, and none shares a prefix.", "dim")
    return Group(Text(printable(title), "bold"), "", table, "", footer)


def _size(count: float | None) -> str:
    return "-" if count is None else format_bytes(count)
