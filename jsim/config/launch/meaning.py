"""From the values of vLLM's flags to jsim's options: which are taken, passed over, told of or refused."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from jsim.config.launch.arguments import from_json
from jsim.config.launch.flags import FLAGS, Flag
from jsim.config.launch.offloading import take_offloading
from jsim.errors import InputError

ENGINE = "vllm"

_SHORT_FOR_A_DRAFT = {"spec-method": "method", "spec-model": "model", "spec-tokens": "num_speculative_tokens"}
_ONLY_LENGTHENS = re.compile(r"rope_\w+|(original_)?max_position_embeddings")


class Stated(NamedTuple):
    """By a launch line or a log."""

    options: dict[str, Any]
    """Not yet checked."""
    warnings: list[str]


def engine_of(version: str) -> str:
    """From a version as an image's tag or a log has it. A build without vLLM's tags calls itself 0.1.dev."""
    found = re.search(r"(?<![\d.])0\.(?!1\.dev)\d+(\.\d+)?", version)
    return f"{ENGINE}:{found[0]}" if found else ENGINE


def translate(values: Mapping[str, Any], source: Literal["line", "log"]) -> Stated:
    """No value is in a warning or an error, since any may hold a key."""
    stated, refused = Stated({}, []), []
    whose = "the launch line" if source == "line" else "the log"
    values = _worked_out({name: value for name, value in values.items() if value not in (None, "None")})
    stated.options.update(take_offloading(values))
    for name, value in values.items():
        flag = FLAGS.get(name)
        if not flag:
            nearest = difflib.get_close_matches(name, FLAGS, n=1, cutoff=0.85)
            hint = f" Did you mean --{nearest[0]}?" if nearest else ""
            stated.warnings.append(f"{whose} has --{name}, which jsim does not know and passes over.{hint}")
        elif flag.kind == "options":
            stated.options[name.replace("-", "_")] = value
        elif flag.kind == "passed_over" or _is_harmless(flag, value):
            continue
        elif flag.kind == "kernels" or name == "limit-mm-per-prompt":
            stated.warnings.append(
                f"{whose} has {flag}, which jsim passes over. It may change step times or the pool."
            )
        elif flag.kind == "memory" and source == "log":
            stated.warnings.append(f"{whose} has {flag}, which jsim does not model, but for the logged pool.")
        else:
            refused.append(_as_typed(flag, value))
    if refused:
        one = len(refused) == 1
        raise InputError(
            f"jsim does not model {', '.join(refused)}, which {'changes' if one else 'change'} memory or "
            f"scheduling. Take {'it' if one else 'them'} out to simulate the server without."
        )
    return stated


def _is_harmless(flag: Flag, value: object) -> bool:
    return from_json(value) in [*flag.harmless, {}, []]


def _as_typed(flag: Flag, value: object) -> str:
    if flag.is_switch:
        return str(flag) if value else f"--no-{flag.name}"
    return f"this value of {flag}" if flag.harmless else str(flag)


def _worked_out(values: dict[str, Any]) -> dict[str, Any]:
    """With the flags whose meaning depends on their value put in terms of others. Those left are refused."""
    if config := values.pop("hf-config-path", None):
        values["model"] = config
    if short := {
        key: from_json(values.pop(name)) for name, key in _SHORT_FOR_A_DRAFT.items() if name in values
    }:
        values["speculative-config"] = _table(values.get("speculative-config")) | short
    if values.get("mamba-cache-dtype") in ("auto", "bfloat16", "float16", "float32"):
        # It is also the type of the convolution state, which is a few percent of the whole.
        both = values.pop("mamba-cache-dtype")
        if values.get("mamba-ssm-cache-dtype", "auto") == "auto":
            values["mamba-ssm-cache-dtype"] = both
    if "max-model-len" in values:  # which then says all that a longer rope changes
        values.pop("rope-scaling", None)
        if _only_lengthens(from_json(values.get("hf-overrides"))):
            del values["hf-overrides"]
    if limits := _limits(values.get("limit-mm-per-prompt")):
        if not any(limits.values()) and limits.keys() >= {"image", "video"}:
            values["language-model-only"] = True
        if all(limits.values()) or values.get("language-model-only"):
            del values["limit-mm-per-prompt"]
    return values


def _table(value: object) -> dict[str, Any]:
    table = from_json(value)
    return table if isinstance(table, dict) else {}


def _only_lengthens(overrides: object) -> bool:
    return isinstance(overrides, dict) and all(
        _only_lengthens(value) if key == "text_config" else _ONLY_LENGTHENS.fullmatch(str(key))
        for key, value in overrides.items()
    )


def _limits(value: object) -> dict[str, Any]:
    """The items of each kind that a prompt may have. Older releases write `image=4,video=0`."""
    table = _table(value) or {kind: int(count) for kind, count in re.findall(r"(\w+)=(\d{1,9})", str(value))}
    return {kind: each.get("count", True) if isinstance(each, dict) else each for kind, each in table.items()}
