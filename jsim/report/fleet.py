"""The parts of a run's view that are of its replicas, its links and its cost."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from rich.console import RenderableType

from jsim.report.layout import bold, lines, section, table, text
from jsim.report.phrases import LIMIT_NAMES, counted, dollars, is_fleet, main_limit, or_dash, percent
from jsim.results.flat import Summary, pairs
from jsim.results.imbalance import least_even, spreads
from jsim.results.limits import FRONT_END
from jsim.results.remote_prefills import TTFT_PARTS
from jsim.units import format_bytes, format_seconds

_MOST_ROWS, _MOST_EXTREMES = 12, 3
_COUNT, _SHARE = "{:,.0f}".format, "{:.0%}".format
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "completed": ("requests", _COUNT),
    "busy": ("busy", _SHARE),
    "prefix_hit_rate": ("hits", percent),
    "ttft_s_p99": ("p99 TTFT", format_seconds),
    "memory_needed": ("pool needed", _SHARE),
    "preemptions": ("preempted", _COUNT),
}
_PARTS = {
    "prefill": "on the prefill replica, with its queue",
    "decode_queue": "waiting for the decode replica and its memory",
    "transfer": "on the link, with its queue",
    "last_step": "waiting to join a step, and computing the last prompt token again",
}


def cost(summary: Summary) -> str:
    if not (per_hour := summary.get("usd_per_hour")):
        return ""
    per_million = summary["usd_per_million_output_tokens"]
    tokens = f", {dollars(per_million)} a million output tokens" if per_million else ""
    return f"{dollars(per_hour)} an hour for {counted(summary['fleet']['gpus'], 'GPU')}{tokens}"


def balance(summary: Summary) -> RenderableType:
    if not any(len(each.replicas) > 1 for each in spreads(summary)):
        return ""
    spread = least_even(summary)
    words = f"the busiest {spread.side} served {spread.imbalance:.2f} times an even share of the requests"
    words += f", and {spread.counts.count(0):,} of {len(spread.counts):,} served none" * (0 in spread.counts)
    return text(words, "bold red" if spread.is_uneven else "")


def fleet_views(summary: Summary) -> Iterator[RenderableType]:
    if not is_fleet(summary):
        return
    if remote := summary.get("disaggregation"):
        yield _first_token(remote, summary["ttft_s"]["mean"])
    has_limits = main_limit(summary) != FRONT_END  # which no replica knows of
    for noun, replicas in spreads(summary):
        pool = (
            summary["fleet"]["prefill"]["kv_pool_bytes"]
            if noun == "prefill replica"
            else summary["kv_pool_bytes"]
        )
        each = "each " * (len(replicas) > 1)
        yield lines(
            [
                bold(f"{counted(len(replicas), noun)}, {each}with a pool of {format_bytes(pool)}"),
                _replicas(replicas, has_limits),
            ]
        )


def _first_token(remote: Summary, whole_s: float) -> RenderableType:
    times_s = {part: remote[f"{part}_s"] for part in TTFT_PARTS}
    rows = ((format_seconds(each), _SHARE(each / whole_s), _PARTS[part]) for part, each in times_s.items())
    sent = (
        f"{format_bytes(remote['transfer_bytes'])} of cache was sent, and the busiest link worked for "
        f"{percent(remote['link_busy'])} of the run."
    )
    return lines(
        [section("Where the mean time to the first token went", table([""] * 3, rows, left=(2,))), sent]
    )


def _replicas(replicas: Sequence[Summary], has_limits: bool) -> RenderableType:
    """A row for each. Of many, those with the most and the fewest requests, and the medians of all."""
    figures = [dict(pairs(each)) for each in replicas]
    limits = [
        LIMIT_NAMES[main_limit(each)] if has_limits and "limited_by" in each else "" for each in replicas
    ]

    def row(name: str, values: Summary, limit: str) -> list[str]:
        return [name, *(or_dash(show, values.get(key)) for key, (_, show) in _COLUMNS.items()), limit]

    rows = [row(str(n), *each) for n, each in enumerate(zip(figures, limits, strict=True))]
    headings = ["", *(heading for heading, _ in _COLUMNS.values()), "limited by" * any(limits)]
    if len(rows) <= _MOST_ROWS:
        return table(headings, rows, left=(0, len(headings) - 1))
    ranked = [rows[n] for n in sorted(range(len(rows)), key=lambda n: -figures[n]["completed"])]
    known = {key: [each[key] for each in figures if each.get(key) is not None] for key in _COLUMNS}
    medians = {key: median(values) for key, values in known.items() if values}
    middle = row("median", medians, Counter(limits).most_common(1)[0][0])
    shown = [*ranked[:_MOST_EXTREMES], middle, *ranked[-_MOST_EXTREMES:]]
    note = text("These served the most and the fewest requests. A median is of all with a figure.", "dim")
    return lines([table(headings, shown, left=(0, len(headings) - 1)), note])
