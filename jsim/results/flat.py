"""Summaries as the rows of a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

Summary = Mapping[str, Any]
"""What `--json` prints of one run, or of one entry among several."""

_CONTEXT = ("point", "allocator", "scheduling_policy", "fleet", "model", "source", "hardware", "config")
_LISTS = ("warnings", "unmatched", "replicas", "prefill_replicas", "models")
_NOT_FIGURES = {"format_version", *_CONTEXT, *_LISTS, "offloading"}
_TIER_SETTINGS = ("prompt_only", "transfer_steps", "policy", "link", "groups")
_TABLES_OR_NONE = ("time_spent", "disaggregation", "gain", "matched")


def served(summaries: Iterable[Summary]) -> list[Summary]:
    """An allocator that could not serve a case has an entry with its `error`, and no figures."""
    return [each for each in summaries if "error" not in each]


def flattened(summary: Summary) -> dict[str, Any]:
    """With names such as `ttft_s_p50` and `memory_dead`.

    The allocator's own figures follow; then the tier's, and those of each of several models.
    """
    figures = {key: value for key, value in summary.items() if key not in _NOT_FIGURES}
    for key in _TABLES_OR_NONE:
        if not figures.get(key, True):
            del figures[key]
    own = {key: value for key, value in summary.get("allocator", {}).items() if key != "options"}
    return {
        **{key: ", ".join(value) if isinstance(value, list) else value for key, value in pairs(figures)},
        **{key: value for key, value in pairs(own, "allocator_") if is_number(value)},
        **dict(pairs(_of_tier(summary.get("offloading") or {}), "offloading_")),
        **{key: value for each in several_models(summary) for key, value in _of_model(each)},
        "settings": summary.get("config", {}).get("alloc"),
        "kernel": summary.get("hardware", {}).get("kernel", {}).get("basis"),
        "unmatched": ", ".join(summary.get("unmatched") or ()),
    }


def has_tier(summaries: Iterable[Summary]) -> bool:
    """Whether any ran with an offload tier."""
    return any(each.get("offloading") for each in summaries)


def several_models(summary: Summary) -> Sequence[Summary]:
    """Its served models, unless it has only one. An older summary lists none."""
    models: Sequence[Summary] = summary.get("models") or ()
    return models if len(models) > 1 else ()


def _of_model(model: Summary) -> Iterator[tuple[str, Any]]:
    """With names such as `gemma-3-12b:ttft_s_p99`."""
    figures = {key: value for key, value in model.items() if key not in ("name", "model")}
    return pairs(figures, f"{model['name']}:")


def _of_tier(offloading: Summary) -> Summary:
    return {key: value for key, value in offloading.items() if key not in _TIER_SETTINGS}


def split_metric(metric: str) -> tuple[str, str]:
    """The served model that it is of, if any, and the rest."""
    model, _, rest = metric.rpartition(":")
    return model, rest


def pairs(table: Summary, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from pairs(value, f"{prefix}{key}_") if isinstance(value, dict) else [(prefix + key, value)]


def is_number(value: object) -> bool:
    """True and False are not."""
    return type(value) in (int, float)


def is_rate(metric: str) -> bool:
    """Whether it rises with a kernel's speed, so that a ratio of it may be only a bound."""
    return split_metric(metric)[1] in ("speedup", "requests_per_s", "output_tokens_per_s", "goodput_per_s")


def is_relative(metric: str) -> bool:
    """Whether a result has it as a ratio to its baseline already."""
    return metric == "speedup" or metric.startswith("gain_")


def is_share(metric: str) -> bool:
    parts = ("memory_", "lost_hits_", "limited_by_", "time_spent_", "allocator_allocation_shares_")
    own = ("allocator_large_page_fill", "allocator_cached_out_of_reach", "allocator_guarded")
    busy = ("busy", "front_end_busy", "disaggregation_link_busy", "load_busy", "store_busy", "gpu_share")
    rates = ("prefix_hit_rate", "loaded_hit_rate", "slo_attainment")
    metric = split_metric(metric)[1].removeprefix("offloading_")
    return metric in ("waste", *rates, *own, *busy) or metric.startswith(parts)
