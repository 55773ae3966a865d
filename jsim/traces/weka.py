"""WEKA's coding-agent traces: a JSON object for each session, with its requests and sub-agents inside."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from jsim.traces.cells import number
from jsim.traces.rows import RecordReader, column_key, keyed, shown
from jsim.traces.sessions import Agent

_CLOCK_ERROR_S = Decimal(2)
"""A request's time is cut to whole seconds, and a tool takes a moment to start."""


def flattened(sessions: RecordReader) -> RecordReader:
    """A row for each request, with its `session` and `agent`, and the `scope` of its ids."""

    def rows() -> Iterator[dict[str, Any]]:
        for count, (line, session) in enumerate(sessions.records):
            name = str(sessions.path), count
            scope = None if session.get("hashidscope") == "global" else name
            try:
                for request in _requests(session, (), Decimal(0)):
                    model = str(request.get("model"))  # two models share no cache
                    yield request | {
                        "session": name,
                        "scope": (scope, model),
                        "blocksize": session.get("blocksize"),
                    }
            except ValueError as error:
                raise sessions.error(line, f"in this session, {error}") from None

    return RecordReader(sessions.path, enumerate(rows(), 1), "request")


def _requests(agent: dict[str, Any], name: Agent, start_s: Decimal) -> Iterator[dict[str, Any]]:
    """A sub-agent is no request. It holds some, whose times count from its own."""
    entries = agent.get("requests")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("requests must be a list of objects.")
    system_len, reply_end_s = int(_stated(agent, "tooltokens") + _stated(agent, "systemtokens")), start_s
    for index, entry in enumerate(map(keyed, entries)):
        try:
            time_s = start_s + number(entry.get("t"))
        except ValueError:
            raise ValueError(f"t must be a number of seconds, not {shown(entry.get('t'))}.") from None
        if column_key(str(entry.get("type"))) == "subagent":
            yield from _requests(entry, (*name, index), _start_s(entry, time_s, reply_end_s))
            continue
        opens_with_it = 0 < system_len <= _stated(entry, "in")
        yield entry | {"t": time_s, "agent": name, "systemlen": system_len * opens_with_it}
        system_len, reply_end_s = system_len * (not opens_with_it), time_s + _stated(entry, "apitime")


def _start_s(agent: dict[str, Any], time_s: Decimal, reply_end_s: Decimal) -> Decimal:
    """In WEKA's own files a sub-agent's `t` is its end: less its duration, it is the end of the reply that
    started it. Where that does not hold, `t` is its start."""
    start_s = time_s - _stated(agent, "durationms") / 1000
    return start_s if abs(start_s - reply_end_s) < min(_CLOCK_ERROR_S, time_s - reply_end_s) else time_s


def _stated(entry: dict[str, Any], key: str) -> Decimal:
    """0 unless it is a number above that."""
    with suppress(ValueError):
        return max(number(entry.get(key)), Decimal(0))
    return Decimal(0)
