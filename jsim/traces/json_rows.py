"""The records of JSON Lines, read a line at a time, or of any other JSON, read whole."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from jsim.config.limits import MAX_NESTING
from jsim.errors import InputError
from jsim.traces.rows import RecordReader, column_key, is_benchmark, lines_of

MAX_JSON_CHARS = 1 << 30
"""Of what is parsed at once. ShareGPT's array has 673 million."""

_LISTS_OF_ROWS = ("requests", "data", "rows", "records", "items", "results")
_NEXT_VALUE = re.compile(r"[^\s\ufeff]").search  # joined files keep their byte order marks
_decode = json.JSONDecoder(parse_float=Decimal).raw_decode


def json_reader(path: Path, file: TextIO) -> RecordReader:
    values = (each for line, text in _texts(path, file) for each in _values(path, line, text))
    first = list(islice(values, 2))
    if len(first) == 1 and (rows := _rows_of(first[0][1])) is not None:
        return RecordReader(path, enumerate(rows, 1), "record")
    return RecordReader(path, chain(first, values), "line")


def _texts(path: Path, file: TextIO) -> Iterator[tuple[int, str]]:
    """Each line with its number, if the first is an object. Otherwise all of them as one."""
    lines = enumerate(lines_of(path, file, MAX_JSON_CHARS), 1)
    number, text = next((number, line) for number, line in lines if not line.isspace())
    if not (text.lstrip().startswith("{") and text.rstrip().endswith("}")):
        text += file.read(MAX_JSON_CHARS - len(text))
        if len(text) == MAX_JSON_CHARS:
            raise InputError(f"{path} is over {MAX_JSON_CHARS:,} characters long. Save it as JSON Lines.")
    return chain([(number, text)], lines)


def _values(path: Path, line: int, text: str) -> Iterator[tuple[int, Any]]:
    """Each with its first line. There may be several, as `jq` writes them."""
    start = end = 0
    try:
        while found := _NEXT_VALUE(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            value, end = _decode(text, start)
            if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING:
                _check_nesting(value)
            yield line, value
    except json.JSONDecodeError as error:
        line += text.count("\n", start, min(error.pos, len(text) - 1))
        fault = f"this record is cut off, or is not JSON: {error.msg.removesuffix(' at')}"
    except RecursionError:
        fault = f"JSON is nested over {MAX_NESTING} deep"
    except (ValueError, ArithmeticError):
        fault = "a number is too large to read"
    else:
        return
    raise InputError(f"{path}, line {line}: {fault}.")


def _check_nesting(value: Any, room: int = MAX_NESTING) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise RecursionError
        for each in value.values() if isinstance(value, dict) else value:
            _check_nesting(each, room - 1)


def _rows_of(whole: Any) -> list[Any] | None:
    """A lone value may be a table: an array, {"data": [...]}, one of pandas' forms, or a list a column."""
    if isinstance(whole, list):
        return whole
    if "blocksize" in (keys := set(map(column_key, whole))) or is_benchmark(keys):  # one session, or one run
        return None
    lists = [rows for name, rows in whole.items() if column_key(name) in _LISTS_OF_ROWS]
    if len(lists) == 1 and isinstance(rows := lists[0], list):
        if isinstance(names := whole.get("columns"), list) and all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
        return rows
    if len(whole) > 1 and all(isinstance(column, dict) for column in whole.values()):
        labels = dict.fromkeys(label for column in whole.values() for label in column)
        return [{name: column.get(label) for name, column in whole.items()} for label in labels]
    columns = {name: each for name, each in whole.items() if isinstance(each, list) and each}
    num_counts = sum(type(each[0]) is int for each in columns.values())
    if num_counts > 1 and len(set(map(len, columns.values()))) == 1:
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return None
