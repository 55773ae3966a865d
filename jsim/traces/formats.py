"""The published trace formats: their columns, and what the values in them mean."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from jsim.errors import InputError, unknown
from jsim.traces.rows import Table, column_key

DATES = "date"


@dataclass(frozen=True)
class Format:
    input: str
    output: str
    time: str | None = None
    time_unit: str | None = None
    """A key of `times.UNITS`, or `DATES`. None if the values must tell."""
    time_optional: bool = False
    ids: str | None = None
    block_size: int | None = None
    """The tokens that one id stands for."""
    images: str | None = None
    sign: str | None = None
    """A column that tells it from a later format with the same names."""
    note: str = ""


FORMATS = {
    "bailian": Format(
        "input_length",
        "output_length",
        "timestamp",
        "s",
        ids="hash_ids",
        block_size=16,
        sign="parent_chat_id",
    ),
    "mooncake": Format("input_length", "output_length", "timestamp", "ms", ids="hash_ids", block_size=512),
    "ragpulse": Format(
        "input_length",
        "output_length",
        "timestamp",
        "s",
        note="RAGPulse's chunks have their lengths in other files, so its prompts share nothing here.",
    ),
    "weka": Format("in", "out", "t", "s", ids="hash_ids"),
    "azure-multimodal": Format(
        "ContextTokens", "GeneratedTokens", "TIMESTAMP", DATES, images="NumImages", sign="NumImages"
    ),
    "azure": Format("ContextTokens", "GeneratedTokens", "TIMESTAMP", DATES),
    "burstgpt": Format("Request tokens", "Response tokens", "Timestamp", "s", sign="Log Type"),
    "vidur": Format("num_prefill_tokens", "num_decode_tokens", "arrived_at", "s", time_optional=True),
    "llmservingsim": Format(
        "input_toks", "output_toks", "arrival_time_ns", "ns", ids="input_tok_ids", block_size=1
    ),
}
FORMAT_NAMES = (*FORMATS, "table", "jsim")

_LENGTH = (
    r"(usage)?(num|n)?(({0})(tokens?|toks?)?(lens?|lengths?|count)?(tokens)?|({1})tokens|tokens({0}|{2}))"
)
_RECOGNISED = {
    "input": re.compile(_LENGTH.format("input|prompt|prefill|context", "request", "in") + "|isl"),
    "output": re.compile(
        _LENGTH.format("output|completion|decode|generated|generation", "response", "out") + "|osl"
    ),
    "time": re.compile(
        r"(arrival|arrived|start|request|received|logged|created|send|sent|submit)?(time|timestamp|at|ts|date|datetime)?"
        r"(in)?(?P<unit>s|sec|secs|seconds|ms|millis|milliseconds|us|µs|micros|microseconds|ns|nanoseconds)?"
    ),
    "ids": re.compile("hashids|blockhashes"),
    "images": re.compile("numimages|imagecount"),
}
_NO_TIMES = re.compile(r"|at|in|s|ms|us|ns|request|requests|requesttime.*|sent|send")
_UNIT_STARTS = {"ms": ("ms", "mil"), "us": ("us", "µs", "mic"), "ns": ("n",), "s": ("s",)}


def parse_columns(text: str | None) -> dict[str, str]:
    """`input=NAME,output=NAME,...`"""
    columns = {}
    for part in filter(str.strip, (text or "").split(",")):
        role, _, name = (each.strip() for each in part.partition("="))
        if role not in _RECOGNISED:
            raise unknown("role in --trace-columns", role, _RECOGNISED)
        if not column_key(name):
            raise InputError(f"--trace-columns needs a column's name after {role}=.")
        columns[role] = name
    return columns


def is_header(keys: list[str], columns: Mapping[str, str]) -> bool:
    named = [column_key(columns[role]) for role in ("input", "output") if role in columns]
    return any(key in named or _RECOGNISED["input"].fullmatch(key) for key in keys) and len(keys) > 1


def detect(table: Table, first: Mapping[str, Any], columns: Mapping[str, str]) -> str:
    """`first` is the first record, if the file has records."""
    keys = table.names
    if "jsimtrace" in keys:
        return "jsim"
    if isinstance(first.get("requests"), list):
        return "weka"
    if isinstance(first.get("hashids"), dict):
        return "ragpulse"
    if columns:
        return "table"
    for name, each in FORMATS.items():
        wanted = [each.input, each.output, each.sign, each.time if not each.time_optional else None]
        if name != "weka" and all(column_key(column) in keys for column in wanted if column):
            has_other_time = column_key(each.time or "") not in keys and _candidates("time", keys)
            return "table" if has_other_time else name
    return "table"


def table_format(table: Table, columns: Mapping[str, str]) -> Format:
    """For a table of no published format, from the user's names and those that are recognised."""
    found: dict[str, Any] = {}
    for role in _RECOGNISED:
        names = (
            [columns[role]]
            if role in columns
            else [table.names[key] for key in _candidates(role, table.names)]
        )
        if names == ["none"] and role not in ("input", "output"):
            continue
        if len(names) > 1:
            raise InputError(
                f"{table.path}: {' and '.join(names)} may each be the {role} column. Choose with "
                f"--trace-columns {role}=NAME."
            )
        if names and column_key(names[0]) in table.names:
            found[role] = names[0]
        elif names or role in ("input", "output"):
            raise InputError(
                f"{table.path} has no {names[0] if names else role} column. It has: "
                f"{', '.join(table.names.values())}. Choose with --trace-columns {role}=NAME."
            )
    return Format(**found, time_optional=True)


def _candidates(role: str, keys: Collection[str]) -> list[str]:
    found = [key for key in keys if _RECOGNISED[role].fullmatch(key) and not _NO_TIMES.fullmatch(key)]
    # Beside `prompt_tokens`, `prompt` is the text.
    return [key for key in found if role == "time" or re.search("tok|len|count|sl$", key)] or found


def named_unit(name: str) -> str | None:
    """As in `arrival_ms`, `Time (s)` or `timestampMs`."""
    words = re.findall(r"[A-Z]?[a-zµ]+|[A-Z]+", name)
    match = _RECOGNISED["time"].fullmatch(words[-1].lower()) if len(words) > 1 else None
    if not (match and match["unit"] == match[0]):
        return None
    return next(unit for unit, starts in _UNIT_STARTS.items() if match[0].startswith(starts))
