"""The published trace formats: their columns, and what the values in them mean."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

from jsim.units import NS_PER_S

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def number(value: object) -> Decimal:
    """Exactly as written, so that a time on a step's boundary stays on it."""
    parsed = Decimal(str(value))
    if not parsed.is_finite() or parsed.adjusted() > 20:
        raise ValueError(value)
    return parsed


def _number_to_ns(value: object, ns_per_unit: int) -> int:
    return round(number(value) * ns_per_unit)


def _date_to_ns(value: object) -> int:
    time = datetime.fromisoformat(str(value))
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000


@dataclass(frozen=True)
class Format:
    input_column: str
    output_column: str
    time_column: str
    time_form: str
    to_ns: Callable[[object], int]
    time_optional: bool = False
    ids_column: str | None = None
    block_size: int | None = None
    """The tokens that one id stands for."""


FORMATS = {
    "mooncake": Format(
        "input_length",
        "output_length",
        "timestamp",
        "a number of milliseconds",
        partial(_number_to_ns, ns_per_unit=NS_PER_S // 1000),
        ids_column="hash_ids",
        block_size=512,
    ),
    "azure": Format(
        "ContextTokens", "GeneratedTokens", "TIMESTAMP", "a time such as 2023-11-16 18:15:46.68", _date_to_ns
    ),
    "vidur": Format(
        "num_prefill_tokens",
        "num_decode_tokens",
        "arrived_at",
        "a number of seconds",
        partial(_number_to_ns, ns_per_unit=NS_PER_S),
        time_optional=True,
    ),
}

LOOKALIKES = {
    "parent_chat_id": "a Qwen-Bailian trace, whose times and blocks are not Mooncake's",
    "NumImages": "Azure's multimodal trace, whose images would be lost",
}
"""Columns that give away a file which has a known format's names, but not its meaning."""
