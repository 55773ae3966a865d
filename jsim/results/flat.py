"""Summaries as the rows of a table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Summary = Mapping[str, Any]
"""What `--json` prints of one run, or of one entry among several."""

_CONTEXT = ("point", "allocator", "scheduling_policy", "fleet", "model", "source", "hardware", "config")
_NOT_FIGURES = {"format_version", *_CONTEXT, "warnings", "unmatched", "replicas", "prefill_replicas"}
_TABLES_OR_NONE = ("time_spent", "disaggregation", "gain", "matched")


def served(summaries: Iterable[Summary]) -> list[Summary]:
    """An allocator that could not serve a case has an entry with its `error`, and no figures."""
    return [each for each in summaries if "error" not in each]


def flattened(summary: Summary) -> dict[str, Any]:
    """With names such as `ttft_s_p50` and `memory_dead`. The allocator's own figures follow."""
    figures = {key: value for key, value in summary.items() if key not in _NOT_FIGURES}
    for key in _TABLES_OR_NONE:
        if not figures.get(key, True):
            del figures[key]
    own = {key: value for key, value in summary.get("allocator", {}).items() if key != "options"}
    return {
        **{key: ", ".join(value) if isinstance(value, list) else value for key, value in pairs(figures)},
        **{key: value for key, value in pairs(own, "allocator_") if is_number(value)},
        "settings": summary.get("config", {}).get("alloc"),
        "kernel": summary.get("hardware", {}).get("kernel", {}).get("basis"),
        "unmatched": ", ".join(summary.get("unmatched") or ()),
    }


def pairs(table: Summary, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from pairs(value, f"{prefix}{key}_") if isinstance(value, dict) else [(prefix + key, value)]


def is_number(value: object) -> bool:
    """True and False are not."""
    return type(value) in (int, float)


def is_rate(metric: str) -> bool:
    """Whether it rises with a kernel's speed, so that a ratio of it may be only a bound."""
    return metric in ("speedup", "requests_per_s", "output_tokens_per_s", "goodput_per_s")


def is_relative(metric: str) -> bool:
    """Whether a result has it as a ratio to its baseline already."""
    return metric == "speedup" or metric.startswith("gain_")


def is_share(metric: str) -> bool:
    parts = ("memory_", "lost_hits_", "limited_by_", "time_spent_", "allocator_allocation_shares_")
    own = ("allocator_large_page_fill", "allocator_cached_out_of_reach", "allocator_guarded")
    busy = ("busy", "front_end_busy", "disaggregation_link_busy")
    return metric in ("waste", "prefix_hit_rate", "slo_attainment", *own, *busy) or metric.startswith(parts)
