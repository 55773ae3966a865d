"""A column of arrival times: numbers in some unit, or dates. Neither may have lost its digits."""

import re
from abc import ABC, abstractmethod
from array import array
from decimal import Decimal
from enum import Enum, auto

import numpy as np

from jsim.errors import InputError
from jsim.traces.cells import ambiguity, has_doubtful_mark, number
from jsim.traces.dates import NO_READING, has_clock, has_day, instants_us, iso_us
from jsim.traces.rows import Batch, column_key, shown, words
from jsim.traces.trace import Counts
from jsim.units import NS_PER_S

UNITS = {
    "s": ("seconds", 10**9),
    "ms": ("milliseconds", 10**6),
    "us": ("microseconds", 10**3),
    "ns": ("nanoseconds", 1),
}
UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "µs", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), "ns"),
}

_UNIX_TIMES_NS = range(10**18, 41 * 10**17)  # the years 2001 to 2099
_HAS_SECONDS = re.compile(r"\d:\d\d:\d\d|T\d{6}").search


class Seconds(Decimal):
    """A span of time, which unlike a bare number has its unit."""


class Holds(Enum):
    DATES = auto()
    """Each with its time of day."""
    DAYS = auto()
    CLOCKS = auto()
    UNIX_TIMES = auto()
    NUMBERS = auto()
    OTHER = auto()


def kind_of(value: object) -> Holds:
    if isinstance(value, list | dict | bytes):
        return Holds.OTHER
    if has_clock(value):
        return Holds.DATES if has_day(value) else Holds.CLOCKS
    try:
        return Holds.UNIX_TIMES if unix_unit(value) else Holds.NUMBERS
    except ValueError:
        return Holds.DAYS if has_day(value) else Holds.OTHER


def named_unit(name: str) -> str | None:
    """As in `arrival_ms`, `Time (s)` or `timestampMs`."""
    return UNIT_WORDS.get(parts[-1]) if len(parts := words(name)) > 1 else None


def unix_unit(value: object) -> str | None:
    """The unit in which a number is a time of this century, counted from 1970."""
    parsed = number(value)
    return next((unit for unit, (_, ns) in UNITS.items() if int(parsed * ns) in _UNIX_TIMES_NS), None)


def instant_ns(value: object) -> int | None:
    """Since 1970, if it is a Unix time or a date with one reading."""
    try:
        if has_clock(value):
            readings = set(instants_us(value)) - {NO_READING}
            return readings.pop() * 1000 if len(readings) == 1 else None
        return int(number(value) * UNITS[unit][1]) if (unit := unix_unit(value)) else None
    except ValueError:
        return None


class Times(ABC):
    """What a cell leaves open, the whole column decides."""

    description: str

    def __init__(self, name: str, first: Batch) -> None:
        self._path, self._name, self._example = first.table.path, name, first.column(column_key(name))[-1]
        self._values = array("q")
        self._doubt: InputError | None = None
        """Of the first cell that has two readings."""

    @abstractmethod
    def extend(self, batch: Batch) -> None: ...

    @abstractmethod
    def nanoseconds(self, confirmed: bool) -> Counts:
        """`confirmed` times are taken though they look rounded, unless that is sure."""

    def _rounded(self, how: str = "", *, is_sure: bool = False) -> InputError:
        """A spreadsheet saves what it shows: 1.75E+12, or 10:05."""
        were = "were" if is_sure else "look as if they were"
        confirm = f" If they are right as they are, confirm them with --trace-columns time={self._name}."
        return InputError(
            f"{self._path}: the times in {self._name}, such as {shown(self._example)}, {were} rounded {how}"
            "and lost their digits. Use the file from before it was saved again, or leave them out with "
            f"--trace-columns time=none.{'' if is_sure else confirm}"
        )


class Numbers(Times):
    """1,500 has a fraction only in a file that writes decimal commas, or beside values such as 0,25. The same
    goes for 1.500 and decimal points."""

    def __init__(self, name: str, unit: str, first: Batch) -> None:
        super().__init__(name, first)
        self._words, self._ns_per_unit = UNITS[unit]
        self._other_mark = "." if first.table.decimal_commas else ","
        self._other_is_decimal = False
        self.description = f"{name} in {self._words}"

    def extend(self, batch: Batch) -> None:
        self._values.extend(batch.read(self._name, self._to_ns))
        column, mark = batch.column(column_key(self._name)), self._other_mark
        for text in [each for each in column if type(each) is str and mark in each]:
            if has_doubtful_mark(text.strip()):
                self._doubt = self._doubt or batch.error(column.index(text), ambiguity(text.strip()))
            elif text.count(".") + text.count(",") == 1:
                self._other_is_decimal = True

    def _to_ns(self, value: object) -> int:
        try:
            ns = round((value if type(value) is int else number(value)) * self._ns_per_unit)
        except ValueError:
            raise ValueError(f"a number of {self._words}") from None
        if abs(ns) >= 2**63:
            raise ValueError(f"a number of {self._words} within 292 years")
        return ns

    def nanoseconds(self, confirmed: bool) -> Counts:
        if self._doubt and not self._other_is_decimal:
            raise self._doubt
        times = np.array(self._values)
        # The last digit of 1.4E+02 stands for ten seconds, and that of 1.400000e+02 does not.
        last_digit_ns = Decimal(self._ns_per_unit).scaleb(int(number(self._example).as_tuple().exponent))
        is_short, is_unix = last_digit_ns >= 10 * NS_PER_S, times.item(0) in _UNIX_TIMES_NS
        is_cut = is_short and 0 < _distinct_on_steps(times, 10) < len(times)
        looks_rounded = is_cut or (is_unix and self._are_rounded_unix_times(times, is_short))
        if (is_sure := is_cut and is_unix) or (looks_rounded and not confirmed):
            raise self._rounded(is_sure=is_sure)
        return times

    def _are_rounded_unix_times(self, times_ns: Counts, is_short: bool) -> bool:
        """Six or seven digits leave steps of 1,000 s or more, on which rows coincide unless they are few.

        Seconds have too few digits for a spreadsheet to round unasked, so one value in all rows is a batch.
        """
        distinct = _distinct_on_steps(times_ns, 1000)
        if distinct > 1:
            return is_short or distinct < len(times_ns)
        is_one_value = distinct == 1 < len(times_ns) and self._ns_per_unit != NS_PER_S
        return is_one_value or _are_cut_to_minutes(times_ns, has_seconds=True)


class Dates(Times):
    """01/02 is in January if another row, such as 01/13, shows that the month comes first."""

    def __init__(self, name: str, day: str | None, first: Batch) -> None:
        """`day` is the column of dates, if this one has only the time of day."""
        super().__init__(name, first)
        self._day = day
        self._month_first = array("q")
        """`_values` has the other order."""
        self.description = f"{day} and {name} as dates" if day else f"{name} as dates"

    def extend(self, batch: Batch) -> None:
        if self._day:
            days, clocks = (batch.column(column_key(name)) for name in (self._day, self._name))
            joined = [f"{day} {clock}" for day, clock in zip(days, clocks, strict=True)]
            batch = batch._replace(column=lambda key: joined)
        try:  # ISO, as nearly all are, takes half the time
            day_first = month_first = tuple(map(iso_us, batch.column(column_key(self._name))))
        except (ValueError, TypeError):
            day_first, month_first = zip(*batch.read(self._name, instants_us), strict=True)
        self._values.extend(day_first)
        self._month_first.extend(month_first)
        if not self._doubt and day_first != month_first:
            self._doubt = batch.error(
                int(np.not_equal(day_first, month_first).argmax()),
                f"{self._day or self._name} does not show whether the day or the month comes first. "
                "Write its dates as 2023-11-16.",
            )

    def nanoseconds(self, confirmed: bool) -> Counts:
        orders = [each for each in map(np.array, (self._values, self._month_first)) if NO_READING not in each]
        if self._doubt and (not orders or np.ptp(orders[0] - orders[-1])):  # the same gaps leave no doubt
            raise self._doubt
        times: Counts = orders[0] * 1000
        if not confirmed and _are_cut_to_minutes(times, bool(_HAS_SECONDS(str(self._example)))):
            raise self._rounded("to whole minutes or more, ")
        return times


def _are_cut_to_minutes(times_ns: Counts, has_seconds: bool) -> bool:
    """Rows coincide, on whole minutes. One time in all rows is a batch, if it is written with its seconds."""
    return (2 if has_seconds else 1) <= _distinct_on_steps(times_ns, 60) < len(times_ns)


def _distinct_on_steps(times_ns: Counts, step_s: int) -> int:
    """How many different times there are if all are multiples of the step, and else 0."""
    return 0 if (times_ns % (step_s * NS_PER_S)).any() else len(np.unique(times_ns))
