"""From the batches of a trace in a flat format to its requests, and what must be said of them."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from jsim.config.limits import MAX_TOKENS
from jsim.errors import InputError
from jsim.traces import cells
from jsim.traces.block_ids import BlockIds
from jsim.traces.formats import Format, unit_doubt
from jsim.traces.model_column import ModelColumn
from jsim.traces.names import parse_columns, session_column
from jsim.traces.rows import Batch, column_key, shown
from jsim.traces.sessions import sessions_for
from jsim.traces.times import UNITS, Dates, Holds, Numbers, Seconds, Times, kind_of, named_unit, unix_unit
from jsim.traces.trace import MAX_IMAGES, MAX_PRIORITY, Counts, Source, Trace, check_count
from jsim.traces.usage import Usage

_GIVE_UNIT = "Give --trace-time-unit s, ms, us or ns."


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the user has said of a trace."""

    format: str | None = None
    columns: str | None = None
    time_unit: str | None = None
    block_size: int | None = None
    image_tokens: int = 0
    limit: int | None = None
    run: int | None = None

    @cached_property
    def named(self) -> dict[str, str]:
        """`columns`, by their roles."""
        return parse_columns(self.columns)


class Columns:
    def __init__(self, path: Path, format: Format, hints: Hints) -> None:
        if hints.block_size and not format.ids:
            raise InputError("--trace-block-size is for traces with hash_ids, and this format has none.")
        if hints.image_tokens and not format.images:
            raise InputError("--image-tokens is for traces that count images, and this one does not.")
        self.format, self._path, self._hints = format, path, hints
        self._skipped = self._num_images = 0
        self._usage = Usage(format, hints.named)
        self._ids = BlockIds(format.ids or "", format.block_size, hints.block_size)
        self._sessions = sessions_for(format, hints.named, hints.time_unit)
        self._models = ModelColumn(hints.named)
        self._system_len: dict[int, int] = {}
        self._times: Times | None = None
        self._unit_is_assumed = False
        self._lengths = array("q"), array("q")
        self._priorities, self._priority_fault = array("q"), ""
        self._images: list[Sequence[int]] = []
        self._first_rows: dict[Path, int] = {}

    def __len__(self) -> int:
        return len(self._lengths[0])

    def extend(self, batch: Batch) -> None:
        format, (inputs, outputs) = self.format, self._usage.lengths(batch)
        has_delays = session_column("delay", batch.table.names, self._hints.named)
        if self._hints.time_unit and not (format.time or has_delays or len(self)):
            raise InputError(f"{self._path} has no time column. Name it with --trace-columns time=NAME.")
        self._sessions.pass_over(batch)
        if not (all(inputs) and all(outputs)):  # a failed request may lack any of its other values
            kept = [n for n, lengths in enumerate(zip(inputs, outputs, strict=True)) if all(lengths)]
            self._skipped += len(inputs) - len(kept)
            batch, inputs, outputs = batch.only(kept), [inputs[n] for n in kept], [outputs[n] for n in kept]
        if not inputs:
            return
        check_count(len(self) + len(inputs))
        self._first_rows.setdefault(batch.table.path, len(self))
        timed = self._sessions.extend(batch, len(self))
        if format.time and (timed is None or timed):
            rows = batch if timed is None else batch.only(timed)
            self._times = self._times or self._choose_times(rows, format.time)
            self._times.extend(rows)
        if format.name == "weka":
            lengths = cells.counts(batch, "system_len", blank=0)
            self._system_len |= {row: length for row, length in enumerate(lengths, len(self)) if length}
        if format.ids:
            self._ids.extend(batch, inputs)
        if format.images:
            inputs = self._read_images(batch, format.images, inputs)
        if format.priority and not self._priority_fault:
            self._read_priorities(batch, format.priority)
        self._models.extend(batch)
        self._lengths[0].extend(inputs)
        self._lengths[1].extend(outputs)

    def _choose_times(self, batch: Batch, name: str) -> Times:
        kind = kind_of(first := batch.column(column_key(name))[0])
        if isinstance(first, Seconds):
            if self._hints.time_unit:
                raise InputError(f"{name} holds timedeltas, which have a unit. Leave out --trace-time-unit.")
            return Numbers(name, "s", batch)
        told = self._hints.time_unit or named_unit(name) or (kind is Holds.UNIX_TIMES and unix_unit(first))
        unit = told or self.format.time_unit
        if kind in (Holds.DATES, Holds.DAYS, Holds.CLOCKS) or (kind is Holds.OTHER and not unit):
            return Dates(name, self.format.day, batch)
        if not unit:
            raise batch.error(0, f"{name} is {shown(first)} in no stated unit. {_GIVE_UNIT}")
        self._unit_is_assumed = not (told or self._hints.format)
        return Numbers(name, unit, batch)

    def _read_images(self, batch: Batch, name: str, inputs: Sequence[int]) -> Sequence[int]:
        counts, each = cells.counts(batch, name, most=MAX_IMAGES), self._hints.image_tokens
        self._num_images += sum(counts)
        totals = [length + count * each for length, count in zip(inputs, counts, strict=True)]
        if (longest := max(totals)) > MAX_TOKENS:
            message = f"with its images the prompt has {longest:,} tokens, and the limit is {MAX_TOKENS:,}."
            raise batch.error(totals.index(longest), message)
        if each:
            if self._ids:
                raise InputError("--image-tokens cannot be used with a trace that has ids.")
            self._images += [(each,) * count for count in counts]
        return totals

    def _read_priorities(self, batch: Batch, name: str) -> None:
        """A log's own `priority`, such as "high", is passed over aloud, unless the user has named it."""
        try:
            self._priorities.extend(cells.counts(batch, name, 0, MAX_PRIORITY, -MAX_PRIORITY))
        except InputError as error:
            if "priority" in self._hints.named:
                raise
            self._priorities, self._priority_fault = array("q"), f"{error} The column is ignored."

    def source(self) -> Source:
        """After the checks that need all of the rows."""
        path, format, ids, times = self._path, self.format, self._ids, self._times
        sessions, times_ns = self._sessions, np.zeros(len(self), np.int64)
        if times:
            times_ns = sessions.all_times(times.nanoseconds("time" in self._hints.named), len(self))
        ids.check_given_size(path)
        if format.name != "weka":  # it is told by more than names, and says where its ids count
            self._check_unit(times_ns)
            self._check_shards(times_ns)
        trace = Trace.of(times_ns, *self._lengths, ids.segments, self._images, priority=self._priorities)
        trace = self._models.added_to(trace)
        if sessions:
            trace = replace(sessions.linked(trace), system_len=self._system_len)
        details = {"format": format.name, "skipped": self._skipped}
        if self._num_images:
            details["images_counted"] = self._num_images
        source = Source(trace, path.name, False, details, self._notes(), timed=bool(times))
        return replace(
            source,
            reading=self._reading(trace),
            without_effect=self._without_effect(),
            pauses_include_replies=sessions.pauses_include_replies,
        )

    def _reading(self, trace: Trace) -> str:
        parts = [self._usage.description(), self._times.description if self._times else "no times"]
        if self._ids:
            parts.append(f"{self._ids.name} of {self._ids.size:,} tokens each")
        if self._sessions:
            parts.append(self._sessions.description(trace))
        if self._models.description:
            parts.append(self._models.description)
        return f"{self._path} is read as {self.format.name}: {', '.join(parts)}."

    def _without_effect(self) -> dict[str, str]:
        name = self._path.name
        reasons = {"trace_run": f"{name} is no benchmark's result"}
        if isinstance(self._times, Dates) and not self._sessions:
            reasons["trace_time_unit"] = f"the times in {name} are dates"
        if not self._ids:
            reasons["trace_block_size"] = f"{name} has no {self._ids.name}"
        return reasons

    def _check_unit(self, times_ns: Counts) -> None:
        format = self.format
        if self._unit_is_assumed and (doubt := unit_doubt(format, times_ns, bool(self._ids))):
            raise InputError(
                f"{self._path} has the names of the format {format.name}, whose {format.time} is in "
                f"{UNITS[str(format.time_unit)][0]}, but {doubt}. {_GIVE_UNIT}"
            )

    def _check_shards(self, times_ns: Counts) -> None:
        """Ids count within a file, which would lose the hits between the shards of one trace."""
        files = np.split(times_ns, list(self._first_rows.values())[1:])
        spans = sorted((each.min(), each.max()) for each in files)
        if self._ids and spans[0][0] < spans[-1][0] and all(a[1] <= b[0] for a, b in pairwise(spans)):
            raise InputError(
                f"the files of {self._path} follow one another in time, and it is not clear whether their "
                f"{self._ids.name} mean the same. If they are shards of one trace, concatenate them. If not, "
                "run them one at a time."
            )

    def _notes(self) -> list[str]:
        name, notes = self._path.name, [each for each in (self.format.note, self._priority_fault) if each]
        if self._skipped:
            notes.append(f"{name}: rows with no prompt or no output were skipped: {self._skipped:,}.")
        if self._num_images and not self._hints.image_tokens:
            notes.append(
                f"{name} counts {self._num_images:,} images and gives no sizes, so its prompts are "
                "taken as all text. --image-tokens adds so many for each image."
            )
        notes += self._ids.notes(self._path)
        return notes
