"""The formats of traces: their columns, what the values in them mean, and how each is told."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from jsim.errors import InputError
from jsim.traces.names import SESSION_ROLES, check_present, nesting, no_column, session_column, usual_name
from jsim.traces.rows import Batch, RowReader, column_key, is_benchmark
from jsim.traces.time_column import day_column, time_column
from jsim.traces.trace import Counts
from jsim.units import NS_PER_S, ceil_div, format_seconds

_MS = NS_PER_S // 1000
_FEWEST_FOR_RATE = 8
_MOST_GAP_S = 600
_LEAST_GAP_MS, _LEAST_FRACTIONAL_GAP_MS = 10, 100
"""Milliseconds that are nearer than this look like seconds, which more often have fractions."""
_MOST_WHOLE_GAP_S, _MOST_ROUND_GAP_S = 20, 120
"""Whole seconds that are further apart look like milliseconds. A schedule on half minutes may be slower."""


@dataclass(frozen=True)
class Format:
    input: str = ""
    output: str = ""
    time: str | None = None
    time_unit: str | None = None
    """A key of `times.UNITS`. None if the column's name or its values must tell."""
    day: str | None = None
    """The column of dates, if `time` has only the time of day."""
    time_optional: bool = False
    time_has_fractions: bool = False
    ids: str | None = None
    block_size: int | None = None
    """The tokens that one id stands for."""
    images: str | None = None
    total: str | None = None
    priority: str | None = "priority"
    duration: str | None = None
    """The column of each request's recorded latency, if it is known to have `time_unit`."""
    sign: str | None = None
    """What tells it from a later format with the same names."""
    note: str = ""
    name: str = "table"


_MOONCAKES_NAMES = Format("input_length", "output_length", "timestamp", "s")
_AZURE = Format("ContextTokens", "GeneratedTokens", "TIMESTAMP")
_VIDUR = Format("num_prefill_tokens", "num_decode_tokens", "arrived_at", "s")
FORMATS = {
    "bailian": replace(
        _MOONCAKES_NAMES, time_has_fractions=True, ids="hash_ids", block_size=16, sign="parent_chat_id"
    ),
    "ragpulse": replace(
        _MOONCAKES_NAMES,
        sign="an object for hash_ids",
        note="RAGPulse's chunks have their lengths in other files, so its prompts share nothing here.",
    ),
    "mooncake": replace(_MOONCAKES_NAMES, time_unit="ms", ids="hash_ids", block_size=512),
    "weka": Format("in", "out", "t", "s", ids="hash_ids", duration="api_time", sign="a list of requests"),
    "azure-multimodal": replace(_AZURE, images="NumImages", sign="NumImages"),
    "azure": _AZURE,
    "burstgpt": Format(
        "Request tokens", "Response tokens", "Timestamp", "s", duration="Elapsed time", sign="Log Type"
    ),
    "vidur": replace(_VIDUR, time_optional=True, time_has_fractions=True),
    "llmservingsim": Format(
        "input_toks", "output_toks", "arrival_time_ns", "ns", ids="input_tok_ids", block_size=1
    ),
}
BENCHMARK = "benchmark"
FORMAT_NAMES = (*FORMATS, BENCHMARK, "table", "jsim")


def detect(table: RowReader, named: Collection[str] = ()) -> str:
    """`named` are the roles whose columns the user has named."""
    if "jsimtrace" in table.first:
        return "jsim"
    if is_benchmark(table.names):
        return BENCHMARK
    if isinstance(table.first.get("requests"), list):
        return "weka"
    if isinstance(table.first.get("hashids"), dict):
        return "ragpulse"
    fitting = (name for name, each in FORMATS.items() if not _lacking(table, each, each.sign))
    return "table" if set(named) - {"priority", "model", *SESSION_ROLES} else next(fitting, "table")


def fitted(name: str, rows: Batch, named: Mapping[str, str]) -> Format:
    """The format of that name, with the user's columns, and with those that the rows show."""
    table = rows.table
    check_present(named, table)
    roles = [role for role in ("input", "output", "ids", "images") if name == "table" and role not in named]
    usual = {role: usual_name(role, table) for role in roles}
    format = _with_columns(FORMATS.get(name, Format()), {"name": name, **usual, **named})
    if not (format.input and format.output):
        raise no_column("output" if format.input else "input", table)
    if name == "table" and "total" not in named:
        totals = (nesting(format.input)[0] + field for field in ("totaltokens", "totaltokencount"))
        format = replace(format, total=next(filter(None, map(table.names.get, totals)), None))
    if "time" not in named and column_key(format.time or "") not in table.names:
        taken = [format.input, format.output, format.ids, format.images, format.priority]
        if session_column("session", table.names, named):
            taken += [session_column(role, table.names, named) for role in ("session", "turn", "delay")]
        time = time_column(rows, *taken, named.get("duration"))
        format = replace(format, time=time, time_unit=None)
    return replace(format, day=day_column(rows, format.time)) if format.time else format


def _with_columns(format: Format, columns: Mapping[str, str]) -> Format:
    names = {
        role: None if name == "none" else name for role, name in columns.items() if hasattr(format, role)
    }
    return replace(format, **names)  # type: ignore[arg-type]


def check_joins(format: Format, earlier: Format, rows: Batch) -> None:
    if format.name != earlier.name:
        raise rows.error(0, f"rows from here on are in the format {format.name}, and cannot be joined.")
    for role in ("input", "output", "time", "ids", "images"):
        if column_key(getattr(format, role) or "") != column_key(getattr(earlier, role) or ""):
            raise rows.error(
                0, "rows from here on have other columns than those before, and cannot be joined."
            )


def check_stated(name: str | None, table: RowReader, named: Mapping[str, str]) -> None:
    """That the file is in the format that `--trace-format` names, if any."""
    looks = detect(table)
    if name and name != looks and (difference := _difference(name, looks, table, named)):
        alike = "no published format" if looks == "table" else f"the format {looks}"
        raise InputError(
            f"{table.path} is not in the format {name}: it {difference}. It looks like {alike}. Leave out "
            "--trace-format."
        )


def _difference(name: str, looks: str, table: RowReader, named: Mapping[str, str]) -> str | None:
    if name == "jsim":
        return "lacks the header with jsim_trace"
    if BENCHMARK in (name, looks):
        return f"has {'no ' * (name == BENCHMARK)}totals or lists of whole runs"
    if name == "table":
        return {"jsim": "has a header with jsim_trace", "weka": "has its requests in sessions"}.get(looks)
    stated, other = FORMATS[name], FORMATS.get(looks)
    if name == "weka":
        return f"lacks {stated.sign}"
    if lacking := _lacking(table, _with_columns(stated, named)):
        return f"lacks {' and '.join(lacking)}"
    if not other or other.input != stated.input:
        return None
    if other.sign:
        return f"has {other.sign}"
    return f"lacks {stated.sign}" if "hashids" in table.names and not _first_ids_fit(table, stated) else None


def _first_ids_fit(table: RowReader, format: Format) -> bool:
    ids, length = table.first.get("hashids"), table.first.get(column_key(format.input))
    size = format.block_size
    return bool(size and type(ids) is list and type(length) is int and len(ids) == ceil_div(length, size))


def _lacking(table: RowReader, format: Format, sign: str | None = None) -> list[str]:
    needed = format.input, format.output, None if format.time_optional else format.time, format.images, sign
    return [name for name in needed if name and column_key(name) not in table.names]


def unit_doubt(format: Format, arrival_ns: Counts, has_ids: bool) -> str | None:
    """Why times under a published format's names may not be in its unit. People reuse the names."""
    times = np.unique(arrival_ns)
    if len(times) == 1:
        return None
    gap_s = int(times[-1] - times[0]) / (len(times) - 1) / NS_PER_S
    apart = f"its values would then be {format_seconds(gap_s)} apart on average"
    if format.time_unit == "ms":
        if not has_ids:
            return f"the file has no {format.ids}"
        if (times % _MS).any() and gap_s < _LEAST_FRACTIONAL_GAP_MS / 1000:
            return f"it has fractions, and {apart}"
        if gap_s < _LEAST_GAP_MS / 1000:
            return apart
    most_s = _MOST_GAP_S
    if format.time_has_fractions and not (times % NS_PER_S).any():
        most_s = _MOST_WHOLE_GAP_S if (np.diff(times) % (30 * NS_PER_S)).any() else _MOST_ROUND_GAP_S
    return apart if len(times) >= _FEWEST_FOR_RATE and gap_s > most_s else None
