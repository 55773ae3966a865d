"""Reading a trace file."""

import hashlib
import json
import reprlib
from collections.abc import Hashable
from decimal import Decimal
from itertools import chain
from pathlib import Path

from jsim.errors import InputError, unknown
from jsim.traces.formats import FORMATS, LOOKALIKES, Format, number
from jsim.traces.prefixes import PrefixTree
from jsim.traces.records import Record, broken, column_key, read_records
from jsim.traces.trace import Segment, Source, Trace
from jsim.units import MAX_TOKENS, ceil_div

_KNOWN_COLUMNS = [name for each in FORMATS.values() for name in (each.input_column, each.output_column)]


def read_trace(
    path: Path, format_name: str | None = None, block_size: int | None = None, limit: int | None = None
) -> Source:
    """The file's first `limit` requests. Without a `format_name`, the columns tell the format."""
    if format_name is not None and format_name not in FORMATS:
        raise unknown("trace format", format_name, FORMATS)
    records = read_records(path, _KNOWN_COLUMNS)
    first = next(records, None)
    if first is None:
        raise InputError(f"{path} has no requests.")
    _refuse_lookalikes(path, first[1])
    name = format_name or _detect(path, first[1])
    format = FORMATS[name]
    columns = _Columns(format, first[1], block_size)
    for line, record in chain([first], records):
        try:
            columns.add(record)
        except InputError as error:
            raise broken(path, line, str(error)) from None
        if len(columns.input_len) == limit:
            break
    if not columns.input_len:
        raise InputError(f"{path} has no request with both a prompt and an output.")

    details: dict[str, str | int] = {"format": name, "skipped": columns.skipped}
    if path.is_file():  # a pipe cannot be read twice
        with path.open("rb") as file:
            details["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
    notes = []
    if columns.skipped:
        notes.append(f"{path}: rows with no prompt or no output were skipped: {columns.skipped:,}.")
    if not columns.timed:
        notes.append(f"{path} has no {format.time_column} column, so all requests start at once.")
    if limit and len(columns.input_len) < limit:
        notes.append(f"{path} has {len(columns.input_len):,} requests, fewer than --num-requests.")
    trace = Trace.of(columns.arrival_ns, columns.input_len, columns.output_len, columns.segments)
    if format.ids_column and not format_name and not any(columns.segments):
        notes.append(
            f"{path} has no {format.ids_column}, but was read as {name}: {format.time_column} is taken for "
            f"{format.time_form}, so the arrivals span {trace.span_s:,.1f} s. Confirm that with "
            f"--trace-format {name}, or see docs/traces.md for times in seconds."
        )
    if (coverage := columns.id_coverage()) < 0.5:
        notes.append(
            f"{path}: with --trace-block-size {block_size}, the ids cover {coverage:.0%} of "
            "their prompts, and the rest is never shared. That option is the trace's block, not the server's."
        )
    return Source(trace, path.name, stand_in=False, details=details, notes=notes)


def _refuse_lookalikes(path: Path, record: Record) -> None:
    for column, what in LOOKALIKES.items():
        if column_key(column) in record:
            raise InputError(
                f"{path} has a {column} column, so it looks like {what}. docs/traces.md lists the formats."
            )


def _detect(path: Path, record: Record) -> str:
    for name, each in FORMATS.items():
        if column_key(each.input_column) in record or column_key(each.output_column) in record:
            return name
    pairs = "; ".join(f"{each.input_column}, {each.output_column} ({name})" for name, each in FORMATS.items())
    raise InputError(f"{path} is in no format that jsim knows. It needs one of these pairs: {pairs}.")


class _Columns:
    """A trace in the making."""

    def __init__(self, format: Format, first: Record, block_size: int | None) -> None:
        if block_size and not format.ids_column:
            raise InputError("--trace-block-size is for traces with hash_ids, and this format has none.")
        self.arrival_ns: list[int] = []
        self.input_len: list[int] = []
        self.output_len: list[int] = []
        self.segments: list[list[Segment]] = []
        self.skipped = 0
        self.timed = column_key(format.time_column) in first or not format.time_optional
        self._format = format
        self._block_size_given = block_size is not None
        self._block_size = block_size or format.block_size or 1
        self._tree = PrefixTree(self._block_size)

    def add(self, record: Record) -> None:
        input_len = _tokens(record, self._format.input_column)
        output_len = _tokens(record, self._format.output_column)
        if not (input_len and output_len):
            self.skipped += 1
            return
        self.arrival_ns.append(self._arrival_ns(record))
        self.input_len.append(input_len)
        self.output_len.append(output_len)
        self.segments.append(self._tree.add(self._ids(record, input_len), input_len))

    def id_coverage(self) -> float:
        """Of the prompts that have ids, the share of tokens that the ids stand for."""
        pairs = [
            (path[-1][1], length) for path, length in zip(self.segments, self.input_len, strict=True) if path
        ]
        return sum(covered for covered, _ in pairs) / sum(length for _, length in pairs) if pairs else 1.0

    def _arrival_ns(self, record: Record) -> int:
        column = self._format.time_column
        if not self.timed:
            if column_key(column) in record:
                raise InputError(f"this row has {column}, and the first has none. Give it in all or in none.")
            return 0
        value = _value(record, column)
        try:
            return self._format.to_ns(value)
        except (ValueError, ArithmeticError):
            raise _wrong(column, self._format.time_form, value) from None

    def _ids(self, record: Record, input_len: int) -> list[Hashable]:
        column = self._format.ids_column
        if not column or not (ids := record.get(column_key(column))):
            return []
        if isinstance(ids, str):
            try:
                ids = json.loads(ids)
            except (ValueError, RecursionError):
                raise _wrong(column, "a list of ids", ids) from None
        if not isinstance(ids, list) or not set(map(type, ids)) <= {int, str, Decimal}:
            raise _wrong(column, "a list of ids", ids)
        # Ids for only a part of the prompt are most likely ids for larger blocks, unless the user says not.
        fewest = 0 if self._block_size_given else input_len // self._block_size
        if ids and not fewest <= len(ids) <= ceil_div(input_len, self._block_size):
            raise InputError(
                f"{len(ids):,} {column} do not match {input_len:,} tokens in blocks of {self._block_size:,}. "
                "Say how many tokens an id stands for with --trace-block-size."
            )
        return ids


def _value(record: Record, column: str) -> object:
    value = record.get(column_key(column))
    if value is None or value == "":
        raise InputError(f"{column} is missing.")
    return value


def _tokens(record: Record, column: str) -> int:
    value = _value(record, column)
    try:
        count = number(value)
    except (ValueError, ArithmeticError):
        count = None
    if count is None or not 0 <= count <= MAX_TOKENS or count != int(count):
        raise _wrong(column, f"a whole number from 0 to {MAX_TOKENS}", value)
    if count and count.as_tuple().exponent == -3:
        raise InputError(f"{column} is {value}, whose point may mark thousands. Write it without a point.")
    return int(count)


def _wrong(column: str, form: str, value: object) -> InputError:
    shown = reprlib.repr(value if isinstance(value, str | list | dict) else str(value))
    return InputError(f"{column} must be {form}, not {shown}.")
