"""Latency targets, written as `vllm bench serve --goodput` takes them: `ttft:500 tpot:50`."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BeforeValidator

from jsim.config.validation import FROM_TEXT, Between, checked_as, require_known, validated
from jsim.errors import InputError

_LATENCIES = {"ttft": "ttft_s", "tpot": "tpot_s", "e2el": "e2e_s"}
"""vLLM's names, and those of a result's columns."""
_Milliseconds = Annotated[float, Between(0, 1e12)]
_FORM = "write each target as NAME:MILLISECONDS, as in ttft:500 tpot:50 e2el:10000"


def targets_s(goodput: object) -> dict[str, float]:
    """The most seconds that a request may take, by the column of each latency that has a target."""
    return {_LATENCIES[name]: ms / 1000 for name, ms in _milliseconds(goodput).items()} if goodput else {}


def _milliseconds(goodput: object) -> dict[str, float]:
    if isinstance(goodput, Mapping):
        goodput = [f"{name}:{ms}" for name, ms in goodput.items()]
    text = " ".join(map(str, goodput)) if isinstance(goodput, list | tuple) else str(goodput)
    targets = {}
    for pair in re.split(r"[\s,]+", re.sub(r"\s*:\s*", ":", text.strip(" ,"))):
        name, colon, ms = pair.lower().partition(":")
        if not colon:
            raise InputError(f"{_FORM}, not {text!r}.")
        if require_known("latency", _LATENCIES, name) in targets:
            raise InputError(f"{name} is given twice.")
        targets[name] = validated(_Milliseconds, ms, f"{name}, in milliseconds,", context=FROM_TEXT)
    return targets


def _as_text(goodput: object) -> str:
    """One text, so that it can be a value of a sweep's axis."""
    return " ".join(f"{name}:{ms:.12g}" for name, ms in _milliseconds(goodput).items())


Targets = Annotated[str | Sequence[str] | Mapping[str, float], checked_as(str), BeforeValidator(_as_text)]
