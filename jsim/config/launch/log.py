"""The version, the settings and the pool in vLLM's start-up log."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from jsim.config.launch.arguments import by_full_name
from jsim.config.launch.flags import FLAGS
from jsim.config.launch.launch import LoggedMemory
from jsim.config.launch.meaning import Stated, engine_of, translate
from jsim.errors import InputError, errors_in

_GIB = r"(-?\d{1,6}(?:\.\d+)?) ?GiB"
_PATTERNS = {
    "version": r"(?:LLM engine \(v|API server version |█ +version )([\w.+]+)",
    "arguments": r"(?:non-default args|args): (\{.*|Namespace\(.*)",
    "config": r"Initializing an? (?:V\d )?LLM engine \(v[^)]*\) with config: (.*)",
    "max-num-batched-tokens": r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)",
    "async-scheduling": r"Asynchronous scheduling is (enabled|disabled)",
    "block-size": r"(?:Setting|Forcing) kv cache block size to (\d+)",
    "max-model-len": r"(?:Maximum concurrency for|Using max model len) ([\d,]+)",
    "weights": rf"(?:Model loading took|model weights take) {_GIB}",
    "total": rf"(?:Free memory on device \S*? ?\([\d.]+/|total_gpu_memory \(){_GIB}",
    "pool": rf"(?:Available KV cache memory:|for KV Cache is|kv cache memory in use is) {_GIB}",
    "pool_in_error": rf"larger than the available KV cache memory \({_GIB}",
    "pool_after_warmup": rf"Memory after warmup: .* KV cache blocks \({_GIB}",
    "tokens": r"KV cache size: (\d[\d,]{0,20}) tokens",
    "no_room": r"(No available memory for the cache blocks)",
}
_LINES = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}
_WORTH_READING = re.compile(
    r"GiB|args: |version |engine \(|refill is|scheduling is|block size|max model|tokens|No avail"
)
_COLOUR = re.compile(r"(?:\x1b|\^\[|\\u001b|#033)\[[\d;]*m")
_TEXT_OR_OBJECT = re.compile(r"""('(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")|<[^<>]*+>""")
_DRAFT = re.compile(
    r"speculative_config=SpeculativeConfig\(method='(\w+)', model=(?:'(.*?)'|None), \w+=(\d+)"
)
_LONGEST_LINE = 1 << 17
_OBJECT = "an object"

_IN_CONFIG = {
    "max_seq_len": "max-model-len",
    "chunked_prefill_enabled": "enable-chunked-prefill",
    **{
        name.replace("-", "_"): name
        for name in (
            *("model", "dtype", "quantization", "kv-cache-dtype", "enforce-eager", "enable-prefix-caching"),
            *(
                "enable-chunked-prefill",
                "tensor-parallel-size",
                "pipeline-parallel-size",
                "data-parallel-size",
            ),
            "decode-context-parallel-size",
        )
    },
}

_SPECULATIVE = "speculative-config"

_Found = dict[str, list[str]]
"""What the lines of each pattern said, in order."""


def read_log(path: Path) -> tuple[Stated, LoggedMemory | None]:
    """Of its last start-up."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            starts = list(_starts(iter(lambda: file.readline(_LONGEST_LINE), "")))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    with errors_in(path):
        if not starts:
            raise InputError(
                "it has no start-up of vLLM. Give plain text in UTF-8 with the line 'non-default args' or "
                "'LLM engine (v...) with config'."
            )
        found = starts[-1]
        arguments = _arguments(found["arguments"][-1]) if "arguments" in found else {}
        values = (config := _in_config(found)) | (arguments or {}) | _as_resolved(found)
        if _SPECULATIVE in config and isinstance(values[_SPECULATIVE], dict):  # the config has its defaults
            values[_SPECULATIVE] = config[_SPECULATIVE] | values[_SPECULATIVE]
        stated = translate(values, "log")
    stated.options["engine"] = engine_of(found.get("version", [""])[-1])
    if arguments is None:
        stated.warnings.append("the log's 'non-default args' are cut short, so some settings may be missing.")
    if len(starts) > 1:
        stated.warnings.append(f"{path.name} has {len(starts):,} start-ups, and the last is taken.")
    return stated, _memory(found)


def _starts(lines: Iterable[str]) -> Iterator[_Found]:
    """Workers and ranks repeat lines, so a start-up ends only where an opening line follows its pool, or
    differs from the one that it had."""
    found: _Found = {}
    for line in filter(_WORTH_READING.search, lines):
        plain = _COLOUR.sub("", line).strip()
        said = {name: match[1] for name, pattern in _LINES.items() if (match := pattern.search(plain))}
        opens = said.keys() & {"version", "arguments"}
        if opens and (
            _memory(found) or any(found.get(name, [said[name]])[0] != said[name] for name in opens)
        ):
            yield found
            found = {"version": found["version"][-1:]} if "version" in found and "version" not in said else {}
        for name, value in said.items():
            found.setdefault(name, []).append(value)
    if found.keys() & {"arguments", "config"} or _memory(found):
        yield found


def _arguments(text: str) -> dict[str, Any] | None:
    """They are written as Python, and only parsed. None if they cannot be."""
    try:
        node = ast.parse(_TEXT_OR_OBJECT.sub(lambda each: each[1] or "_", text), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if isinstance(node, ast.Call):  # old releases list every flag, with defaults that mean nothing
        every = by_full_name({each.arg: _value(each.value) for each in node.keywords})
        return {
            name: value for name, value in every.items() if name in FLAGS and FLAGS[name].kind == "options"
        }
    return by_full_name(table) if isinstance(table := _value(node), dict) else None


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {key.value: _value(value) for key, value in pairs if isinstance(key, ast.Constant)}
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "KVTransferConfig":
        return {each.arg: _value(each.value) for each in node.keywords}
    with suppress(ValueError, TypeError, RecursionError):
        return ast.literal_eval(node)
    return _OBJECT


def _in_config(found: _Found) -> dict[str, Any]:
    config = found.get("config", [""])[-1]
    values: dict[str, Any] = {}
    if draft := _DRAFT.search(config):
        method, model, tokens = draft.groups()
        values[_SPECULATIVE] = {"method": method, "num_speculative_tokens": int(tokens)} | (
            {"model": model} if model and "mtp" not in method and method != "ngram" else {}
        )
    for key, name in _IN_CONFIG.items():
        if value := re.search(rf"(?:^|, ){key}=(?:'([^']*)'|([^,\s]+),)", _DRAFT.sub("", config) + ","):
            values[name] = value[1] or {"True": True, "False": False}.get(value[2], value[2])
    return values


def _as_resolved(found: _Found) -> dict[str, Any]:
    """What vLLM made of its arguments, such as a length of -1."""
    numbers = ("max-num-batched-tokens", "block-size", "max-model-len")
    values: dict[str, Any] = {name: found[name][-1].replace(",", "") for name in numbers if name in found}
    if "async-scheduling" in found:
        values["async-scheduling"] = found["async-scheduling"][-1] == "enabled"
    return values


def _memory(found: _Found) -> LoggedMemory | None:
    def sizes(name: str) -> list[int]:
        return [int(Decimal(each) * (1 << 30)) for each in found.get(name, ())]

    final = sizes("pool_after_warmup")
    pools = final or sizes("pool") or sizes("pool_in_error")
    if "no_room" in found:
        pools.append(0)
    if not pools:
        return None
    return LoggedMemory(
        pool_bytes=min(pools),
        weights_bytes=max(sizes("weights"), default=None),
        total_bytes=min(sizes("total"), default=None),
        is_after_warmup=bool(final),
        tokens=int(found["tokens"][-1].replace(",", "")) if "tokens" in found else None,
    )
