"""The rows of a CSV or JSON Lines file, each with its line number."""

import csv
import gzip
import json
import zlib
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from jsim.errors import InputError

Record = dict[str, Any]
"""Values by `column_key`: text from a CSV file, JSON values otherwise."""

_Line = tuple[int, str]

_DELIMITERS = ",\t;|"
_MAX_TITLE_LINES = 20
_decode_json = json.JSONDecoder(parse_float=Decimal).decode


@lru_cache
def column_key(name: str) -> str:
    """`Context Tokens` and `context_tokens` are both `contexttokens`."""
    return "".join(filter(str.isalnum, name.lower()))


def broken(path: Path, line: int, message: str) -> InputError:
    return InputError(f"{path}, line {line}: {message}")


def read_records(path: Path, known_columns: Collection[str]) -> Iterator[tuple[int, Record]]:
    """A CSV file's header is its first line that names a known column, so a title may stand above it."""
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig") as file:
            lines = ((number, text) for number, text in enumerate(file, 1) if not text.isspace())
            first = next(lines, None)
            if first is None:
                return
            start = first[1].lstrip()
            if start.startswith("version https://git-lfs"):
                raise InputError(f"{path} is a Git LFS pointer, not the trace. Fetch it with `git lfs pull`.")
            if start.startswith(("{", "[")):
                yield from _json_records(path, chain([first], lines))
            else:
                yield from _csv_records(path, chain([first], lines), set(map(column_key, known_columns)))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV or JSON Lines in UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _json_records(path: Path, lines: Iterable[_Line]) -> Iterator[tuple[int, Record]]:
    for number, text in lines:
        try:
            value = _decode_json(text)
        except (ValueError, ArithmeticError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise broken(path, number, f"expected one JSON object a line, not {_excerpt(text)}.")
        yield number, {column_key(name): item for name, item in value.items()}


def _csv_records(path: Path, lines: Iterator[_Line], known: set[str]) -> Iterator[tuple[int, Record]]:
    delimiter, columns = _find_header(path, lines, known)
    for number, text in lines:
        cells = _split(path, number, text, delimiter)
        if not any(cells) or text.startswith("# "):
            continue
        if any(cells[len(columns) :]):
            raise broken(path, number, f"{len(cells)} values stand under {len(columns)} column names.")
        if delimiter == ";":  # the mark of a spreadsheet that writes decimal commas
            cells = [cell if cell.startswith("[") else cell.replace(",", ".") for cell in cells]
        yield number, dict(zip(columns, cells + [""] * len(columns), strict=False))


def _find_header(path: Path, lines: Iterator[_Line], known: set[str]) -> tuple[str, list[str]]:
    first = ""
    for number, text in islice(lines, _MAX_TITLE_LINES):
        first = first or text
        delimiter = max(_DELIMITERS, key=text.count)
        columns = [column_key(cell) for cell in _split(path, number, text, delimiter)]
        if found := [column for column in columns if column in known]:
            if len(set(found)) < len(found):
                raise broken(path, number, "a column is named twice. Remove one of the two.")
            return delimiter, columns
    raise InputError(
        f"{path} has no header that jsim knows; it begins {_excerpt(first)}. See docs/traces.md."
    )


def _split(path: Path, number: int, text: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise broken(path, number, f"{error}.") from None


def _excerpt(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 80 else text[:77] + "...")
