"""The result folder."""

import csv
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from jsim.errors import InputError
from jsim.results.summary import Columns

_NAMES = _REQUESTS, _TIMELINE, _SUMMARY = "requests.csv", "timeline.csv", "summary.json"


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


def check_folder(folder: Path, keep: Iterable[str | PathLike[str] | None] = ()) -> None:
    """Fail before a run, not after it, if its result could not be saved. `keep` are the run's input files."""
    with _staging(folder) as (target, _):
        inputs = {Path(path).expanduser().resolve() for path in keep if path}
        for name in _NAMES:
            if (target / name).resolve() in inputs:
                raise InputError(f"the result would replace {folder / name}, an input. Choose another --out.")


def write_folder(folder: Path, summary: dict[str, Any], requests: Columns, timeline: Columns) -> None:
    """The files are written aside and then moved in, so a failed write leaves an earlier result whole."""
    with _staging(folder) as (target, aside):
        _write_csv(aside / _REQUESTS, requests)
        _write_csv(aside / _TIMELINE, timeline)
        (aside / _SUMMARY).write_text(to_json(summary) + "\n", encoding="utf-8")
        for name in _NAMES:
            (aside / name).replace(target / name)


@contextmanager
def _staging(folder: Path) -> Iterator[tuple[Path, Path]]:
    """The folder, made and found safe to write to, and a temporary one inside it."""
    target = folder.expanduser()
    try:
        if target.exists() and not target.is_dir():
            raise InputError(f"{folder} is a file. --out takes a folder.")
        target.mkdir(parents=True, exist_ok=True)
        taken = [folder / name for name in _NAMES if (target / name).exists()]
        if taken and not _is_summary(target / _SUMMARY):
            raise InputError(f"{taken[0]} exists and is no part of a jsim result. Choose another --out.")
        with tempfile.TemporaryDirectory(dir=target, prefix=".jsim-") as aside:
            yield target, Path(aside)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None


def _is_summary(path: Path) -> bool:
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(summary, dict) and "jsim_version" in summary


def _write_csv(path: Path, columns: Columns) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            writer.writerow([value if value == value else "" for value in row])  # NaN is an empty cell
