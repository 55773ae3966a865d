"""Numbers, and parts of a summary, in words."""

import math
from collections.abc import Callable, Iterable, Mapping

from jsim.allocators.plugins import split_label
from jsim.config.goodput import targets_s
from jsim.results.flat import Summary
from jsim.results.warnings import SATURATED
from jsim.units import format_seconds

TIMES = "\N{MULTIPLICATION SIGN}"
BOUNDS = {"upper": "\N{LESS-THAN OR EQUAL TO}", "lower": "\N{GREATER-THAN OR EQUAL TO}"}
_WHY_A_BOUND = {
    "upper": "is an upper bound: a kernel whose cost on this GPU is unknown was timed as the paged one, to "
    "this allocator's advantage.",
    "lower": "is a lower bound: a kernel whose cost on this GPU is unknown was timed as the paged one, to "
    "the baseline's advantage.",
}
_TARGETS = {"ttft_s": "TTFT", "tpot_s": "TPOT", "e2e_s": "E2EL"}
LOSSES = {
    "evicted": "evicted",
    "alignment": "block alignment",
    "no_window_or_state": "no window or state",
    "no_prefix_cache": "no prefix cache",
    "other_replica": "on another replica",
}
_LIMITS = {
    "memory": "memory",
    "token_budget": "token budget",
    "sequence_cap": "sequence cap",
    "checkpoint": "checkpoints",
    "scheduling_policy": "scheduling policy",
    "arrivals": "arrivals",
}
_LEAST_TIME = 0.05
_LEAST_SHOWN = 0.0005


def printable(text: str) -> str:
    """With escapes for what would steer a terminal, break a line, or is no Unicode."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < _LEAST_SHOWN else f"{share:.1%}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def or_dash(show: Callable[[float], str], value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else show(value)


def speedup(row: Summary, times: str = "x") -> str:
    """With its interval, if the row has one."""
    ratio, low = or_dash(f"{{:.2f}}{times}".format, row["speedup"]), row.get("speedup_low", math.nan)
    return ratio if math.isnan(low) else f"{ratio} [{low:.2f}, {row['speedup_high']:.2f}]"


def over_baseline(row: Summary) -> str:
    """A speed-up, marked if it is only a bound."""
    if row["alloc"] == row["baseline"]:
        return "baseline"
    return BOUNDS.get(row.get("speedup_bound") or "", "") + speedup(row)


def bounds_explained(rows: Iterable[Summary]) -> list[str]:
    shown = {each.get("speedup_bound") for each in rows}
    return [f"{BOUNDS[bound]} {why}" for bound, why in _WHY_A_BOUND.items() if bound in shown]


def label(summary: Summary) -> str:
    """What its allocator is called."""
    return split_label(summary["alloc"])[1]


def targets(summary: Summary) -> str:
    """Those of its `--goodput`."""
    most_s = targets_s(summary["config"].get("goodput"))
    return ", ".join(f"{_TARGETS[name]} {format_seconds(each)}" for name, each in most_s.items())


def replicas(summary: Summary) -> int:
    """A summary of format 1 does not say."""
    return int(summary["config"].get("replicas", 1))


def subject(summary: Summary) -> str:
    """What was served, and on what."""
    gpus, draft = summary["config"]["tensor_parallel_size"], summary["draft_model"]
    counts = {"replicas": replicas(summary), "GPUs": gpus}
    hardware = " of ".join(f"{count:,} {what}" for what, count in counts.items() if count > 1)
    models = summary["model"]["name"] + (f" and {draft}" if draft else "")
    return f"{summary['source']['name']} with {models}" + (f" on {hardware}" if hardware else "")


def limits(summary: Summary) -> str:
    """The causes that had a part of the time worth telling, the largest first."""
    shares = _largest(summary["limited_by"], _LEAST_TIME)
    names = _LIMITS | ({"arrivals": "the front end"} if summary.get("front_end_busy", 0) > SATURATED else {})
    return ", ".join(f"{names[cause]} {share:.0%}" for cause, share in shares)


def lost_hits(summary: Summary) -> str:
    shares = _largest(summary["lost_hits"], _LEAST_SHOWN)
    return ", ".join(f"{LOSSES[cause]} {share:.1%}" for cause, share in shares)


def _largest(shares: Mapping[str, float], least: float) -> list[tuple[str, float]]:
    return sorted((each for each in shares.items() if each[1] >= least), key=lambda each: -each[1])
