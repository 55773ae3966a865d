"""A trace's sessions: which reply each turn waits for, and the pause that followed that reply."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jsim.config.limits import MAX_SPAN_S
from jsim.errors import InputError
from jsim.traces import cells
from jsim.traces.formats import Format
from jsim.traces.names import session_column
from jsim.traces.rows import Batch, column_key, shown
from jsim.traces.times import UNITS, Seconds, named_unit
from jsim.traces.trace import NO_PARENT, UNTIMED, Counts, Trace
from jsim.units import NS_PER_S

Agent = tuple[int, ...]
"""The main agent of a session is `()`, a sub-agent of that `(3,)`, and one of the sub-agent's `(3, 1)`."""

_NO_SESSION = ("-", "-1", "n/a", "na", "#n/a", "<na>", "unknown", "undefined")
_WHOLE = re.compile(r"(-?\d+)[.,]0+").fullmatch
_IS_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+").fullmatch


class _Turn(NamedTuple):
    session: Hashable
    is_timed: bool
    number: int
    """Orders the turns that have one time."""
    delay_ns: int | None
    duration_ns: int | None
    agent: Agent


class Sessions:
    """Rows with one id in a column are the turns of a session, in the order of their times."""

    def __init__(self, format: Format, named: Mapping[str, str], time_unit: str | None) -> None:
        self._format, self._named, self._time_unit = format, named, time_unit
        self._turns: dict[int, _Turn] = {}  # by row
        self._first_rows: dict[Hashable, int] = {}
        self._read_from: dict[str, str] = {}  # by role
        self.pauses_include_replies = False
        """Once `linked`: whether any is from one turn's start to the next one's, for want of a duration."""

    def __bool__(self) -> bool:
        return bool(self._turns)

    def extend(self, batch: Batch, first_row: int) -> Sequence[int] | None:
        """Returns the batch's rows that must have a time, or None for all. A later turn need have none."""
        if not (sessions := self._sessions(batch)):
            return None
        times = batch.column(column_key(self._format.time or ""))
        delays, numbers = self._delays(batch), self._numbers(batch)
        durations, agents, timed = self._spans_ns(batch, "duration"), batch.column("agent"), []
        for index, session in enumerate(sessions):
            row, is_timed = first_row + index, True
            if session is not None:
                is_later = self._first_rows.setdefault(session, row) != row
                is_timed = not (is_later and self._format.time and cells.is_blank(times[index]))
                agent = agents[index] if type(agents[index]) is tuple else ()
                turn = _Turn(session, is_timed, numbers[index], delays[index], durations[index], agent)
                self._turns[row] = turn
            if is_timed:
                timed.append(index)
        return timed

    def pass_over(self, batch: Batch) -> None:
        """Is shown every row, including the failed ones that `extend` will not get."""

    def _sessions(self, batch: Batch) -> Sequence[Hashable]:
        if not (name := self._column("session", batch)):
            return ()
        if any(isinstance(value, list | dict) for value in batch.column(column_key(name))):
            if "session" in self._named:
                raise InputError(f"{name} holds lists or objects, and not ids. Name another column.")
            return ()  # such as the messages of a `conversation`
        self._read_from["session"] = name
        return batch.read(name, _session_id)

    def _column(self, role: str, batch: Batch) -> str | None:
        time = column_key(self._format.time or "")  # which may be named `elapsed_s`
        names = {key: name for key, name in batch.table.names.items() if key != time}
        return session_column(role, names, self._named)

    def _numbers(self, batch: Batch) -> Sequence[int]:
        with suppress(InputError):  # a log's `turn` may be anything
            if name := self._column("turn", batch):
                return cells.counts(batch, name)
        return [0] * len(batch.places)

    def _delays(self, batch: Batch) -> Sequence[int | None]:
        """Only a turn without a time depends on its delay, and so only there is a bad one refused."""
        delays = self._spans_ns(batch, "delay")
        if name := self._column("delay", batch):
            times = batch.column(column_key(self._format.time or ""))
            is_known = self._unit("delay", name, batch)
            for index, value in enumerate(batch.column(column_key(name))):
                if delays[index] is None and cells.is_blank(times[index]) and not cells.is_blank(value):
                    fault = "must be a length of time" if is_known else "has no stated unit"
                    raise batch.error(
                        index, f"{name}, {shown(value)}, {fault}. Give numbers, and --trace-time-unit."
                    )
        return delays

    def _spans_ns(self, batch: Batch, role: str) -> Sequence[int | None]:
        if not ((name := self._column(role, batch)) and (unit := self._unit(role, name, batch))):
            if name and role in self._named:
                raise InputError(f"{name} has no stated unit. Give --trace-time-unit s, ms, us or ns.")
            return [None] * len(batch.places)
        spans = [_span_ns(value, unit) for value in batch.column(column_key(name))]
        if any(span is not None for span in spans):
            self._read_from[role] = f"{name} in {UNITS[unit][0]}"
        return spans

    def _unit(self, role: str, name: str, batch: Batch) -> str | None:
        """That of its name, or else the times'. A log's `latency` is often in another, and is not guessed."""
        format = self._format
        if any(isinstance(value, Seconds) for value in batch.column(column_key(name))):
            return "s"
        if unit := named_unit(name):
            return unit
        if role == "duration" and role not in self._named:
            return format.time_unit if column_key(name) == column_key(format.duration or "") else None
        aiperfs = "ms" if column_key(format.input) == "inputlength" else None
        return self._time_unit or named_unit(format.time or "") or format.time_unit or aiperfs

    def all_times(self, times_ns: Counts, num_rows: int) -> Counts:
        """From those of the rows that have one. Any other takes that of the row before it in its session."""
        untimed = [row for row, turn in self._turns.items() if not turn.is_timed]
        if not untimed:
            return times_ns
        times, latest = np.zeros(num_rows, np.int64), dict[Hashable, int]()
        times[np.delete(np.arange(num_rows), untimed)] = times_ns
        for row, turn in self._turns.items():
            times[row] = latest[turn.session] = times.item(row) if turn.is_timed else latest[turn.session]
        return times

    def linked(self, trace: Trace) -> Trace:
        """The trace, made with `all_times`, with each later turn tied to the replies that it waits for."""
        turns, times = self._turns, trace.arrival_ns.tolist()
        ends = {row: times[row] + (turn.duration_ns or 0) for row, turn in turns.items()}
        order = sorted(turns, key=lambda row: (times[row], turns[row].number))
        arrival_ns, think_ns, parents = trace.arrival_ns.copy(), trace.think_ns.copy(), trace.parent.copy()
        joins, by_delays = {}, "delay" in self._read_from and not self._format.time
        for row, (parent, *others) in self._awaited(order, times, ends):
            turn, parents[row] = turns[row], parent
            if others:
                joins[row] = tuple(others)
            replied_ns = max(ends[each] for each in (parent, *others))
            if by_delays or not turn.is_timed:
                arrival_ns[row], think_ns[row] = UNTIMED, turn.delay_ns or 0
                ends[row] = replied_ns + (turn.delay_ns or 0) + (turn.duration_ns or 0)
            elif turn.delay_ns is not None:
                think_ns[row] = turn.delay_ns
            elif times[row] > replied_ns:
                think_ns[row] = times[row] - replied_ns
                self.pauses_include_replies |= turns[parent].duration_ns is None
        return replace(
            trace, arrival_ns=arrival_ns, think_ns=think_ns, parent=parents, joins=joins, has_sessions=True
        )

    def _awaited(
        self, order: Sequence[int], times: Sequence[int], ends: Mapping[int, int]
    ) -> Iterator[tuple[int, Sequence[int]]]:
        """Each later turn, with its parent and then any other rows that it waits for.

        A sub-agent follows the reply that started it. That agent's first turn after the sub-agent's recorded
        end waits for it:

            main   1 ──┬──────────┬─ 2
            sub        ├─ a ─ b ──┤
            sub        └─ c ──────┘
        """
        turns = self._turns
        last_rows = {(turns[row].session, turns[row].agent): row for row in order}
        latest: dict[tuple[Hashable, Agent | None], int] = {}  # under None, of any agent
        unjoined: dict[tuple[Hashable, Agent], list[int]] = {}
        for row in order:
            session, agent = key = turns[row].session, turns[row].agent
            sources = (latest.get((session, each), NO_PARENT) for each in (agent, agent[:-1], None))
            parent = next((each for each in sources if each != NO_PARENT), NO_PARENT)
            joined = [each for each in unjoined.get(key, ()) if ends[each] <= times[row]]
            if joined:
                unjoined[key] = [each for each in unjoined[key] if each not in joined]
            if parent != NO_PARENT:
                yield row, [parent, *(each for each in joined if each != parent)]
            latest[key] = latest[session, None] = row
            if agent and last_rows[key] == row:
                unjoined.setdefault((session, agent[:-1]), []).append(row)

    def description(self, trace: Trace) -> str:
        count, roles = trace.num_sessions, self._read_from
        parts = [f"{count:,} session{'s' * (count > 1)} by {roles['session']}"]
        parts += [f"{role}s from {roles[role]}" for role in ("delay", "duration") if role in roles]
        return ", ".join(parts)


class WekaSessions(Sessions):
    def _sessions(self, batch: Batch) -> Sequence[Hashable]:
        self._read_from["session"] = "record"
        return batch.column("session")

    def _column(self, role: str, batch: Batch) -> str | None:
        """Its `think_time` leaves out the sub-agents."""
        return self._format.duration if role == "duration" else None


class BailianSessions(Sessions):
    """Each request has an id, and names the one before it. Two may follow the same one."""

    def __init__(self, format: Format, named: Mapping[str, str], time_unit: str | None) -> None:
        super().__init__(format, named, time_unit)
        self._parents: dict[Hashable, Hashable] = {}

    def pass_over(self, batch: Batch) -> None:
        self._parents.update(zip(_chats(batch, "chat_id"), _chats(batch, "parent_chat_id"), strict=True))

    def _sessions(self, batch: Batch) -> Sequence[Hashable]:
        self._read_from["session"] = "parent_chat_id"
        return _chats(batch, "chat_id")

    def _awaited(
        self, order: Sequence[int], times: Sequence[int], ends: Mapping[int, int]
    ) -> Iterator[tuple[int, Sequence[int]]]:
        rows: dict[Hashable, int] = {}
        for row in order:
            chat, passed = self._turns[row].session, set[Hashable]()
            parent = self._parents.get(chat)
            while parent is not None and parent not in rows and parent not in passed:  # it failed
                passed.add(parent)
                parent = self._parents.get(parent)
            if parent in rows:
                yield row, [rows[parent]]
            rows[chat] = row


def sessions_for(format: Format, named: Mapping[str, str], time_unit: str | None) -> Sessions:
    """A column that the user names, or `session=none`, takes the place of a format's own way."""
    kinds = {} if "session" in named else {"weka": WekaSessions, "bailian": BailianSessions}
    return kinds.get(format.name, Sessions)(format, named, time_unit)


def _chats(batch: Batch, name: str) -> list[Hashable]:
    """Their ids count within a file."""
    return [each and (batch.table.path, each) for each in batch.read(name, _session_id)]


def _session_id(value: object) -> str | None:
    """7, "7" and 7.0 are one, since pandas gives a column with blanks fractions."""
    text = str(value).strip()
    if _IS_ROUNDED(text):
        raise InputError(
            f"the session {text} was rounded and has lost its digits, so unlike sessions would be taken as "
            "one. Use the file from before it was saved again, or give --trace-columns session=none."
        )
    if cells.is_blank(text) or (text := whole[1] if (whole := _WHOLE(text)) else text).lower() in _NO_SESSION:
        return None
    return text


def _span_ns(value: object, unit: str) -> int | None:
    """None unless it is a length of time."""
    try:
        ns = round(cells.number(value) * UNITS[unit][1])
    except ValueError:
        return None
    return ns if 0 <= ns <= MAX_SPAN_S * NS_PER_S else None
