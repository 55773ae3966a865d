"""What a sweep varies: an option, or a setting of an allocator or of a workload."""

import csv
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jsim.allocators.registry import AllocatorSpec
from jsim.errors import InputError, unknown
from jsim.options.commands import Options
from jsim.options.schema import Option, describe
from jsim.settings import write_value
from jsim.workloads.catalog import WORKLOADS, with_setting

DEFAULT = "default"
"""As a value: the option is not given."""

_OPTIONS = {option.name: option for option in describe(Options)}
_ALIASES = {option.about.alias.lstrip("-"): name for name, option in _OPTIONS.items() if option.about.alias}
_ELSEWHERE = {"alloc": "Repeat --alloc instead.", "seed": "Give --seeds instead.", "seeds": "Give --seeds."}
_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Axis:
    name: str
    """Its column: `window`, `lag`, `jenga:lag` or `arxivqa:questions`."""
    values: tuple[Any, ...]

    @property
    def is_option(self) -> bool:
        return self.name in _OPTIONS

    @property
    def of_workload(self) -> bool:
        return self.name.rpartition(":")[0] in WORKLOADS

    def applies_to(self, spec: AllocatorSpec) -> bool:
        whose, _, key = self.name.rpartition(":")
        return not (self.is_option or self.of_workload) and whose in ("", spec.name) and key in spec.options

    def set_in(self, spec: AllocatorSpec, value: Any) -> AllocatorSpec:
        if value is None or not self.applies_to(spec):
            return spec
        return spec.with_setting(self.name.rpartition(":")[2], write_value(value))


def named_values(
    given: Mapping[str, Any] | Sequence[str] | None, flag: str = "--vary"
) -> dict[str, list[Any]]:
    """By the names of their columns; from a table, or from texts such as `window=1K,4K`."""
    pairs = given.items() if isinstance(given, Mapping) else [_split(each, flag) for each in given or ()]
    named: dict[str, list[Any]] = {}
    for name, values in pairs:
        if column_of(name) in named:
            raise InputError(f"{flag} has {column_of(name)} twice.")
        named[column_of(name)] = values
    return named


def _split(text: str, flag: str) -> tuple[str, list[str]]:
    """A value with a comma stands in double quotes."""
    name, equals, values = text.partition("=")
    if not equals:
        raise InputError(f"{flag} takes NAME=V1,V2,..., such as window=1024,4096, and not {text!r}.")
    try:
        return name, [each.strip() for each in next(csv.reader([values], skipinitialspace=True, strict=True))]
    except csv.Error as error:
        raise InputError(f"{flag} {name}: {error}.") from None


def column_of(name: str) -> str:
    whose, colon, key = name.strip().rpartition(":")
    key = key.lstrip("-").replace("-", "_")
    return whose + colon + _ALIASES.get(key, key)


def read_axes(vary: Mapping[str, Sequence[Any]], specs: Sequence[AllocatorSpec]) -> list[Axis]:
    """With each value checked and in its plain form, so that `32K` is 32768."""
    return [_axis(name, given, specs) for name, given in vary.items()]


def _axis(name: str, given: Sequence[Any], specs: Sequence[AllocatorSpec]) -> Axis:
    if name in _ELSEWHERE:
        raise InputError(f"{name} cannot be an axis. {_ELSEWHERE[name]}")
    if not given or "" in given:
        raise InputError(f"--vary {name} has an empty value.")
    if grouped := [each for each in given if isinstance(each, str) and re.fullmatch(r"0\d\d", each)]:
        raise InputError(f"--vary {name} has the value {grouped[0]}. Write numbers without thousands marks.")
    probe, (whose, _, key) = Axis(name, ()), name.rpartition(":")
    given = [None if each == DEFAULT else each for each in given]
    if probe.is_option:
        values = [_option_value(_OPTIONS[name], each) for each in given]
    elif probe.of_workload:
        values = [
            each if each is None else with_setting(whose, whose, key, write_value(each))[1] for each in given
        ]
    elif takers := [spec for spec in specs if probe.applies_to(spec)]:
        values = [probe.set_in(takers[0], each).given.get(key) for each in given]
        values = [write_value(each) if isinstance(each, list) else each for each in values]
    else:
        raise _unknown_axis(name, specs)
    if len(set(values)) < len(values):
        raise InputError(f"--vary {name} has a value twice.")
    return Axis(name, tuple(values))


def _unknown_axis(name: str, specs: Sequence[AllocatorSpec]) -> InputError:
    whose, _, key = name.rpartition(":")
    if not whose:
        return unknown("axis", name, {*_OPTIONS, *(key for spec in specs for key in spec.options)} - {"seed"})
    if named := [spec for spec in specs if spec.name == whose]:
        return unknown(f"{whose} option", key, named[0].options)
    return InputError(f"--vary {name}: {whose} is neither a workload nor one of the sweep's allocators.")


def _option_value(option: Option, value: Any) -> Any:
    if value is None:
        return option.default
    if isinstance(value, str) and bool in option.types:
        value = _TRUTHS.get(value.lower(), value)
    elif isinstance(value, str) and str not in option.types:
        with suppress(ValueError):  # `check` says what it must be
            value = int(value) if value.isdecimal() else float(value)
    return option.check(value)
