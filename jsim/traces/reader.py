"""Reading a trace: a file, a folder of them, or a DataFrame."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from jsim.config.in_memory import in_memory
from jsim.errors import InputError, unknown
from jsim.traces import formats, names, weka
from jsim.traces.columns import Columns, Hints
from jsim.traces.rows import RecordReader, RowReader
from jsim.traces.tables import files_in, open_table, sha256
from jsim.traces.times import UNITS
from jsim.traces.trace import Source

_BATCH_ROWS = 4096
_TEXT_COLUMNS = {"conversations", "conversation", "messages", "options", "image", "text"}


class NotATraceError(InputError):
    """The file holds text, and not its lengths."""


def read_trace(path: Path, hints: Hints) -> Source:
    if hints.format not in (None, *formats.FORMAT_NAMES):
        raise unknown("trace format", str(hints.format), formats.FORMAT_NAMES)
    if hints.time_unit not in (None, *UNITS):
        raise unknown("time unit", str(hints.time_unit), UNITS)
    if frame := in_memory(str(path)):
        from jsim.traces.frames import frame_reader  # it imports pandas

        source = _read_tables(path, [nullcontext(frame_reader(frame.value, path))], hints)
        return replace(source, details=source.details | {"sha256": frame.sha256})
    paths = files_in(path)
    if twice := set(paths) & {each.with_suffix("") for each in paths if each.suffix == ".gz"}:
        raise InputError(f"{min(twice)} is there gzipped too, and would count twice. Remove one.")
    if not paths:
        raise NotATraceError(f"{path} has no CSV, JSON or Parquet file. For a folder of text, use --dataset.")
    is_header = partial(names.is_header, named=hints.named)
    source = _read_tables(path, [open_table(each, is_header) for each in paths], hints)
    if path.is_dir() and source.details["format"] not in ("jsim", formats.BENCHMARK):
        others = len(files_in(path, lambda name: True)) - len(paths)
        source.notes.append(
            f"{len(paths):,} files of {path.name} were joined on one clock, and {others:,} with other "
            "endings were passed over. Ids count within a file."
            + " A session's id counts in all of them."
            * _has_session_ids(source)
        )
    return replace(source, details=source.details | sha256(paths))


def _has_session_ids(source: Source) -> bool:
    return source.trace.has_sessions and source.details["format"] not in ("weka", "bailian")


def _read_tables(path: Path, tables: Sequence[AbstractContextManager[RowReader]], hints: Hints) -> Source:
    columns = None
    for opening in tables:
        with opening as table:
            file = table.path
            if not table.names:
                raise InputError(f"{file} has no requests.")
            if (format := formats.detect(table)) in ("jsim", formats.BENCHMARK):
                if len(tables) > 1:
                    raise InputError(
                        f"{file} is in the format {format}, and cannot be joined to other files."
                    )
                formats.check_stated(hints.format, table, hints.named)
                return _read_whole(format, table, hints)
            if not (hints.named or hints.format) and _holds_text(table):
                raise NotATraceError(f"{file} holds text, and not its lengths. Pass it as --dataset.")
            columns = _add_rows(table, columns, path, hints)
        if not _wanted(columns, hints):
            break
    if not columns:
        raise InputError(f"{path} has no requests with both a prompt and an output.")
    return columns.source()


def _read_whole(format: str, table: RowReader, hints: Hints) -> Source:
    """Of a format whose records are not just requests."""
    if format == "jsim" and isinstance(table, RecordReader):
        from jsim.traces.own_format import read_own

        return read_own(table, hints)
    from jsim.traces.benchmark import read_as_trace  # another trace need not wait for its checks

    return read_as_trace(table, hints)


def _add_rows(table: RowReader, columns: Columns | None, path: Path, hints: Hints) -> Columns | None:
    """The first rows of all choose the format, and the others must keep to it."""
    is_weka = formats.detect(table) == "weka"
    rows = weka.flattened(table) if is_weka and isinstance(table, RecordReader) else table
    num_names = 0
    while (count := _wanted(columns, hints)) and (batch := rows.take(count)):
        if columns is None or len(rows.names) > num_names:  # a record may have keys that earlier ones lack
            num_names = len(rows.names)
            formats.check_stated(hints.format, table, hints.named)
            format = formats.fitted(hints.format or formats.detect(table, hints.named), batch, hints.named)
            if columns is None:
                columns = Columns(path, format, hints)
            formats.check_joins(format, columns.format, batch)
        columns.extend(batch)
    return columns


def _wanted(columns: Columns | None, hints: Hints) -> int:
    """The rows to take next."""
    return min(_BATCH_ROWS, hints.limit - len(columns or ())) if hints.limit else _BATCH_ROWS


def _holds_text(table: RowReader) -> bool:
    """A log with text beside counts of its own is still a trace."""
    shallow = {key: value for key, value in table.first.items() if table.names[key].count(".") < 2}
    counts = [
        key for key, value in shallow.items() if type(value) is int and not key.endswith(("id", "index"))
    ]
    has_lengths = all(names.usual_names(role, table.names) for role in ("input", "output"))
    return bool(_TEXT_COLUMNS & shallow.keys()) and len(counts) < 2 and not has_lengths
