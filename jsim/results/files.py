"""Result folders."""

import csv
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from jsim.errors import InputError
from jsim.replacing import explained, folder_aside, replace_together
from jsim.results.summary import Columns

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


@dataclass(frozen=True)
class Folder:
    """A kind of result, and its files. The last is the JSON by which an earlier one is known."""

    what: str
    names: tuple[str, ...]
    rivals: tuple["Folder", ...] = ()
    """The kinds that it must not share a folder with, though no name clashes."""

    @property
    def mark(self) -> str:
        return self.names[-1]

    def check(self, folder: Path, keep: Iterable[str | PathLike[str] | None] = ()) -> None:
        """Fail before a run, not after it, if its result could not be saved. `keep` are its input files."""
        with self._staging(folder) as (target, _):
            inputs = {Path(path).expanduser().resolve() for path in keep if path}
            for name in self.names:
                if (target / name).resolve() in inputs:
                    raise InputError(
                        f"the result would replace {folder / name}, an input. Choose another --out."
                    )

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Path]:
        """Yields a place aside for the files, and then moves them in: a failure leaves the old ones whole."""
        with self._staging(folder) as (target, aside):
            yield aside
            replace_together(self.names, aside, target)

    @contextmanager
    def _staging(self, folder: Path) -> Iterator[tuple[Path, Path]]:
        """The folder, made and found safe to write to, and a temporary one inside it."""
        target = folder.expanduser()
        with explained(folder):
            if target.exists() and not target.is_dir():
                raise InputError(f"{folder} is a file. --out takes a folder.")
            for rival in self.rivals:
                if (target / rival.mark).exists():
                    raise InputError(f"{folder} holds a {rival.what}. Choose another --out.")
            taken = [folder / name for name in self.names if (target / name).exists()]
            if taken and not _is_ours(target / self.mark):
                raise InputError(
                    f"{taken[0]} exists and is no part of a jsim {self.what}. Choose another --out."
                )
            with folder_aside(target) as aside:
                yield target, aside


SWEEP_FOLDER = Folder("sweep", ("results.csv", "speedups.csv", "sweep.json"))
RUN_FOLDER = Folder("run", ("requests.csv", "timeline.csv", "pages.csv", "summary.json"), (SWEEP_FOLDER,))
COMPARISON_FOLDER = Folder(
    "comparison",
    (
        "requests.csv",
        "timeline.csv",
        "pages.csv",
        "results.csv",
        "comparison.png",
        "comparison.pdf",
        "comparison.json",
    ),
    (SWEEP_FOLDER,),
)
STUDY_FOLDER = Folder(
    "study",
    (
        *(f"figure.{ending}" for ending in ("pdf", "svg", "png", "csv")),
        *(f"table.{ending}" for ending in ("csv", "md", "tex")),
        "notes.md",
        "study.json",
    ),
)
GPU_CHECK_FOLDER = Folder("check", ("check.json",))
VALIDATION_FOLDER = Folder("validation", ("steps.csv", "validation.png", "validation.pdf", "validation.json"))


def _is_ours(path: Path) -> bool:
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(summary, dict) and "jsim_version" in summary


def read_json(path: Path, newest: int) -> dict[str, Any]:
    """One of ours, in a format up to the `newest`."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is damaged, or is not JSON.") from None
    if not (
        isinstance(content, dict) and "jsim_version" in content and type(content.get("format_version")) is int
    ):
        raise InputError(f"{path} was not written by jsim.")
    if content["format_version"] > newest:
        raise InputError(
            f"{path} is in format {content['format_version']}, and jsim reads up to {newest}. Upgrade jsim."
        )
    return content


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Around the first use of what was read from a file or folder: any failure means that it is damaged."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged. Restore it, or make it again with another --out.") from error


def write_json(path: Path, value: object) -> None:
    path.write_text(to_json(value) + "\n", encoding="utf-8")


def write_csv(path: Path, columns: Columns) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            writer.writerow(map(as_cell, row))


def as_cell(value: object) -> object:
    """NaN is an empty cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str):
        text = value.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
        return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
    return value if value == value else ""
