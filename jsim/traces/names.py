"""The usual names of a table's columns, and those that `--trace-columns` gives."""

import re
from collections.abc import Mapping, Sequence

from jsim.errors import InputError, unknown
from jsim.traces.rows import RowReader, column_key

SESSION_ROLES = ("session", "turn", "delay", "duration")
_ROLES = (
    *("input", "output", "time", "ids", "images", "priority", "model", "cached", "reasoning", "total"),
    *SESSION_ROLES,
)
_LENGTH = (
    r"(usage)?(num|n)?(({0})(tokens?|toks?)?(lens?|lengths?|count)?(tokens)?|({1})tokens|tokens({0}|{2}))"
)
_USUAL = {
    "input": re.compile(_LENGTH.format("input|prompt|prefill|context", "request", "in") + "|isl"),
    "output": re.compile(
        _LENGTH.format("output|completion|decode|generated|generation|candidates", "response", "out") + "|osl"
    ),
    "ids": re.compile("hashids|blockhashes|inputtokids"),
    "images": re.compile("numimages|imagecount"),
}
_UNIT = "((in)?([mun]?s|secs?|(milli|micro|nano)?seconds))?"
_OF_SESSIONS = {
    "session": (
        "session(id|uuid|key)",
        "(conversation|conv|chat|dialog|dialogue|thread)(id|uuid)",
        "(?!parent).*(session|conversation)id",
        "session|conversation",
    ),
    "turn": ("(turn|round)(id|idx|index|no|num|number)?",),
    "delay": (f"(delay|think(time)?|pause){_UNIT}",),
    "duration": (f"(apitime|elapsed(time)?|(e2e|request)?(latency|duration)|e2el?|responsetime){_UNIT}",),
}
"""The usual names by role, the surest first."""
_OF_MODELS = ("model", "model(name|id)", "(message|request|response|body|genairequest)model")
_SAYS_COUNT = re.compile("tok|len|count|sl$").search
_IS_DETAIL = re.compile("cache|details|cost|price|limit").search
_OBJECT_END = re.compile(r"\.|usage_?(?:metadata)?", re.IGNORECASE)


def parse_columns(text: str | None) -> dict[str, str]:
    """`input=NAME,output=NAME,...`"""
    columns = {}
    for part in filter(str.strip, (text or "").split(",")):
        role, _, name = (each.strip() for each in part.partition("="))
        if role not in _ROLES:
            raise unknown("role in --trace-columns", role, _ROLES)
        if not column_key(name):
            raise InputError(f"--trace-columns needs a column's name after {role}=.")
        columns[role] = name
    return columns


def check_present(named: Mapping[str, str], table: RowReader) -> None:
    for role, stated in named.items():
        for name in stated.split("+") if role in ("cached", "reasoning") else [stated]:
            if name != "none" and column_key(name) not in table.names:
                raise no_column(role, table, name.strip())


def no_column(role: str, table: RowReader, name: str = "") -> InputError:
    return InputError(
        f"{table.path} has no {name or role} column. It has: {', '.join(table.names.values())}. Choose with "
        f"--trace-columns {role}=NAME."
    )


def nesting(name: str) -> tuple[str, str]:
    """The keys of the objects around a field, and its own.

    message.usage.input_tokens -> messageusage, inputtokens
    """
    field = column_key(_OBJECT_END.split(name)[-1])
    return column_key(name).removesuffix(field), field


def usual_names(role: str, names: Mapping[str, str]) -> list[str]:
    """Those that may have the role. Beside `prompt_tokens`, `prompt` is the text."""
    is_usual = _USUAL[role].fullmatch
    plain = [key for key in names if is_usual(key)]
    nested = (
        key
        for key, name in names.items()
        if is_usual(field := nesting(name)[1]) and _SAYS_COUNT(field) and not _IS_DETAIL(key)
    )
    return [names[key] for key in list(filter(_SAYS_COUNT, plain)) or list(nested) or plain]


def usual_name(role: str, table: RowReader) -> str:
    """As `--trace-columns` would give it."""
    first, *others = usual_names(role, table.names) or ["none"]
    if others:
        raise InputError(
            f"{table.path}: {' and '.join([first, *others])} may each be the {role} column. Choose with "
            f"--trace-columns {role}=NAME."
        )
    return first


def session_column(role: str, names: Mapping[str, str], named: Mapping[str, str]) -> str | None:
    """The column with one of the `SESSION_ROLES`, if any."""
    return _column(named.get(role), _OF_SESSIONS[role], names)


def model_column(names: Mapping[str, str], named: Mapping[str, str]) -> str | None:
    return _column(named.get("model"), _OF_MODELS, names)


def _column(stated: str | None, usual: Sequence[str], names: Mapping[str, str]) -> str | None:
    if stated:
        return None if stated == "none" else stated
    return next((name for each in usual for key, name in names.items() if re.fullmatch(each, key)), None)


def is_header(keys: list[str], named: Mapping[str, str]) -> bool:
    lengths = {column_key(named[role]) for role in ("input", "output") if role in named}
    return len(keys) > 1 and bool(lengths & set(keys) or usual_names("input", {key: key for key in keys}))
