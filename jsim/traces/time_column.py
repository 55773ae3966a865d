"""Which of a table's columns has the arrival times, by its name and by what its first rows hold."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import filterfalse, islice, pairwise
from statistics import median
from typing import Any

from jsim.errors import InputError
from jsim.traces.cells import is_blank, number
from jsim.traces.names import nesting
from jsim.traces.rows import Batch, column_key, words
from jsim.traces.times import UNIT_WORDS, Holds, instant_ns, kind_of
from jsim.units import NS_PER_S

_SAMPLE_ROWS = 200
_FEWEST_RISING = 8  # fewer values may rise by chance
_FEWEST_DISTINCT = 0.9  # of another column's different values, since arrivals also coincide by chance
_LONGEST_REQUEST_NS = 3600 * NS_PER_S

# Whole names, as `column_key` gives them.
_TIME = "(time|timestamp|at|ts|date|datetime)"
_UNIT = f"((in)?({'|'.join(UNIT_WORDS)}))?"
_STARTS = "start|started|begin|received|requested|created?|logged|submit|submitted|enqueued|queued"
_NAMES_ARRIVAL = re.compile(f"(request)?(arrival|arrived){_TIME}?{_UNIT}").fullmatch
_BARE_UNIT = "(milli|micro|nano)?seconds|secs?|millis|micros"
_MOMENT = f"(request)?({_STARTS}){_TIME}?|request{_TIME}|sen[dt](?=.){_TIME}?|(?!at){_TIME}|t|when"
_NAMES_TIME = re.compile(f"({_MOMENT}){_UNIT}|{_BARE_UNIT}").fullmatch
_NAMES_DURATION_TOO = re.compile(f"(time|t){_UNIT}|{_BARE_UNIT}").fullmatch

# Single words, for a name that is not known whole. A published format needs none of them compiled.
_TIME_WORD = (
    r"\w*arriv\w*|times?|\w*stamp|ts|t|at|date\w*|day|hour|minute|clock|epoch|unix|start\w*|offset|delay|gap|"
    + "|".join(UNIT_WORDS)
)
_END_WORD = (
    r"end(ed|time)?|(finish|complet|stop|respon|repl|answer|updat|modif|expir|clos)\w*|done|last|token"
)
_DURATION_WORD = (
    r"latenc\w*|duration|ttf[tb]|tpot|itl|e el?|took|taken|total|wait\w*|queue|prefill|decode|process\w*|"
    r"response|completion|inference|generation|api|think"
)  # e2e has the words "e e"
_SPENT_WORD = (
    r"elapsed\w*|(exec\w*|run|running|comput\w*|eval\w*|gen|service|load\w*|[cg]pu|model|llm|network|trip) "
    r"(time|[mun]?s)"
)
_QUANTITY_WORD = r"\w*id|seed|hash|tok\w*|len\w*|count|num|size|bytes|cost|price|ratio|rate|per"
_ROW_WORD = "index|idx|row|seq|no|column|unnamed|turn|round|step|rank|priority|score|order|position"
_START_WORD = r"start\w*|begin|creat\w*"
_OWNER_WORD = r"session|conversation|thread|user|account|customer|sign ?up|regist\w*|joined|birth\w*"


class _Column:
    def __init__(self, name: str, rows: Batch) -> None:
        self.name, self.key, self.field = name, column_key(name), nesting(name)[1]
        self._rows = rows

    @cached_property
    def cells(self) -> Sequence[Any]:
        """A name that stands twice is an error only if it is a time's."""
        try:
            return self._rows.column(self.key)
        except InputError:
            if self.says(_TIME_WORD):
                raise
            return ()

    @cached_property
    def _values(self) -> list[tuple[Holds, Any]]:
        return [(kind_of(cell), cell) for cell in islice(filterfalse(is_blank, self.cells), _SAMPLE_ROWS)]

    @cached_property
    def holds(self) -> Holds:
        """In most rows, so that a bad cell is refused when it is read and does not hide the column."""
        counts = Counter(kind for kind, _ in self._values)
        return max(counts, key=counts.__getitem__, default=Holds.OTHER)

    def says(self, word: str) -> bool:
        return bool(re.search(rf"\b({word})\b", " ".join(words(self.name))))

    def varies(self) -> bool:
        return len({str(value) for _, value in self._values}) > 1

    @cached_property
    def _numbers(self) -> list[Decimal]:
        """Dates and Unix times are in nanoseconds."""
        if self.holds is Holds.NUMBERS:
            return [number(value) for kind, value in self._values if kind is Holds.NUMBERS]
        return [Decimal(ns) for _, value in self._values if (ns := instant_ns(value)) is not None]

    @cached_property
    def _steps(self) -> list[Decimal]:
        return [later - earlier for earlier, later in pairwise(self._numbers)]

    def _rises_and_falls(self) -> tuple[int, int]:
        return sum(step > 0 for step in self._steps), sum(step < 0 for step in self._steps)

    def is_roughly_in_order(self) -> bool:
        return 4 * min(self._rises_and_falls()) <= len(self._steps)

    def _keeps_rising(self) -> bool:
        rises, falls = self._rises_and_falls()
        return rises >= max(_FEWEST_RISING, 10 * falls)

    def _spreads_from_zero(self) -> bool:
        """Arrivals begin a few gaps from 0 and fill their span. Latencies have a floor and a long tail."""
        low, high = min(self._numbers), max(self._numbers)
        is_near = low * max(20, len(self._numbers) // 3) <= high
        return 0 in self._numbers or (is_near and 3 * median(self._numbers) >= high)

    def can_be_named_time(self, key: str) -> bool:
        """`time` and nginx's `request_time` may be latencies, unless their values are like arrivals."""
        if self.holds is not Holds.NUMBERS:
            return self.holds in (Holds.DATES, Holds.CLOCKS, Holds.UNIX_TIMES)
        if _NAMES_DURATION_TOO(key):
            return self.is_roughly_in_order() or self._spreads_from_zero()
        return not key.startswith("requesttime") or key.startswith("requesttimestamp") or self._keeps_rising()

    def may_be_something_else(self) -> bool:
        """Despite its name. `created_at` may be an account's, and a `time` that is out of order a latency."""
        if self.holds is Holds.NUMBERS:
            return bool(_NAMES_DURATION_TOO(self.key)) and not self.is_roughly_in_order()
        return self.says(_START_WORD)

    def is_evidently_time(self) -> bool:
        """Whatever its name is."""
        if self.says(_END_WORD) or self.says(_DURATION_WORD) or self.says(_OWNER_WORD):
            return False
        if self.holds is Holds.UNIX_TIMES:
            return self.says(_TIME_WORD) and not self.says(_QUANTITY_WORD)
        return self.holds in (Holds.DATES, Holds.CLOCKS) and self.varies()

    def may_be_time(self) -> bool:
        match self.holds:
            case Holds.DATES:
                return True
            case Holds.DAYS:
                return self.says(_TIME_WORD) or self.varies()
            case Holds.CLOCKS:
                return not self.says(_DURATION_WORD)
            case Holds.UNIX_TIMES:
                return not self.says(_QUANTITY_WORD)
            case Holds.NUMBERS:
                return not (self.says(_QUANTITY_WORD) or self.says(_DURATION_WORD)) and self._may_count_time()
        return bool(_NAMES_ARRIVAL(self.key) or _NAMES_TIME(self.key))

    def _may_count_time(self) -> bool:
        """`elapsed` is a time only if it keeps rising. So may any number be that is no counter."""
        if not self._keeps_rising():
            return self.says(_TIME_WORD) and not self.says(_SPENT_WORD)
        strides = set(self._steps) - {0}
        is_counter = len(strides) == 1 and strides.pop() in range(10)
        return self.says(_TIME_WORD) or not (self.says(_ROW_WORD) or is_counter)


def time_column(rows: Batch, *taken: str | None) -> str | None:
    """None only if no column looks like a time. `taken` are those that have another role."""
    others = {column_key(name) for name in taken if name}
    columns = [_Column(name, rows) for key, name in rows.table.names.items() if key not in others]
    if candidates := next(filter(None, _candidates(columns)), None):
        if first := candidates[0] if len(candidates) == 1 else _earliest(candidates):
            return first.name
        raise InputError(
            f"{rows.table.path}: {' and '.join(each.name for each in candidates)} may each be the time "
            "column. Choose with --trace-columns time=NAME."
        )
    if doubtful := [each.name for each in columns if each.may_be_time()]:
        raise InputError(
            f"{rows.table.path} has no column that is clearly the time of arrival, but there may be times in "
            f"{' and '.join(doubtful)}. Name it with --trace-columns time=NAME, or give time=none to send "
            "all requests at once."
        )
    return None


def _candidates(columns: list[_Column]) -> Iterator[list[_Column]]:
    """The surest first."""
    yield [each for each in columns if _NAMES_ARRIVAL(each.key) and each.can_be_named_time(each.key)]
    named = [each for each in columns if _NAMES_TIME(each.key) and each.can_be_named_time(each.key)] or [
        each
        for each in columns
        if (_NAMES_ARRIVAL(each.field) or _NAMES_TIME(each.field))
        and each.can_be_named_time(each.field)
        and (each.field == "created" or not each.says(_END_WORD))
        and not each.says(_OWNER_WORD)
    ]
    if not all(each.may_be_something_else() for each in named):
        yield named
    evident = [each for each in columns if each not in named and each.is_evidently_time()]
    in_order = [each for each in evident if each.is_roughly_in_order()]
    yield named + in_order if named or not in_order else evident


def _earliest(columns: list[_Column]) -> _Column | None:
    """Of several moments in a request's life, the arrival is the one that comes first in every row.

    A session's start comes first too, but it repeats where the others differ.
    """
    cells = islice(zip(*(each.cells for each in columns), strict=True), _SAMPLE_ROWS)
    instants = ([instant_ns(cell) for cell in row] for row in cells)
    rows = [[each for each in row if each is not None] for row in instants if None not in row]
    if not rows or any(max(row) - min(row) > _LONGEST_REQUEST_NS for row in rows):
        return None
    firsts = tuple(map(min, rows))
    by_column = list(zip(*rows, strict=True))
    if firsts not in by_column or len(set(firsts)) < _FEWEST_DISTINCT * max(map(len, map(set, by_column))):
        return None
    return columns[by_column.index(firsts)]


def day_column(rows: Batch, time: str) -> str | None:
    """The one with the dates, if the column `time` has only the time of day."""
    if _Column(time, rows).holds is not Holds.CLOCKS:
        return None
    columns = (_Column(name, rows) for name in rows.table.names.values())
    days = [each.name for each in columns if each.holds is Holds.DAYS and not each.says(_END_WORD)]
    return days[0] if len(days) == 1 else None
