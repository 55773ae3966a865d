"""The summary as a person reads it."""

import io
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from jsim.results.phrases import (
    STAND_IN,
    figure,
    kernel_lines,
    limits,
    lost_hits,
    percent,
    printable,
    subject,
)
from jsim.timing.profile import TERMS
from jsim.units import format_bytes, format_seconds

_WIDTH = 72
_RECIPES = {
    "turns": "Chats are whole conversations, each turn with its history.",
    "vllm": "Chats are single turns, as in vLLM's benchmark.",
}
_BASES = {
    "measured": "fitted to its own measurements",
    "fitted": "fitted to public measurements",
    "estimated": "wholly or in part scaled from its data sheet",
    "unpriced": "not priced",
}


class _Look(NamedTuple):
    """Each state has a glyph of its own, so that the bar reads without colour too."""

    colour: str
    glyph: str
    ascii_glyph: str
    meaning: str


_LOOKS = {
    "needed": _Look("green", "█", "#", "held, and a layer will read it"),
    "dead": _Look("red", "▒", "x", "held, and no layer will read it"),
    "padding": _Look("magenta", "▚", "p", "added to reach a common size"),
    "partial": _Look("yellow", "▌", "/", "the unfilled end of a last page"),
    "reserved": _Look("cyan", "▀", "r", "set aside ahead of use"),
    "stranded": _Look("bright_red", "▄", "s", "empty, but out of other layers' reach"),
    "cached": _Look("blue", "░", "c", "a prefix that no running request uses"),
    "free": _Look("bright_black", "·", ".", "available to anyone"),
}


class SummaryView:
    def __init__(self, summary: dict[str, Any]) -> None:
        self._summary = summary

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        summary = self._summary
        yield from (_title(summary), "", _headlines(summary), "", _latencies(summary), "")
        pool = format_bytes(summary["kv_pool_bytes"])
        yield Text.assemble(("KV pool", "bold"), f" of {pool}, averaged over time")
        yield ledger_bar(summary["memory"], min(_WIDTH, options.max_width), options.ascii_only)
        yield _legend(summary, options.ascii_only)
        yield from ("", provenance(summary))


def plain_text(view: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=80, color_system=None, force_jupyter=False).print(view)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _title(summary: dict[str, Any]) -> Text:
    # Names may be the user's. As `Text` they are never read as markup.
    return Text(f"{printable(summary['alloc'])} serving {subject(summary)}", "bold")


def _headlines(summary: dict[str, Any]) -> Table:
    completed = f"{summary['completed']:,} completed in {format_seconds(summary['makespan_s'])}, "
    rejected = Text(f"{summary['rejected']:,} rejected", "bold red" if summary["rejected"] else "")
    requests, tokens = figure(summary["requests_per_s"]), figure(summary["output_tokens_per_s"])
    batch = f"{summary['mean_decode_batch']:,.1f} decoding on average"
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_row("Requests", Text.assemble(completed, rejected))
    table.add_row("Throughput", f"{requests} requests/s, {tokens} output tokens/s")
    table.add_row("Batch", f"{batch}, {summary['preemptions']:,} preempted")
    table.add_row("Prefix hits", f"{percent(summary['prefix_hit_rate'])} of prompt tokens")
    if lost := lost_hits(summary):
        table.add_row("Hits lost", lost)
    table.add_row("Waste", f"{percent(summary['waste'])} of the memory that is neither cached nor free")
    table.add_row("Limited by", limits(summary))
    return table


def _latencies(summary: dict[str, Any]) -> Table:
    table = Table("Latency", box=None, pad_edge=False, header_style="bold")
    for statistic in summary["e2e_s"]:
        table.add_column(statistic, justify="right", min_width=9)
    for label, name in (("first token", "ttft_s"), ("per token", "tpot_s"), ("end to end", "e2e_s")):
        times = summary[name].values()
        table.add_row(label, *("-" if time is None else format_seconds(time) for time in times))
    return table


def ledger_bar(shares: dict[str, float], width: int, ascii_only: bool) -> Text:
    edges = [round(width * edge) for edge in accumulate(shares.values(), initial=0.0)]
    bar = Text()
    for state, (left, right) in zip(shares, pairwise(edges), strict=True):
        bar.append_text(glyphs(state, right - left, ascii_only))
    return bar


def _legend(summary: dict[str, Any], ascii_only: bool) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right")
    table.add_column(justify="right")
    table.add_column(style="dim")
    for state, share in summary["memory"].items():
        label = Text.assemble(glyphs(state, 1, ascii_only), f" {state}")
        size = format_bytes(share * summary["kv_pool_bytes"])
        table.add_row(label, percent(share), size, _LOOKS[state].meaning)
    return table


def provenance(*summaries: dict[str, Any]) -> Text:
    """Of one run or of several. What several share is said once."""
    lines = [f"Simulated. {' '.join(dict.fromkeys(map(_step_times, summaries)))}"]
    priced = [each["hardware"] for each in summaries if each["hardware"]["step_times"] != "estimated"]
    if estimated := dict.fromkeys(term for each in priced for term in each.get("estimated_terms", ())):
        lines.append(f"Only estimated: {', '.join(estimated)}.")
    bases = {pair for each in summaries for pair in each["hardware"].get("terms", {}).items()}
    if unpriced := [TERMS[name].label for name in ("page_size", "host") if (name, "unpriced") in bases]:
        lines.append(f"Taken to cost nothing: {', '.join(unpriced)}.")
    lines += kernel_lines(summaries)
    caveats = {each["alloc"]: told for each in summaries if (told := each["allocator"]["caveats"])}
    several = " in one of its runs" * (len({each["alloc"] for each in summaries}) < len(summaries))
    lines += [
        f"{printable(alloc)}{several}: {told}." for alloc, all_told in caveats.items() for told in all_told
    ]
    sources = {each["source"]["name"]: each["source"] for each in summaries}
    lines += [line for source in sources.values() for line in _origin(source, with_span=not several)]
    return Text("\n".join(dict.fromkeys(lines)), "dim")


def _step_times(summary: dict[str, Any]) -> str:
    config = summary["config"]
    if config["step_time"]:
        return f"Every step takes {config['step_time']:g} s."
    return f"Step times: {printable(config['gpu'])}, {_BASES[summary['hardware']['step_times']]}."


def _origin(source: dict[str, Any], *, with_span: bool) -> Iterator[str]:
    if source["stand_in"]:
        yield STAND_IN
    elif "tokenizer" in source:
        yield f"The data set was counted with the tokenizer {printable(source['tokenizer'])}."
    else:
        span = f"; its arrivals span {source['span_s']:,.1f} s" * with_span
        yield f"The trace was read as {source['format']}{span}."
    if recipe := _RECIPES.get(source.get("recipe", "")):
        yield recipe


def glyphs(state: str, count: int, ascii_only: bool) -> Text:
    look = _LOOKS[state]
    return Text((look.ascii_glyph if ascii_only else look.glyph) * count, look.colour)
