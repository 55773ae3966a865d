"""A file's rows: CSV, JSON, JSON Lines or Parquet, gzipped or not. Its content tells which."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jsim.errors import InputError
from jsim.traces.csv_rows import CsvTable
from jsim.traces.json_rows import json_records
from jsim.traces.rows import MAX_LINE_CHARS, RecordTable, Table

_DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
_START_CHARS = 4096
_PARQUET_ROWS = 64  # a row may hold megabytes of images
_OTHER_FILES = {
    b"PK\x03\x04": "a zip file or a workbook. Unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
}


def is_data_file(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_DATA_SUFFIXES)


def files_in(path: Path, wanted: Callable[[str], bool] = is_data_file) -> list[Path]:
    """The file itself, or those in and below a folder, by name."""
    if not path.is_dir():
        return [path]
    below = (each.relative_to(path) for each in path.rglob("*") if each.is_file() and wanted(each.name))
    return [path / each for each in sorted(below) if not any(part.startswith(".") for part in each.parts)]


def sha256(paths: list[Path]) -> dict[str, str]:
    """Of the files one after another, as a detail of a source. A pipe cannot be read twice, and has none."""
    if not all(path.is_file() for path in paths):
        return {}
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return {"sha256": digest.hexdigest()}


@contextmanager
def open_table(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[Table]:
    """`is_header` is asked of each of a CSV file's first lines, so a title may stand above the header."""
    text = None
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = stack.enter_context(gzip.open(file))
            start = file.peek(32)
            for sign, what in _OTHER_FILES.items():
                if start.startswith(sign):
                    raise InputError(f"{path}, line 1: this is {what}.")
            if start.startswith(b"PAR1"):
                yield RecordTable(path, _parquet_records(path, file), "row")
                return
            text = _Text(path, stack.enter_context(io.TextIOWrapper(file, encoding="utf-8-sig")))
            first = text.start()
            if first.lstrip().startswith(("{", "[")):
                yield RecordTable(path, json_records(path, first, text.read, text.number), "line")
            else:
                yield CsvTable(path, text.lines(first), text.number, is_header)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV or JSON in UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        where = f"{path}, near line {text.number}" if text and text.number else path
        raise InputError(f"{where}: the gzip file is cut off or damaged. Fetch it again.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}.") from None


class _Text:
    """Counts the lines that have been read, and never holds more than the limit of one."""

    def __init__(self, path: Path, file: io.TextIOBase) -> None:
        self.number = 0
        self._path = path
        self._file = file

    def start(self) -> str:
        """The beginning of the first line that is not blank. A JSON file may be one line."""
        while True:
            piece = self._file.readline(_START_CHARS)
            self.number += piece.endswith("\n") or not piece.isspace()
            if not piece.isspace():
                return piece

    def lines(self, start: str) -> Iterator[str]:
        readline = self._file.readline
        line = start if start.endswith("\n") else start + readline(MAX_LINE_CHARS)
        while line:
            if len(line) >= MAX_LINE_CHARS:
                raise InputError(
                    f"{self._path}, line {self.number}: over {MAX_LINE_CHARS:,} characters long."
                )
            yield line
            line = readline(MAX_LINE_CHARS)
            self.number += 1

    def read(self, size: int) -> str:
        text = self._file.read(size)
        self.number += text.count("\n")
        return text


def _parquet_records(path: Path, file: Any) -> Iterator[tuple[int, Any]]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InputError(f"{path} is Parquet, which needs: pip install 'jenga-sim[data]'") from None
    try:
        batches = parquet.ParquetFile(file).iter_batches(_PARQUET_ROWS)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is a Parquet file that is cut off or damaged: {error}") from None
