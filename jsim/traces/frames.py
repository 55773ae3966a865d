"""A DataFrame's rows, as a file would have them."""

import hashlib
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsim.errors import InputError
from jsim.traces.rows import RecordReader
from jsim.traces.times import Seconds

_TIME_INDEXES = (pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex)


def frame_digest(frame: pd.DataFrame) -> str:
    """Of what is read, and so the same whatever the dtypes' widths or the numbers of the rows."""
    digest = hashlib.sha256()
    for name, column in _columns(frame).items():
        digest.update(repr((name, _cells(column))).encode())
    return digest.hexdigest()


def frame_reader(frame: pd.DataFrame, name: Path) -> RecordReader:
    columns = _columns(frame)
    records = (
        dict(zip(columns, row, strict=True)) for row in zip(*map(_cells, columns.values()), strict=True)
    )
    return RecordReader(name, enumerate(records), "the row at iloc")


def _columns(frame: pd.DataFrame) -> "dict[str, pd.Series[Any] | pd.Index[Any]]":
    """An index counts as columns where it has names or times. Any other only numbers the rows."""
    columns: dict[str, pd.Series[Any] | pd.Index[Any]] = {}
    for label, column in frame.items():
        name = ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        if name in columns:
            raise InputError(f"the DataFrame has two columns named {name}. Remove one.")
        columns[name] = column
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if level.name is not None or isinstance(level, _TIME_INDEXES):
            columns.setdefault("time" if level.name is None else str(level.name), level)
    return columns


def _cells(column: "pd.Series[Any] | pd.Index[Any]") -> list[Any]:
    is_plain = column.dtype.kind in "iuf" and not column.hasnans
    return column.tolist() if is_plain else list(map(_plain, column.tolist()))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        items = value.tolist() if isinstance(value, np.ndarray) else list(value)
        return items if set(map(type, items)) <= {int} else list(map(_plain, items))
    if pd.isna(value) is True:
        return None
    if isinstance(value, pd.Period):
        return value.start_time.isoformat()
    if isinstance(value, datetime | np.datetime64):
        return pd.Timestamp(value).isoformat()
    if isinstance(value, timedelta | np.timedelta64):
        return Seconds(f"{pd.Timedelta(value).value}e-9")
    return value.item() if isinstance(value, np.generic) else value
