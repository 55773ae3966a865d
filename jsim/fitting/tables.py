"""Reading a table of timings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jsim.errors import InputError
from jsim.traces import cells
from jsim.traces.rows import column_key
from jsim.traces.tables import open_table

_ALL_ROWS = 10**7
_SYNONYMS = dict.fromkeys(("bfloat16", "fp16", "float16", "half"), "bf16")  # which cost the same
_MAY_BE_ZERO = ("window", "cached", "decodes", "decode_len")


def read_table(
    path: Path, numbers: Sequence[str], texts: Sequence[str] = (), optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Those columns. An `optional` number that is blank or absent is 0, and such a text is ""."""
    with open_table(path, lambda keys: column_key(numbers[0]) in keys) as table:
        for name in numbers:
            if column_key(name) not in table.names:
                raise InputError(f"{path} has no {name} column.")
        batch = table.take(_ALL_ROWS)
        if batch is None:
            raise InputError(f"{path} has no rows.")
        columns = {
            name: np.array(batch.read(name, _zero_or_more if name in _MAY_BE_ZERO else _positive))
            for name in numbers
        }
        for name in optional:
            columns[name] = np.array(
                batch.read(name, lambda value: _zero_or_more(str(value or "").strip() or 0))
            )
        for name in texts:
            columns[name] = np.array(batch.read(name, _word))
    return pd.DataFrame(columns)


def _word(value: object) -> str:
    word = str(value or "").strip().lower().removeprefix("torch.")
    return _SYNONYMS.get(word, word)


def _zero_or_more(value: object) -> float:
    if (number := float(cells.number(value))) < 0:
        raise ValueError("a number that is not negative")
    return number


def _positive(value: object) -> float:
    if (number := float(cells.number(value))) <= 0:
        raise ValueError("a number above 0")
    return number
