"""jsim's own trace format: JSON Lines, with a header. docs/traces.md defines it."""

import gzip
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from graphlib import CycleError
from itertools import islice
from pathlib import Path
from typing import Any

from jsim._version import __version__
from jsim.config.limits import MAX_REQUESTS, MAX_SESSIONS, MAX_SPAN_S, MAX_TOKENS
from jsim.errors import InputError, errors_in, unknown
from jsim.replacing import explained, replacing
from jsim.request import Segment
from jsim.traces.columns import Hints
from jsim.traces.rows import Record, RecordReader, column_key, shown
from jsim.traces.tables import open_table
from jsim.traces.trace import (
    MAX_PRIORITY,
    NO_PARENT,
    UNTIMED,
    Source,
    Stream,
    Trace,
    TraceBuilder,
    check_images,
)
from jsim.units import NS_PER_S

FORMAT_VERSION = 2

_FIELDS = (
    *("arrival_ns", "after", "think_ns"),
    *("input_len", "output_len", "system_len", "images", "prefix", "priority", "model"),
)
_KEYS = frozenset(map(column_key, _FIELDS))
_MOST_NS = MAX_SPAN_S * NS_PER_S


def write_own(source: Source, path: Path) -> None:
    check_target(path)
    with replacing(path) as aside, aside.open("wb") as plain:
        file = gzip.GzipFile("", "wb", 6, plain, mtime=0) if path.suffix.lower() == ".gz" else plain
        with file:
            file.writelines(json.dumps(record).encode() + b"\n" for record in _records(source))


def check_target(path: Path) -> None:
    """Only an earlier trace of jsim's may be replaced."""
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".parquet")):
        raise InputError(
            f"jsim's format is JSON Lines, which {path.name} does not say. Choose another --out."
        )
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            return
    with suppress(InputError):
        if path.is_file():
            with open_table(path) as table:
                if "jsimtrace" in table.first:
                    return
    raise InputError(f"{path} exists and is no trace of jsim's. Choose another --out.")


def _records(source: Source) -> Iterator[dict[str, Any]]:
    trace = source.trace
    header = {"jsim_trace": FORMAT_VERSION, "jsim_version": __version__, "requests": len(trace)}
    if source.images_for:
        header["images_for"] = source.images_for
    if trace.has_sessions:
        header |= {"has_sessions": True, "pauses_include_replies": source.pauses_include_replies}
    if source.stream:
        header["stream"] = source.stream._asdict()
    if source.max_concurrency:
        header["max_concurrency"] = source.max_concurrency
    yield header | {
        "stand_in": source.stand_in,
        "notes": source.notes,
        "origin": {"name": source.name} | {key: _unrooted(each) for key, each in source.details.items()},
    }
    awaited = trace.awaited()
    columns = trace.arrival_ns, trace.think_ns, trace.input_len, trace.output_len, trace.priority
    rows = zip(*(each.tolist() for each in columns), trace.images, trace.segments, strict=True)
    for row, (time_ns, think_ns, input_len, output_len, priority, images, segments) in enumerate(rows):
        after = awaited.get(row, ())
        is_timed = time_ns != UNTIMED if after else source.timed
        record: dict[str, Any] = {"arrival_ns": time_ns} if is_timed else {}
        if after:
            record |= {"after": after if len(after) > 1 else after[0], "think_ns": think_ns}
        record |= {"input_len": input_len, "output_len": output_len}
        if row in trace.system_len:
            record["system_len"] = trace.system_len[row]
        if priority:
            record["priority"] = priority
        if model := trace.model_of(row):
            record["model"] = model
        if images:
            record["images"] = list(images)
        if segments:
            starts = (0, *(end for _, end in segments))
            record["prefix"] = [
                [name, end - start] for (name, end), start in zip(segments, starts, strict=False)
            ]
        yield record


def _unrooted(detail: Any) -> Any:
    """A trace gets shared, and the path of a tokenizer may have its user's name."""
    return Path(detail).name if isinstance(detail, str) and Path(detail).is_absolute() else detail


def read_own(table: RecordReader, hints: Hints) -> Source:
    if hints != Hints(format=hints.format, limit=hints.limit):
        raise InputError(f"{table.path} is in jsim's own format, which takes no options on how to read it.")
    line, header = next(table.records)
    if type(version := header["jsimtrace"]) is not int or not 1 <= version <= FORMAT_VERSION:
        raise table.error(line, f"jsim_trace is {shown(version)}, not 1 or {FORMAT_VERSION}. Upgrade jsim.")
    rows = _Rows(in_any_order=version > 1)
    for line, record in islice(table.records, hints.limit):
        try:
            rows.add(record)
        except InputError as error:
            raise table.error(line, str(error)) from None
    count, stated = len(rows.builder), header.get("requests")
    if not count or (stated not in (None, count) and count != hints.limit):
        raise table.error(
            line, f"the file ends after {count:,} requests, and its header has {shown(stated)}."
        )
    # Through JSON, to turn exact decimals into floats. A summary can hold no NaN or infinity.
    told = json.dumps([header.get("origin"), header.get("notes")], default=float)
    origin, notes = json.loads(told, parse_constant=lambda _: None)
    try:
        trace = rows.trace(header.get("hassessions") is True, is_cut=count == hints.limit)
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from None
    stream = _stream(header, f"{table.path}, line 1")
    if not (stream and (trace.has_sessions if stream.sessions else trace.has_turns)):
        stream = None
    with errors_in(f"{table.path}, line 1"):
        clients = _whole(header, "max_concurrency", 1, MAX_REQUESTS) if "maxconcurrency" in header else None
    sessions = f", with sessions: {trace.num_sessions:,}" * trace.has_sessions
    return Source(
        trace.by_think_times() if stream else trace,
        table.path.name,
        header.get("standin") is True,
        {"format": "jsim", "skipped": 0, "origin": origin if isinstance(origin, dict) else {}},
        [f"when {table.path.name} was made: {note}" for note in notes] if isinstance(notes, list) else [],
        bool(rows.timed),
        f"{table.path} is read as jsim's own format, version {version}{sessions}.",
        str(header.get("imagesfor") or ""),
        stream=stream,
        max_concurrency=clients,
        pauses_include_replies=header.get("pausesincludereplies") is True,
        without_effect={"trace_format": f"{table.path.name} names its own format"},
    )


def _stream(header: Record, where: str) -> Stream | None:
    if (stream := header.get("stream")) is None:
        return None
    if not isinstance(stream, dict) or stream.keys() - Stream._fields:
        raise InputError(
            f"{where}: stream must be an object with request_rate or sessions, not {shown(stream)}."
        )
    if (sessions := stream.get("sessions")) is not None:
        if type(sessions) is not int or not 1 <= sessions <= MAX_SESSIONS or stream.get("request_rate"):
            raise InputError(f"{where}: sessions must be from 1 to {MAX_SESSIONS:,}, with no request_rate.")
        return Stream(sessions=sessions)
    if (rate := stream.get("request_rate")) is None:
        return Stream()
    if type(rate) not in (int, Decimal) or not 1e-6 <= rate <= 1e9:
        raise InputError(f"{where}: request_rate must be a number from 1e-06 to 1e+09, not {shown(rate)}.")
    return Stream(float(rate))


class _Rows:
    def __init__(self, *, in_any_order: bool) -> None:
        self.builder, self._in_any_order = TraceBuilder(), in_any_order
        self.timed: bool | None = None
        self._segments: dict[tuple[Segment, int | str], int] = {}
        self._awaited: dict[int, list[int]] = {}
        self._system_len: dict[int, int] = {}

    def trace(self, has_sessions: bool, *, is_cut: bool) -> Trace:
        """If the file `is_cut` by `--num-requests`, a turn does not wait for those that were left out."""
        trace, joins = self.builder.build(), {}
        for row, named in self._awaited.items():
            kept = [each for each in named if each < len(trace)]
            if kept != named and not is_cut:
                raise InputError(f"request {row} comes after {max(named)}, and there are {len(trace):,}.")
            trace.parent[row] = kept[0] if kept else NO_PARENT
            if not kept and trace.arrival_ns[row] == UNTIMED:
                trace.arrival_ns[row] = 0
            if len(kept) > 1:
                joins[row] = kept[1:]
        has_sessions |= trace.has_sessions
        trace = replace(trace, has_sessions=has_sessions, joins=joins, system_len=self._system_len)
        try:
            openers = trace.openers()
        except CycleError as error:
            raise InputError(f"the requests {shown(error.args[1][1:])} wait for one another.") from None
        for row, others in joins.items():
            if any(openers[each] != openers[row] for each in others):
                raise InputError(f"request {row} comes after requests of different conversations.")
        return trace

    def add(self, record: Record) -> None:
        for key in record.keys() - _KEYS:
            raise unknown("field", key, _FIELDS)
        input_len, output_len = (_whole(record, name, 1, MAX_TOKENS) for name in ("input_len", "output_len"))
        row, parent = len(self.builder), NO_PARENT
        time_ns = _whole(record, "arrival_ns", 0, 2**63 - 1) if "arrivalns" in record else None
        if "after" in record:
            self._awaited[row] = _after(record["after"], row, MAX_REQUESTS if self._in_any_order else row)
            parent = self._awaited[row][0]
        else:
            self.timed = "arrivalns" in record if self.timed is None else self.timed
            if "thinkns" in record or self.timed != ("arrivalns" in record):
                raise InputError(
                    "give arrival_ns for all first turns or for none, and think_ns only with after."
                )
        if "systemlen" in record:
            self._system_len[row] = _whole(record, "system_len", 0, input_len)
        images = record.get("images", [])
        if isinstance(images, list):
            check_images(len(images))
        if not (_are_counts(images) and sum(images) < input_len):
            raise InputError(
                f"images must be token counts that leave some of input_len for text, not {shown(images)}."
            )
        segments = self._path(record.get("prefix", []), input_len + output_len) or ()
        priority = _whole(record, "priority", -MAX_PRIORITY, MAX_PRIORITY, default=0)
        if not isinstance(model := record.get("model", ""), str):
            raise InputError(f"model must be a name in quotes, not {shown(model)}.")
        self.builder.add(
            input_len,
            output_len,
            segments,
            tuple(images),
            arrival_ns=time_ns,
            parent=parent,
            think_ns=_whole(record, "think_ns", 0, _MOST_NS, default=0),
            priority=priority,
            model=model.strip(),
        )

    def _path(self, pieces: Any, most: int) -> list[Segment]:
        """A name counts only after the same pieces, so no file can make unlike prefixes equal."""
        if not (
            isinstance(pieces, list) and all(map(_is_piece, pieces)) and sum(n for _, n in pieces) <= most
        ):
            raise InputError(
                f"prefix must be [name, tokens] pairs within the request's tokens, not {shown(pieces)}."
            )
        path = [(-1, 0)]
        for name, length in pieces:
            segment = self._segments.setdefault((path[-1], name), len(self._segments))
            path.append((segment, path[-1][1] + length))
        return path[1:]


def _after(value: Any, row: int, limit: int) -> list[int]:
    rows = value if isinstance(value, list) and value else [value]
    if not all(type(each) is int and 0 <= each < limit and each != row for each in rows):
        which = "an earlier" if limit == row else "another"
        raise InputError(f"after must be {which} request's number, or a list of those, not {shown(value)}.")
    return list(dict.fromkeys(rows))


def _whole(record: Record, name: str, least: int, most: int, default: int | None = None) -> int:
    value = record.get(column_key(name), default)
    if type(value) is not int or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {shown(value)}.")
    return value


def _are_counts(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int and value > 0 for value in values)


def _is_piece(piece: Any) -> bool:
    match piece:
        case [name, tokens]:
            return type(name) in (int, str) and type(tokens) is int and tokens > 0
    return False
