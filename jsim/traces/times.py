"""A column of arrival times: numbers in some unit, or dates in some spelling."""

import re
from array import array
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from jsim.errors import InputError
from jsim.traces.cells import ambiguity, has_doubtful_mark, number
from jsim.traces.rows import Batch, column_key
from jsim.traces.trace import Counts

UNITS = {
    "s": ("seconds", 10**9),
    "ms": ("milliseconds", 10**6),
    "us": ("microseconds", 10**3),
    "ns": ("nanoseconds", 1),
}

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MOST_NS = 2**63 - 1
_UNIX_TIMES_NS = range(10**18, 41 * 10**17)  # the years 2001 to 2099
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|(?<!-)\d\d)\b(.*)").fullmatch
_HAS_YEAR = re.compile(r"(?<![\d.:])(19|20)\d\d(?![\d:])").search
_A_DATE = "a date and time such as 2023-11-16 18:15:46.68"


def unix_unit(value: object) -> str | None:
    """The unit in which a number is a time of this century, counted from 1970."""
    parsed = number(value)
    return next((unit for unit, (_, ns) in UNITS.items() if int(parsed * ns) in _UNIX_TIMES_NS), None)


class Numbers:
    """1,500 has a fraction only in a file that writes decimal commas, or beside values such as 0,25. The same
    goes for 1.500 and decimal points."""

    def __init__(self, name: str, unit: str, decimal_commas: bool) -> None:
        self._name = name
        self._words, self._ns_per_unit = UNITS[unit]
        self._other_mark = "." if decimal_commas else ","
        self._other_is_decimal = False
        self._doubt: InputError | None = None
        self._ns = array("q")
        self.description = f"{name} in {self._words}"

    def extend(self, batch: Batch) -> None:
        self._ns.extend(batch.read(self._name, self._to_ns))
        for index, value in enumerate(batch.column(column_key(self._name))):
            if isinstance(value, str) and self._other_mark in value:
                if has_doubtful_mark(value.strip()):
                    self._doubt = self._doubt or batch.error(index, ambiguity(value.strip()))
                elif value.count(".") + value.count(",") == 1:
                    self._other_is_decimal = True

    def _to_ns(self, value: object) -> int:
        try:
            ns = value * self._ns_per_unit if type(value) is int else round(number(value) * self._ns_per_unit)
        except ValueError:
            raise ValueError(f"a number of {self._words}") from None
        if abs(ns) > _MOST_NS:
            raise ValueError(f"a number of {self._words} within 292 years")
        return ns

    def nanoseconds(self) -> Counts:
        if self._doubt and not self._other_is_decimal:
            raise self._doubt
        return np.array(self._ns)


class Dates:
    """A time without a zone is in UTC. Whether 01/02 is in January is decided by the whole column."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._us = array("q")
        self._either: dict[int, tuple[int | None, int | None]] = {}
        self._doubt: InputError | None = None
        self.description = f"{name} as dates"

    def extend(self, batch: Batch) -> None:
        start, times = len(self._us), batch.read(self._name, _microseconds)
        if tuple in set(map(type, times)):
            for index, either in enumerate(times):
                if isinstance(either, tuple):
                    self._either[start + index], times[index] = either, 0
                    self._doubt = self._doubt or batch.error(
                        index,
                        f"{self._name} does not show whether the day or the month comes first. Write its "
                        "dates as 2023-11-16.",
                    )
        self._us.extend(times)

    def nanoseconds(self) -> Counts:
        readings = []
        for choice in zip(*self._either.values(), strict=True) if self._either else [()]:
            if None not in choice:
                times = np.array(self._us)
                times[list(self._either)] = choice
                readings.append((times - times.min()) * 1000)
        if not readings or not np.array_equal(readings[0], readings[-1]):
            assert self._doubt is not None
            raise self._doubt
        return readings[0]  # type: ignore[no-any-return]


def _microseconds(value: Any) -> Any:
    """Since 1970. For a date such as 01/02/2024, a pair: with the day first, and with the month first."""
    try:
        if isinstance(value, datetime):
            return _since_epoch(value)
        if len(value) > len("2023-11-16"):
            return _since_epoch(datetime.fromisoformat(value))
    except (ValueError, TypeError):
        pass
    # dateutil reads GMT+1 as POSIX does, an hour behind; and not the colon of 16/Nov/2023:18:15:46.
    text = re.sub(r"(GMT|UTC)(?=[+-])|(?<=/\d{4}):", " ", str(value).strip(" []"))
    if not (match := _DAY_AND_MONTH(text)):
        pair: Sequence[int | None] = [_spelt(text) if _HAS_YEAR(text) else None]
    else:
        first, mark, second, year, time = match.groups()
        orders = [(second, first)] + [(first, second)] * (mark != ".")  # points are for the day first
        pair = [
            _spelt(f"{year.rjust(3, '0').rjust(4, '2')}-{month}-{day}{time}", int(month))
            for month, day in orders
        ]
    if not any(each is not None for each in pair):
        raise ValueError(_A_DATE)
    return pair[0] if len(pair) == 1 else tuple(pair)


def _spelt(text: str, month: int | None = None) -> int | None:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError(name)  # CST is three different zones
        return offset

    try:
        time = parser.parse(text, default=_EPOCH, tzinfos=zone, yearfirst=True)
        return _since_epoch(time) if month in (None, time.month) and ":" in text else None
    except (ValueError, ArithmeticError):
        return None


def _since_epoch(time: datetime) -> int:
    if not _EPOCH.year <= time.year < 2200:
        raise ValueError
    return (time - (_EPOCH_UTC if time.tzinfo else _EPOCH)) // _MICROSECOND
