"""What a sweep varies: an option, or a setting of an allocator or of a workload; or several, as a case."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jsim.allocators.registry import AllocatorSpec
from jsim.config.axis_names import column_of
from jsim.config.commands import Options
from jsim.config.launch.options import SOURCES
from jsim.config.schema import options_of
from jsim.config.settings import write_value
from jsim.config.validation import FROM_TEXT
from jsim.errors import InputError, errors_in, unknown
from jsim.results.paths import DEFAULT
from jsim.results.sensitivity import SENSITIVITY
from jsim.results.tables import require_utf8
from jsim.workloads.catalog import WORKLOADS, with_setting

CASE = "case"
"""The axis whose values are tables, each with a `name` and settings that change together."""
CASE_AXES = (CASE, SENSITIVITY, *SOURCES)
"""A study's changes are such tables too, and so become launch lines and logs."""

_OPTIONS = options_of(Options)
_ELSEWHERE = {"alloc": "Repeat --alloc instead.", "seed": "Give --seeds instead.", "seeds": "Give --seeds."}


@dataclass(frozen=True)
class Axis:
    name: str
    """Its column: `window`, `lag`, `jenga:lag` or `arxivqa:questions`."""
    values: tuple[Any, ...]
    cases: Mapping[str, Sequence["Axis"]] = field(default_factory=dict)
    """For each value of the axis `case`, its settings, as axes of one value."""

    def at(self, value: Any) -> list[tuple["Axis", Any]]:
        """What the value sets."""
        return [(each, each.values[0]) for each in self.cases[value]] if self.cases else [(self, value)]

    def definition(self) -> dict[str, Any]:
        tables = [{"name": name} | {a.name: v for a, v in self.at(name)} for name in self.cases]
        return {"name": self.name, "values": list(self.values)} | ({"cases": tables} if tables else {})

    @property
    def is_option(self) -> bool:
        return self.name in _OPTIONS and not self.cases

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


def given_and_varied(name: str) -> InputError:
    return InputError(f"{name} is both given and varied. Leave out one of them.")


def require_values(name: str, given: Sequence[Any]) -> None:
    if not given or "" in given:
        raise InputError(f"--vary {name} has an empty value.")


def axis_of(name: str, values: Sequence[Any]) -> Axis:
    """Of values in their plain form, in which two spellings of one are equal."""
    if len(set(values)) < len(values):
        raise InputError(f"--vary {name} has a value twice.")
    return Axis(name, tuple(values))


def read_axes(vary: Mapping[str, Sequence[Any]], specs: Sequence[AllocatorSpec]) -> list[Axis]:
    """With each value checked and in its plain form, so that `32K` is 32768."""
    return [(_cases if name in CASE_AXES else _axis)(name, given, specs) for name, given in vary.items()]


def cases_without(vary: Mapping[str, list[Any]], names: Collection[str]) -> dict[str, list[Any]]:
    """The axes, with those settings taken out of any cases."""

    def stripped(case: Any) -> Any:
        is_table = isinstance(case, Mapping)
        return {key: case[key] for key in case if column_of(key) not in names} if is_table else case

    return {name: list(map(stripped, values)) for name, values in vary.items()}


def _cases(name: str, given: Sequence[Any], specs: Sequence[AllocatorSpec]) -> Axis:
    if not given or not all(isinstance(each, Mapping) and type(each.get("name")) is str for each in given):
        raise InputError("each case is a table with a name, which a sweep's file writes as [[vary.case]].")
    cases = {}
    for case in given:
        if case["name"] in cases or case["name"].strip() in ("", DEFAULT):
            raise InputError(f"a case's name must be its own, and {case['name']!r} is not.")
        with errors_in(f"case {case['name']}"):
            cases[case["name"]] = [_axis(column_of(key), [case[key]], specs) for key in case if key != "name"]
    return Axis(name, tuple(cases), cases)


def _axis(name: str, given: Sequence[Any], specs: Sequence[AllocatorSpec]) -> Axis:
    require_utf8(name)
    if name in _ELSEWHERE:
        raise InputError(f"{name} cannot be an axis. {_ELSEWHERE[name]}")
    require_values(name, given)
    if any(isinstance(each, Mapping | list) for each in given):
        raise InputError(f"a value of {name} must be a number or a text, not a list or a table.")
    if grouped := [each for each in given if isinstance(each, str) and re.fullmatch(r"0\d\d", each)]:
        raise InputError(f"--vary {name} has the value {grouped[0]}. Write numbers without thousands marks.")
    probe, (whose, _, key) = Axis(name, ()), name.rpartition(":")
    given = [None if each == DEFAULT else each for each in given]
    if probe.is_option:
        option = _OPTIONS[name]
        values = [option.default if each is None else option.check(each, FROM_TEXT) for each in given]
    elif probe.of_workload:
        values = [
            each if each is None else with_setting(whose, whose, key, write_value(each))[1] for each in given
        ]
    elif takers := [spec for spec in specs if probe.applies_to(spec)]:
        values = [probe.set_in(takers[0], each).given.get(key) for each in given]
    else:
        raise _unknown_axis(name, specs)
    return axis_of(name, [write_value(each) if isinstance(each, list | tuple) else each for each in values])


def _unknown_axis(name: str, specs: Sequence[AllocatorSpec]) -> InputError:
    whose, _, key = name.rpartition(":")
    if not whose:
        return unknown("axis", name, {*_OPTIONS, *(key for spec in specs for key in spec.options)} - {"seed"})
    if named := [spec for spec in specs if spec.name == whose]:
        return unknown(f"{whose} option", key, named[0].options)
    return InputError(f"--vary {name}: {whose} is neither a workload nor one of the sweep's allocators.")
