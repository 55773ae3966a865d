"""Tables as columns of arrays, so that a run needs no pandas; and as frames and CSV files."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jsim.errors import InputError
from jsim.results.flat import Summary

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, NDArray[Any]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def columns_of(rows: Sequence[Summary], first: Sequence[str] = (), last: Sequence[str] = ()) -> Columns:
    """The others stand in between, those of the widest row first. What a row lacks is None."""
    widest: Summary = max(rows, key=len, default={})
    others = dict.fromkeys(name for row in (widest, *rows) for name in row)
    names = [*first, *(name for name in others if name not in (*first, *last)), *last]
    return {name: np.array([row.get(name) for row in rows], object) for name in names}


def columns_in(table: "pd.DataFrame") -> Columns:
    return {str(name): column.to_numpy() for name, column in table.items()}


def stacked(tables: Sequence[Columns], owners: Sequence[Summary]) -> Columns:
    """One under another, after columns that say whose each row is."""
    lengths = [len(next(iter(table.values()))) for table in tables]
    whose = {name: np.repeat(column, lengths) for name, column in columns_of(owners).items()}
    return whose | {
        name: np.concatenate([table[name].astype(object) for table in tables]) for name in tables[0]
    }


def frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd  # it takes longer to import than most runs take

    def typed(values: Any) -> Any:
        try:
            return pd.Series(values.tolist()) if values.dtype == object else values
        except UnicodeEncodeError:
            return pd.Series(values, dtype=object)

    return pd.DataFrame({require_utf8(name): typed(each) for name, each in columns.items()})


def require_utf8(column: str) -> str:
    """pandas' strings are UTF-8, and a file's name need not be."""
    try:
        column.encode()
    except UnicodeEncodeError:
        raise InputError(
            f"the column {column!r} has a name that is not UTF-8. Rename the file that it is named after."
        ) from None
    return column


def write_csv(path: Path, columns: Columns) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            writer.writerow(map(as_cell, row))


def as_cell(value: object) -> object:
    """NaN is an empty cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str):
        text = value.encode(errors="backslashreplace").decode()
        return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
    return value if value == value else ""
