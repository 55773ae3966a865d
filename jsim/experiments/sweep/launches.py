"""Launch lines and logs in a sweep. They are read once, before it is planned, and only options are stored."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsim.config.axis_names import column_of
from jsim.config.commands import Options
from jsim.config.launch.launch import Launch
from jsim.config.launch.line import is_file
from jsim.config.launch.meaning import ENGINE
from jsim.config.launch.merging import read_launch
from jsim.config.launch.options import SOURCES
from jsim.config.schema import flag_of, options_of
from jsim.config.server import ServerOptions
from jsim.errors import InputError, errors_in
from jsim.experiments.logged_pool import with_logged_pool_checked
from jsim.experiments.sweep.axes import CASE_AXES, given_and_varied, named_values

_OPTIONS = options_of(Options)
_SERVER = options_of(ServerOptions).keys()


def with_launches_read(given: dict[str, Any]) -> dict[str, Any]:
    """Of a sweep's keywords. An axis of lines or logs becomes one of cases, each with what its own gives."""
    vary = named_values(given.get("vary"))
    tables = {name: _as_cases(name, values) for name, values in vary.items() if name in CASE_AXES}
    bringing = [name for name, cases in tables.items() if any(case.keys() & SOURCES for case in cases)]
    if len(bringing) > 1:
        raise InputError("only one axis may have launch lines or logs. Pair them in a sweep file's cases.")
    if both := [name for name in SOURCES if name in vary and given.get(name) is not None]:
        raise given_and_varied(flag_of(both[0]))
    in_cases = {key for name in tables if name not in bringing for case in tables[name] for key in case}

    def read(values: Mapping[str, Any]) -> Launch:
        if all(values.get(name) is None for name in SOURCES):
            return Launch()
        launch = read_launch(_OPTIONS, values, vary.keys() - SOURCES, in_cases)
        return _with_pool_checked(launch, values) if launch.logged else launch

    if not bringing:
        return given | {"serve": read(given), "startup_log": None}
    cases, names, warnings = [], set[str](), []
    for case in tables[bringing[0]]:
        with errors_in(f"case {case.get('name')}"):
            launch = read(given | case)
        cases.append({key: case[key] for key in case if key not in SOURCES} | dict(launch.options))
        names |= launch.names
        warnings += [f"{case.get('name')}: {warning}" for warning in launch.warnings]
    engine = {} if "engine" in vary or not all("engine" in case for case in cases) else {"engine": ENGINE}
    together = Launch(engine, frozenset(names), tuple(warnings))
    return given | {"serve": together, "startup_log": None, "vary": vary | {bringing[0]: cases}}


def _with_pool_checked(launch: Launch, values: Mapping[str, Any]) -> Launch:
    """Here and not for each run, as the folder stores the pool among the sweep's options."""
    server = {name: value for name, value in values.items() if name in _SERVER}
    server["serve"] = replace(
        launch, options={name: value for name, value in launch.options.items() if name in _SERVER}
    )
    checked = with_logged_pool_checked(ServerOptions(**server)).launch
    others = {name: value for name, value in launch.options.items() if name not in _SERVER}
    return replace(checked, options={**checked.options, **others})


def _as_cases(axis: str, values: list[Any]) -> list[dict[str, Any]]:
    """A line is named by its number, as its text may hold a key."""
    if axis not in SOURCES or all(isinstance(each, Mapping) for each in values):
        return [{column_of(key): case[key] for key in case} for case in values if isinstance(case, Mapping)]
    files = [each for each in values if isinstance(each, str | os.PathLike) and is_file(each)]
    short = len({Path(each).name for each in files}) == len(files)
    return [
        {"name": (Path(each).name if short else str(each)) if each in files else f"line {number}", axis: each}
        for number, each in enumerate(values, 1)
    ]
