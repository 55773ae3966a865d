"""What a run's GPUs cost."""

from collections.abc import Mapping
from typing import Any

_S_PER_HOUR = 3600


def costs(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """Fields for a summary that is otherwise whole. They are None without a price."""
    price, tokens_per_hour = summary["config"]["gpu_price"], summary["output_tokens_per_s"] * _S_PER_HOUR
    per_hour = price and price * summary["fleet"]["gpus"]
    return {
        "usd_per_hour": per_hour,
        "usd_per_million_output_tokens": 1e6 * per_hour / tokens_per_hour
        if price and tokens_per_hour
        else None,
    }
