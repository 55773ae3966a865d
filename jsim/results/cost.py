"""What a run's GPUs cost."""

from collections.abc import Mapping
from typing import Any

from jsim.config.price import price_of

COSTS = ("usd_per_hour", "usd_per_million_output_tokens", "usd_per_million_tokens")

_S_PER_HOUR = 3600


def costs(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """Fields for a summary that is otherwise whole. They are None without a price.

    Every GPU is paid for throughout the measured time, busy or not. All tokens are the outputs and the whole
    prompts, cached or not.
    """
    price = price_of(summary["config"]["gpu_price"], summary["config"]["gpu"])
    per_hour = price and price * summary["fleet"]["gpus"]

    def per_million(tokens_per_s: float) -> float | None:
        return 1e6 * per_hour / (tokens_per_s * _S_PER_HOUR) if per_hour and tokens_per_s else None

    output_per_s = summary["output_tokens_per_s"]
    all_per_s = output_per_s + summary["requests_per_s"] * summary["tokens_per_request"]["prompt"]
    return dict(zip(COSTS, (per_hour, per_million(output_per_s), per_million(all_per_s)), strict=True))
