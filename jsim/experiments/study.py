"""A study as a TOML file: a sweep's options, and what to take from its runs. docs/studies.md defines it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from jsim.allocators.plugins import split_label
from jsim.config.experiments import SweepOptions
from jsim.config.files import load_toml
from jsim.config.settings import write_value
from jsim.config.validation import require_known, validated, with_known_keys
from jsim.errors import InputError, errors_in, unknown
from jsim.experiments.sweep.axes import CASE, Axis, cases_without, named_values
from jsim.experiments.sweep.file import named_in, sweep_keywords
from jsim.experiments.sweep.plan import Plan
from jsim.results.flat import is_relative
from jsim.results.measures import Measure, Where
from jsim.results.paths import with_paths
from jsim.results.sensitivity import AS_STATED, SENSITIVITY
from jsim.results.study import FORMAT_VERSION, PANEL_KINDS, Design, Panel

_LIBRARY = Path(__file__).with_name("library")
_FEW_REQUESTS = 8
_LENGTHS = ("num_requests", "num_warmups")

_Grid = Mapping[str, Mapping[Any, Any]]
"""The values of each axis, and of `alloc`, each by how the file wrote it."""


class _StudyTable(Design):
    """The keys of the file that are no options of its sweep."""

    cases_of: str | None = None
    """Another study, whose options and cases it takes, but for those that it sets or varies itself."""
    data: dict[str, str] = Field(default_factory=dict)
    """The public files that it needs, each with where it is published."""
    sensitivity: dict[str, Any] = Field(default_factory=dict)
    """The settings that its answer should not depend on, written as axes are. Each value is one change, which
    overrides the study's options and cases. It may not be of an axis, or of what an allocator's text sets."""


def questions() -> dict[str, str]:
    """Of the studies that come with jsim, by name."""
    return {
        path.stem: load_toml(path, FORMAT_VERSION)["question"] for path in sorted(_LIBRARY.glob("*.toml"))
    }


@dataclass(frozen=True)
class StudyFile:
    name: str
    design: Design
    keywords: dict[str, Any]
    """Of `jsim.sweep`."""
    data: Mapping[str, str]
    """The public files that it names, and where each is published."""

    def located(self, folder: Path | None) -> dict[str, Any]:
        """The keywords, with each public file where it is in the folder, at any depth."""
        if folder and not folder.is_dir():
            raise InputError(f"--data takes a folder, and there is none at {folder}.")
        found = {name: min(folder.rglob(name), default=None) if folder else None for name in self.data}
        if missing := [f"\n  {name}, from {self.data[name]}" for name, path in found.items() if not path]:
            lack = f"that {folder} lacks" if folder else "in a folder that --data names"
            raise InputError(f"{self.name} needs public files {lack}:{''.join(missing)}")
        return with_paths(self.keywords, lambda name: str(found.get(name, name)))

    def shortened(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """One seed and a few requests, at the ends of each axis and wherever the table or figure looks."""
        wheres = [each.where for each in self.design.measures] + [each.where for each in self.design.panels]
        vary = cases_without(named_values(keywords.get("vary")), _LENGTHS)
        for axis in Plan(SweepOptions(**keywords)).axes:
            wanted = {
                axis.values[0],
                axis.values[-1],
                *(v for each in wheres for v in each.get(axis.name, ())),
            }
            given = zip(vary[axis.name], axis.values, strict=True)
            vary[axis.name] = [each for each, value in given if value in wanted or axis.name == CASE]
        size = {} if "num_requests" in vary else {"num_requests": _FEW_REQUESTS}
        kept = {key: value for key, value in keywords.items() if key not in _LENGTHS}
        return {**kept, "vary": vary, "seeds": 1, **size}


def read_study(name: str) -> StudyFile:
    """One of jsim's by its name, or a file."""
    path = _path_of(name, lambda name: Path(name).expanduser())
    keywords, rest = _read(path)
    file = validated(_StudyTable, rest, str(path))
    if file.cases_of is not None:
        theirs, _ = _read(_path_of(file.cases_of, partial(named_in, path)))
        cases = {axis: values for axis, values in theirs.get("vary", {}).items() if axis == CASE}
        own = named_values(keywords.get("vary"))
        inherited = {key: value for key, value in theirs.items() if key not in own}
        keywords = inherited | keywords | {"vary": cases_without(cases, {*keywords, *own}) | own}
    with errors_in(path):
        plan, vary = Plan(SweepOptions(**keywords)), named_values(keywords.get("vary"))
        if SENSITIVITY in vary:
            raise InputError(f"{SENSITIVITY} is a table of its own, and no part of vary.")
        if paths := [key for key in file.data if not re.fullmatch(r"\w[\w .+-]*", key)]:
            raise InputError(f"{paths[0]!r} in data is not the plain name of a file.")
    changed: _Grid = {}
    if settings := sweep_keywords({"vary": file.sensitivity}, path)["vary"]:
        with errors_in(f"{path}, {SENSITIVITY}"):
            keywords |= {"vary": vary | {SENSITIVITY: [{"name": AS_STATED}, *_changes(settings)]}}
            changed = {SENSITIVITY: {name: name for name in Plan(SweepOptions(**keywords)).axes[-1].values}}
    allocs = {written: text for text in plan.specs for written in (text, split_label(text)[1])}
    grid = {"alloc": allocs} | {axis.name: _spellings(axis, vary[axis.name]) for axis in plan.axes}
    measures, panels = [], []
    for number, measure in enumerate(file.measures, 1):
        with errors_in(f"{path}, entry {number} of measures"):
            measures.append(_measure(measure, grid, plan.baseline))
    for number, panel in enumerate(file.panels, 1):
        with errors_in(f"{path}, entry {number} of panels"):
            panels.append(_panel(panel, {**grid, **changed}, measures))
    design = file.model_copy(update={"measures": measures, "panels": panels})
    return StudyFile(path.stem, design, keywords, file.data)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The sweep's keywords, and the rest."""
    values = load_toml(path, FORMAT_VERSION)
    rest = {key: values.pop(key) for key in _StudyTable.model_fields if key in values}
    return sweep_keywords(values, path), rest


def _changes(settings: Mapping[str, list[Any]]) -> list[Any]:
    """As cases. Each value is a change by itself, and so is a `case`, which has several settings."""
    if empty := [name for name, values in settings.items() if not values]:
        raise InputError(f"{empty[0]} has no values.")
    return [
        value if name == CASE else {"name": f"{name}={write_value(value)}", name: value}
        for name, values in named_values(settings).items()
        for value in values
    ]


def _path_of(name: str, locate: Callable[[str], Path]) -> Path:
    if name.lower().endswith(".toml"):
        return locate(name)
    require_known("study", [path.stem for path in _LIBRARY.glob("*.toml")], name)
    return _LIBRARY / f"{name}.toml"


def _spellings(axis: Axis, written: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(axis.values if axis.name == CASE else written, axis.values, strict=True))


def _measure(table: Measure, grid: _Grid, baseline: str) -> Measure:
    axes, where = {axis: axis for axis in grid if axis != "alloc"}, _where(table.where, grid)
    if "alloc" in where:
        raise InputError("a measure has its own alloc, so its where takes axes only.")
    if table.by and not table.across:
        raise InputError("by goes with across.")
    if not table.what.strip():
        raise InputError("what is empty.")
    metric, over = table.metric, _among(grid["alloc"], "over", table.over)
    if metric == "speedup":
        metric, over = "requests_per_s", over or [baseline]
    elif over and is_relative(metric):
        raise InputError(f"{metric} is a factor of the speed-up over the baseline, and takes no over.")
    rivals = [baseline] if is_relative(metric) else over
    others = [each for each in dict.fromkeys(grid["alloc"].values()) if each not in rivals]
    alloc = _among(grid["alloc"], "alloc", table.alloc) or others
    free = [axis for axis in axes if len(where.get(axis, grid[axis])) > 1]
    by = _among(axes, "by", table.by) if table.across else free
    measure = table.model_copy(
        update={"metric": metric, "alloc": alloc, "over": over, "where": where, "by": by}
    )
    points = product(*(where.get(axis, grid[axis].values()) for axis in by))
    keys = [measure.key(dict(zip(by, point, strict=True)), each) for point in points for each in alloc]
    if not keys:
        raise InputError("over leaves no allocator to measure.")
    with_known_keys("published row", keys, table.published)
    if table.across == "nearest" and len(table.published) < len(keys):
        raise InputError("nearest needs a published figure for each row.")
    return measure


def _panel(table: Panel, grid: _Grid, measures: Sequence[Measure]) -> Panel:
    if (table.kind == "ranges") != (table.measure is not None):
        raise InputError("the kind ranges needs a measure, and no other kind takes one.")
    if table.measure is not None:
        require_known("measure", [each.what for each in measures], table.measure)
    for key in sorted(table.model_fields_set & {"x", "y", "each"}):
        require_known(key, grid if key == "each" else grid.keys() - {"alloc"}, getattr(table, key))
    if table.kind == "bars" and table.metric != "speedup":
        raise InputError(f"bars are of the speed-up. Draw {table.metric} as lines.")
    if len(grid) - 1 < PANEL_KINDS[table.kind]:
        raise InputError(f"the sweep has too few axes for the kind {table.kind}. A ledger needs none.")
    return table.model_copy(update={"where": _where(table.where, grid)})


def _where(written: Where, grid: _Grid) -> Where:
    with_known_keys("axis in where", grid, written)
    return {axis: _among(grid[axis], axis, values) for axis, values in written.items()}


def _among(known: Mapping[Any, Any], key: str, written: list[Any]) -> list[Any]:
    """The values that are written as the sweep's own are."""
    for value in written:
        if isinstance(value, dict | list) or value not in known:
            raise unknown(f"value of {key}", str(value), map(str, known))
    return [known[value] for value in written]
