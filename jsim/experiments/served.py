"""Which of the served models each request goes to, by the name that it gives."""

import re
from collections.abc import Sequence
from dataclasses import replace
from shlex import quote
from typing import NamedTuple

import numpy as np

from jsim.errors import InputError, listed
from jsim.models.model import Model
from jsim.traces.trace import Source, Trace

_MOST_LISTED = 8
_SEPARATORS = re.compile(r"(?<!\d)-|-(?!\d)")
_FILE_ENDING = re.compile(r"(/config\.json|\.json|\.toml)$")


class Served(NamedTuple):
    name: str
    """As the user gave it, or its alias."""
    model: Model
    max_model_len: int


def find(name: str, served: Sequence[Served]) -> int | None:
    """The number of the model that the name stands for. The closest kind of match decides."""
    parts = _parts(name)
    for matches in (
        [each.name == name for each in served],
        [_parts(each.name) == parts for each in served],
        [_end_alike(_parts(each.name), parts) for each in served],
        [_end_alike(_parts(each.model.name), parts) for each in served],
    ):
        if sum(matches) > 1:
            alike = " or ".join(each.name for each, fits in zip(served, matches, strict=True) if fits)
            raise InputError(f"the model {name} may be {alike}. {_how_to_name(name)}")
        if any(matches):
            return matches.index(True)
    return None


def _parts(name: str) -> list[str]:
    """Of a path or a hub id. `Gemma 3 12B` is `gemma-3-12b`, but `gemma-3-1b` is not `gemma-31b`."""
    plain = _SEPARATORS.sub("", re.sub(r"[\s_-]+", "-", name.strip().casefold().replace("\\", "/")))
    return [part for part in _FILE_ENDING.sub("", plain).split("/") if part not in ("", ".")]


def _end_alike(one: Sequence[str], other: Sequence[str]) -> bool:
    common = min(len(one), len(other))
    return common > 0 and one[-common:] == other[-common:]


def _how_to_name(name: str) -> str:
    return f"Give that name to the model that serves it, with --served-model {quote(name + '=MODEL')}."


def sent_to(served: Sequence[Served], source: Source) -> Source:
    """With `Trace.model` counting in `served`. One model takes every request, whichever it names."""
    trace, notes = source.trace, list(source.notes)
    if len(served) == 1:
        if len(names := _names_by_use(trace)) > 1 and any(find(name, served) is None for name in names):
            notes.append(
                f"{source.name} names the models {listed(names, most=_MOST_LISTED)}, and all of its "
                f"requests go to {served[0].name}. To serve each by its own, repeat "
                "--served-model NAME=MODEL."
            )
        trace = replace(trace, model=np.zeros_like(trace.model), model_names=())
        return replace(source, trace=trace, notes=notes)
    numbers = _numbers(source, served)
    for number, each in enumerate(served):
        names = [name for name, its in zip(trace.model_names, numbers, strict=True) if its == number]
        if not names:
            notes.append(f"no request names {each.name}, whose weights take memory all the same.")
        elif len({tuple(_parts(name)) for name in names}) > 1:
            notes.append(f"the requests that name {listed(names, most=_MOST_LISTED)} all go to {each.name}.")
    trace = replace(trace, model=np.array(numbers)[trace.model], model_names=[each.name for each in served])
    return replace(source, trace=trace.with_prefixes_by_model(), notes=notes)


def _numbers(source: Source, served: Sequence[Served]) -> list[int]:
    """For each of the trace's names."""
    trace, offered = source.trace, f"The served models are {listed(each.name for each in served)}."
    if not (names := _names_by_use(trace)):
        raise InputError(
            f"{source.name} does not say which model each request is for. {offered} Add a model column, or "
            "name the one that it has with --trace-columns model=NAME."
        )
    has = f"{source.name} names {listed(names, most=_MOST_LISTED)}."
    if "" in trace.model_names:
        count = np.count_nonzero(trace.model == trace.model_names.index(""))
        raise InputError(
            f"the model is missing in {count:,} of the {len(trace):,} requests. Otherwise {has} {offered} "
            "Give each request its model, or remove those rows."
        )
    found = {name: number for name in names if (number := find(name, served)) is not None}
    if unserved := [name for name in names if name not in found]:
        raise InputError(
            f"no served model has the name {unserved[0]}. {has} {offered} {_how_to_name(unserved[0])}"
        )
    return [found[name] for name in trace.model_names]


def _names_by_use(trace: Trace) -> list[str]:
    return [name for number in trace.models_by_use() if (name := trace.model_names[number])]
