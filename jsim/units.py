"""Units of time and size."""

import re
from decimal import Decimal

from jsim.errors import InputError

# The clock is an integer, so that a run of steps adds up to exactly the sum of its steps. It counts
# picoseconds because one more token of context costs a layer about a nanosecond.
PS_PER_S = 10**12
PS_PER_US = 10**6
PS_PER_NS = 10**3
NS_PER_S = 10**9
BYTES_PER_GB = 10**9

NEVER = 1 << 62
"""A token count or step number that no run reaches."""

_MOST_SHOWN_TIB = 10**12
_SIZE = re.compile(r"(\d+(?:\.\d+)?(?:e\d{1,2})?) *(?:([kmgt])(i?b)?|b)?", re.IGNORECASE)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def ps_of(time_us: float) -> int:
    return round(time_us * PS_PER_US)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def parse_size(text: str) -> int:
    """Read `4096`, `40GiB` or `40GB`. A bare letter is as in vLLM: `32k` is 32,000 and `32K` is 32,768."""
    match = _SIZE.fullmatch(text.strip().replace("_", ""))
    if not match:
        raise InputError(f"{text!r} is not a size. Write it as 4096, 32K, 40GiB or 40GB.")
    number, prefix, suffix = match.groups()
    if not prefix:
        return int(Decimal(number))
    binary = suffix.lower() == "ib" if suffix else prefix.isupper()
    return int(Decimal(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1))


def format_bytes(count: float) -> str:
    if count > _MOST_SHOWN_TIB << 40:  # an LCM can be beyond any float
        return f"over {_MOST_SHOWN_TIB:,} TiB"
    for unit, size in (("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"
