"""Reading a trace: a file, or a folder of them."""

from dataclasses import replace
from pathlib import Path

from jsim.errors import InputError, unknown
from jsim.traces import formats, weka
from jsim.traces.columns import Columns, Hints
from jsim.traces.own_format import read_own
from jsim.traces.rows import RecordTable, Table, column_key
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
    named, paths = formats.parse_columns(hints.columns), files_in(path)
    if twice := set(paths) & {each.with_suffix("") for each in paths if each.suffix == ".gz"}:
        raise InputError(f"{min(twice)} is there gzipped too, and would count twice. Remove one.")
    if not paths:
        raise NotATraceError(f"{path} has no CSV, JSON or Parquet file. For a folder of text, use --dataset.")
    columns, first_name = None, None
    for each in paths:
        with open_table(each, lambda keys: formats.is_header(keys, named)) as table:
            name = _format_name(table, hints, named)
            if name != (first_name := first_name or name) or (name == "jsim" and len(paths) > 1):
                raise InputError(
                    f"{each} is in the format {name}, and cannot be joined to the folder's others."
                )
            if name == "jsim":
                source = read_own(table, hints)
                return replace(source, details=source.details | sha256(paths))
            rows = weka.flattened(table) if name == "weka" and isinstance(table, RecordTable) else table
            format = _format(name, rows, named)
            meaning = (format, column_key(format.time or "") in rows.names)
            if columns is None:
                columns, first_meaning = Columns(format, rows, hints), meaning
            elif meaning != first_meaning:
                raise InputError(f"{each} has other columns than {paths[0].name}, so they cannot be joined.")
            while (count := _wanted(hints, len(columns))) and (batch := rows.take(count)):
                columns.extend(batch)
    if not columns:
        raise InputError(f"{path} has no requests with both a prompt and an output.")
    return _source(path, paths, str(first_name), columns, hints)


def _wanted(hints: Hints, count: int) -> int:
    return min(_BATCH_ROWS, hints.limit - count) if hints.limit else _BATCH_ROWS


def _format_name(table: Table, hints: Hints, named: dict[str, str]) -> str:
    if not table.names:
        raise InputError(f"{table.path} has no requests.")
    return hints.format or formats.detect(table, table.first if isinstance(table, RecordTable) else {}, named)


def _format(name: str, table: Table, named: dict[str, str]) -> formats.Format:
    if name != "table":
        return replace(formats.FORMATS[name], **named)  # type: ignore[arg-type]
    try:
        return formats.table_format(table, named)
    except InputError:
        if named or not _holds_text(table):
            raise
        raise NotATraceError(f"{table.path} holds text, and not its lengths. Pass it as --dataset.") from None


def _holds_text(table: Table) -> bool:
    """A log with text beside counts of its own is still a trace."""
    first = table.first if isinstance(table, RecordTable) else {}
    counts = [key for key, value in first.items() if type(value) is int and not key.endswith(("id", "index"))]
    return bool(_TEXT_COLUMNS & first.keys()) and len(counts) < 2


def _source(path: Path, paths: list[Path], name: str, columns: Columns, hints: Hints) -> Source:
    trace, notes = columns.build(), columns.notes(path)
    if hints.limit and len(trace) < hints.limit:
        notes.append(f"{path.name} has {len(trace):,} requests, fewer than --num-requests.")
    if name == "mooncake" and not (hints.format or hints.time_unit or any(trace.segments)):
        notes.append(
            f"{path.name} has Mooncake's names but no hash_ids. As read, its arrivals span "
            f"{trace.span_s:,.1f} s. Confirm the unit with --trace-time-unit ms, or give another."
        )
    if path.is_dir():
        others = len(files_in(path, lambda name: True)) - len(paths)
        notes.append(
            f"{len(paths):,} files of {path.name} were joined on one clock, and {others:,} with other "
            "endings were passed over. Ids count within a file."
        )
    details = {"format": name, "skipped": columns.skipped, **sha256(paths)}
    if columns.num_images:
        details["images_counted"] = columns.num_images
    reading = f"{path} is read as {name}: {columns.reading()}."
    return Source(trace, path.name, False, details, notes, columns.timed, reading)
