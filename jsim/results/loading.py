"""Opening the folder of a run, a comparison or a replay again."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsim.errors import InputError
from jsim.results import comparison, replay, summary
from jsim.results.comparison import ComparisonData, identities_of
from jsim.results.contenders import identity
from jsim.results.damage import damage
from jsim.results.flat import served
from jsim.results.folders import COMPARISON_FOLDER, REPLAY_FOLDER, RUN_FOLDER
from jsim.results.json_files import blamed, read_json
from jsim.results.latencies import OF_A_REQUEST
from jsim.results.run import RunData
from jsim.results.stored_options import all_restored, restored
from jsim.results.tables import as_cell, columns_in
from jsim.sim import page_map
from jsim.sim.ledger import LOAD, STATES

_TABLES = {
    "requests": ("status", "ttft_s", "tpot_s", "e2e_s"),
    "timeline": ("time_s", "duration_s", *(f"{state}_bytes" for state in STATES), *LOAD),
    "pages": page_map.COLUMNS,
}
"""With the columns that figures are drawn from."""
_TEXTS = ("alloc", "router", "name", "model", "status", "reason", "holds")


def read_run(folder: Path) -> RunData:
    own = read_json(folder / RUN_FOLDER.mark, summary.FORMAT_VERSION)
    return _run(
        folder,
        own,
        own["format_version"],
        {name: _read_table(folder, name, *needed) for name, needed in _TABLES.items()},
    )


def read_comparison(folder: Path) -> ComparisonData:
    stored = read_json(path := folder / COMPARISON_FOLDER.mark, comparison.FORMAT_VERSION)
    with blamed(path):
        entries, baseline = stored["summaries"], served(stored["summaries"])[0]["baseline"]
        whose = list(identity(entries[0]))
    tables = {name: _read_table(folder, name, *whose, *needed) for name, needed in _TABLES.items()}

    def outcome(entry: dict[str, Any]) -> RunData | str:
        mark = as_cell(entry[whose[-1]])
        own = {name: rows[rows[whose[-1]] == mark].drop(columns=whose) for name, rows in tables.items()}
        run = {
            key: value for key, value in entry.items() if key not in (*comparison.OVER_BASELINE, *whose[1:])
        }
        return entry.get("error") or _run(folder, run, stored["format_version"], own)

    with blamed(path):
        return ComparisonData(
            {each[whose[-1]]: outcome(each) for each in entries}, baseline, identities_of(entries)
        )


def read_replay(folder: Path) -> replay.ReplayData:
    stored = read_json(folder / REPLAY_FOLDER.mark, replay.FORMAT_VERSION)
    needed = (f"{side}_{name}" for side in ("measured", "predicted") for name in OF_A_REQUEST)
    rows = _read_table(folder, "latencies", *needed)
    if len(rows) != (count := sum(each["measured"]["completed"] for each in replay.runs_of(stored))):
        raise InputError(
            f"{folder / 'latencies.csv'} is cut short or damaged: it has {len(rows):,} requests, and "
            f"the replay had {count:,}. Restore it, or run it again."
        )
    return replay.ReplayData(all_restored(stored, folder), columns_in(rows))


def _run(folder: Path, own: dict[str, Any], version: int, tables: dict[str, pd.DataFrame]) -> RunData:
    for name, fault in damage(own, tables):
        path = folder / f"{name}.csv"
        raise InputError(f"{path} is cut short or damaged: {fault}. Restore it, or run it again.")
    columns = {name: columns_in(rows) for name, rows in tables.items()}
    return RunData(own | {"config": restored(own["config"], folder, version)}, columns)


def _read_table(folder: Path, name: str, *wanted: str) -> pd.DataFrame:
    """Also as a spreadsheet saves it again, with semicolons and decimal commas."""
    path = folder / f"{name}.csv"
    if name == "pages" and not path.exists():
        return pd.DataFrame(columns=list(wanted))
    try:
        header, _, body = (text := path.read_text(encoding="utf-8-sig")).partition("\n")
        separator = max(",;\t", key=header.count)
        rows: pd.DataFrame = pd.read_csv(
            io.StringIO(f"{header.lower().replace(' ', '')}\n{body}"),
            sep=separator,
            decimal="," if separator != "," and re.search(r"\d,\d", body) else ".",
            dtype=dict.fromkeys(_TEXTS, object),
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
        ).dropna(how="all")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} is damaged.") from None
    if not text.endswith("\n"):
        raise InputError(f"{path} is cut short: its last line has no end. If it is whole, add one.")
    for column in wanted:
        is_number = column in rows and (rows.empty or np.issubdtype(rows[column].to_numpy().dtype, np.number))
        if column not in rows or not (column in _TEXTS or is_number):
            raise InputError(f"{path} is damaged: its column {column} is missing, or is not all numbers.")
    if "measured" in rows:
        if not rows["measured"].isin([True, False]).all():
            raise InputError(f"{path} is damaged: its column measured is not all True or False.")
        rows = rows.astype({"measured": bool})
    return rows.fillna(dict.fromkeys(_TEXTS, ""))
