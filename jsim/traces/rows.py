"""Rows of a file in batches, with the place of each for error messages."""

import re
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeVar

from jsim.errors import InputError

Record = dict[str, Any]
"""Values by `column_key`."""

_Value = TypeVar("_Value")
_BENCHMARK_SIGNS = (
    ("inputlens", "outputlens", "ttfts"),
    ("inputlens", "outputlens", "completed"),
    ("completed", "duration", "totalinputtokens", "requestrate"),
    ("completed", "duration", "totalinputtokens", "outputthroughput"),
)


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Context Tokens` and `context_tokens` are both `contexttokens`."""
    return "".join(filter(str.isalnum, name.lower()))


def is_benchmark(keys: Collection[str]) -> bool:
    """Whether a record with these keys is a whole run of a serving benchmark, and not one request."""
    return any(all(key in keys for key in signs) for signs in _BENCHMARK_SIGNS)


def words(name: str) -> list[str]:
    """`startTime (ms)` has `start`, `time` and `ms`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-zµ]+|[A-Z]+", name)]


def keyed(values: dict[str, Any]) -> Record:
    record = {column_key(name): value for name, value in values.items()}
    if len(record) < len(values) and len(record) < sum(bool(column_key(name)) for name in values):
        if is_benchmark(record):  # its own names have underscores, and `--metadata` may add any other
            return record | {
                column_key(name): values[name] for name in values if re.fullmatch("[a-z0-9_]+", name)
            }
        raise InputError("two names differ only in case or punctuation. Remove one.")
    return record


def shown(value: object) -> str:
    return reprlib.repr(value if isinstance(value, str | list | dict) else str(value))


def lines_of(path: Path, file: TextIO, most_chars: int) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, most_chars), ""), 1):
        if len(line) == most_chars:
            raise InputError(f"{path}, line {number}: over {most_chars:,} characters long, the limit.")
        yield line


class RowReader(ABC):
    """An open file's rows, which can be taken once."""

    path: Path
    unit = "line"
    """What a row's place counts."""
    names: dict[str, str]
    """The header's names, or those in the records so far, by their keys."""
    first: Record
    """The first record, which a CSV file does not have."""
    decimal_commas = False

    @abstractmethod
    def take(self, count: int) -> "Batch | None":
        """Up to so many further rows, if there are any."""

    def error(self, place: int, message: str) -> InputError:
        return InputError(f"{self.path}, {self.unit} {place}: {message}")


class Batch(NamedTuple):
    table: RowReader
    places: Sequence[int]
    column: Callable[[str], Sequence[Any]]
    """A column's values by its key: text from a CSV file, and None where a record has none."""

    def error(self, index: int, message: str) -> InputError:
        return self.table.error(self.places[index], message)

    def only(self, indices: Sequence[int]) -> "Batch":
        places = [self.places[index] for index in indices]
        return Batch(self.table, places, lambda key: list(map(self.column(key).__getitem__, indices)))

    def read(self, name: str, convert: Callable[[Any], _Value]) -> list[_Value]:
        """A column through a function, whose `ValueError` says what the value should have been."""
        values, converted = self.column(column_key(name)), []
        try:
            for value in values:
                converted.append(convert(value))
        except InputError as error:
            raise self.error(len(converted), str(error)) from None
        except ValueError as error:
            is_blank = value is None or not str(value).strip()
            fault = "is missing" if is_blank else f"must be {error}, not {shown(value)}"
            raise self.error(len(converted), f"{name} {fault}.") from None
        return converted


class RecordReader(RowReader):
    """JSON objects or Parquet rows."""

    def __init__(self, path: Path, records: Iterator[tuple[int, Any]], unit: str) -> None:
        self.path, self.unit, self.names = path, unit, {}
        first = list(islice(records, 1))
        self.first = self._keyed(*first[0])[1] if first else {}
        self.records = (self._keyed(*each) for each in chain(first, records))

    def _keyed(self, place: int, record: Any) -> tuple[int, Record]:
        if not isinstance(record, dict):
            raise self.error(place, f"expected a JSON object, not {shown(record)}.")
        try:
            values = keyed(record)
        except InputError as error:
            raise self.error(place, str(error)) from None
        nested = _nested(record) if dict in map(type, record.values()) else {}
        for name, value in nested.items():
            values.setdefault(column_key(name), value)
        if not values.keys() <= self.names.keys():
            for name in chain(record, nested):
                self.names.setdefault(column_key(name), name)
        return place, values

    def take(self, count: int) -> Batch | None:
        if not (taken := list(islice(self.records, count))):
            return None
        places, records = zip(*taken, strict=True)
        return Batch(self, places, lambda key: [record.get(key) for record in records])


def _nested(record: dict[str, Any]) -> dict[str, Any]:
    """The values inside its objects, under names such as `message.usage.input_tokens`."""
    objects = ((name, value) for name, value in record.items() if type(value) is dict)
    return {
        f"{name}.{inner}": item for name, value in objects for inner, item in (value | _nested(value)).items()
    }
