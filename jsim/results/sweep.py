"""A grid of runs, and reading it from its folder. docs/sweeps.md defines every field and column."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from jsim.allocators.plugins import split_label
from jsim.config.limits import MAX_RUNS
from jsim.config.settings import write_value
from jsim.errors import InputError, unknown
from jsim.results.bounds import Bound, speedup_bound
from jsim.results.contenders import ROUTER, as_row
from jsim.results.flat import Summary, flattened, is_number
from jsim.results.gains import gains
from jsim.results.intervals import over_seeds, paired_ratios, ratio_interval
from jsim.results.json_files import blamed, read_json
from jsim.results.paths import DEFAULT
from jsim.results.stored_options import restored
from jsim.results.tables import Columns, columns_of
from jsim.units import NEVER, format_bytes

FORMAT_VERSION = 2
RECIPE = "sweep.toml"
MANIFEST, JOURNAL = "sweep.json", "runs.jsonl"
_BESIDE_A_SPEEDUP = ("requests_per_s", "prefix_hit_rate", "waste", "rejected")

Point = dict[str, Any]
"""A value of each axis."""


class Cell(NamedTuple):
    """One allocator at one point, with a run for each seed."""

    point: Point
    alloc: str
    runs: list[dict[str, Any]]

    def means(self) -> dict[str, float]:
        """As columns: the speed-up with its interval, and the means of the figures beside it."""
        beside = {name: over_seeds(self.runs, name).mean for name in _BESIDE_A_SPEEDUP}
        return over_seeds(self.runs, "speedup").columns("speedup") | beside

    @property
    def bound(self) -> Bound | None:
        """Whether its speed-up, if it has one, is only an upper or a lower bound."""
        if not all(run.get("comparable") and run.get("speedup", 1) for run in self.runs):
            return None
        return next(filter(None, (run.get("speedup_bound") for run in self.runs)), None)


class _Requests(NamedTuple):
    """What a run was sent, as far as its rejections can be set beside another's."""

    seed: int
    source: str
    number: int

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        summary = record["summary"]
        return cls(record["seed"], summary["source"]["name"], summary["completed"] + summary["rejected"])


class SweepData:
    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self.manifest: dict[str, Any] = dict(manifest) | {"finished": 0}
        """What sweep.json holds."""
        self.axes: dict[str, list[Any]] = {axis["name"]: axis["values"] for axis in manifest["axes"]}
        """Each varied column, and its values."""
        self._points = [dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values())]
        first = manifest["options"]["seed"]
        self._seeds = range(first, first + manifest["seeds"])
        self.records: dict[tuple[int, int, str], Mapping[str, Any]] = {}
        """The lines of its journal, by point, seed and allocator. One may stand for several points."""

    @property
    def summaries(self) -> list[dict[str, Any]]:
        """What `jsim sweep --json` prints: a row's `point`, `seed`, `speedup`, and summary or `error`."""
        return [run for cell in self.cells() for run in cell.runs]

    def add(self, record: Mapping[str, Any]) -> None:
        """A later record of a run replaces one of a fault."""
        keys = [(point, record["seed"], record["alloc"]) for point in record["points"]]
        self.manifest["finished"] += keys[0] not in self.records
        self.records |= dict.fromkeys(keys, record)

    def with_seeds(self, seeds: int) -> "SweepData":
        """The sweep as it would be with so many. Runs of further seeds are left out, or are yet to come."""
        return self._with(seeds=seeds, runs=self.manifest["runs"] // self.manifest["seeds"] * seeds)

    def with_baseline(self, name: str) -> "SweepData":
        """The same runs, with speed-ups over the allocator that has this text or label."""
        allocs = self.manifest["alloc"]
        named = [name] if name in allocs else [each for each in allocs if split_label(each)[1] == name]
        if not named:
            raise unknown("allocator of this sweep", name, {split_label(each)[1] for each in allocs})
        if len(named) > 1:
            raise InputError(f"{' and '.join(named)} have the same label. Name one of them in full.")
        return self._with(baseline=named[0])

    def by_router(self) -> "SweepData":
        """With the routers in the place of the allocators, and the first as the baseline.

        A sweep of several allocators, or of one router, stays as it is.
        """
        if len(self.manifest["alloc"]) > 1 or len(routers := self.axes.get(ROUTER, [])) < 2:
            return self
        axes = [axis for axis in self.manifest["axes"] if axis["name"] != ROUTER]
        other = SweepData(self.manifest | {"alloc": routers, "baseline": routers[0], "axes": axes})
        numbers = {tuple(point.values()): number for number, point in enumerate(other._points)}
        for record in {id(each): each for each in self.records.values()}.values():
            points = [self._points[number] for number in record["points"]]
            router, moved = points[0][ROUTER], [numbers[tuple(map(x.get, other.axes))] for x in points]
            row = {"summary": as_row(record["summary"], router)} if "summary" in record else {}
            other.add({**record, "points": moved, "alloc": router, **row})
        return other

    def _with(self, **changes: Any) -> "SweepData":
        other = SweepData(self.manifest | changes)
        for record in self.records.values():
            if record["seed"] in other._seeds:
                other.add(record)
        return other

    @property
    def seeds_begun(self) -> int:
        """How many seeds it takes to hold all of its runs."""
        return max((seed - self._seeds.start + 1 for _, seed, _ in self.records), default=0)

    def has_run(self, point: int, seed: int, alloc: str) -> bool:
        """One that ended in an unforeseen exception is tried again."""
        record = self.records.get((point, seed, alloc))
        return bool(record and not record.get("fault"))

    def cells(self) -> Iterator[Cell]:
        """Those that have any runs, in the grid's order, however the runs ended."""
        fewest = self._fewest_rejected()
        for (number, point), alloc in product(enumerate(self._points), self.manifest["alloc"]):
            keys = ((number, seed, alloc) for seed in self._seeds)
            if runs := [{"point": point} | self._run(*key, fewest) for key in keys if key in self.records]:
                yield Cell(point, alloc, runs)

    def result_columns(self) -> Columns:
        rows = [flattened(each) | each["point"] for each in self.summaries]
        return columns_of(rows, ["alloc", "seed", *self.axes, "speedup"], ["error"])

    def speedup_columns(self) -> Columns:
        rows = [
            {"alloc": cell.alloc, **cell.point, **cell.means(), "speedup_bound": cell.bound}
            for cell in self.cells()
        ]
        return columns_of(rows, ["alloc", *self.axes])

    def ratio_columns(self, metric: str) -> Columns:
        """Each other allocator's metric over the baseline's. As for a speed-up, the two must have completed
        the same requests."""
        cells, baseline = by_cell(self.summaries), self.manifest["baseline"]
        metric = "requests_per_s" if metric == "speedup" else metric
        if metric not in (metrics := metrics_of(cells) - {"seed"}):
            raise unknown("metric", metric, metrics)
        rows = []
        for cell in (cell for cell in self.cells() if cell.alloc != baseline):
            runs, others = (cells[alloc, *cell.point.values()] for alloc in (cell.alloc, baseline))
            is_paired = all(run.get("speedup", 1) for run in runs)
            ratio = ratio_interval(paired_ratios(runs, others, metric) if is_paired else [])
            names = {"alloc": cell.alloc, "label": split_label(cell.alloc)[1], **cell.point}
            rows.append(names | ratio.columns("ratio") | {"speedup_bound": cell.bound})
        figures = ("seeds", "ratio", "ratio_low", "ratio_high", "speedup_bound")
        return columns_of(rows, ["alloc", "label", *self.axes, *figures])

    def _fewest_rejected(self) -> dict[_Requests, int]:
        """Over all points and allocators. It is 0 if a run of that seed and source, of any length, has 0."""
        fewest: dict[_Requests, int] = {}
        for record in self.records.values():
            if "summary" in record:
                key = _Requests.of(record)
                fewest[key] = min(record["summary"]["rejected"], fewest.get(key, NEVER))
        whole = {(key.seed, key.source) for key, rejected in fewest.items() if not rejected}
        return {key: 0 if (key.seed, key.source) in whole else rejected for key, rejected in fewest.items()}

    def _run(self, point: int, seed: int, alloc: str, fewest: Mapping[_Requests, int]) -> dict[str, Any]:
        """A speed-up is over the baseline on the same requests, if both completed the same ones.

        A run that rejected more than the `fewest` served easier requests.
        """
        record, baseline = self.records[point, seed, alloc], self.manifest["baseline"]
        if "error" in record:
            return {"seed": seed, "alloc": alloc, "error": record["error"]}
        summary = record["summary"]
        is_comparable = summary["rejected"] == fewest[_Requests.of(record)]
        run = {"seed": seed, **summary, "comparable": is_comparable, "baseline": baseline}
        if other := self.records.get((point, seed, baseline)):
            is_paired = other.get("completed_sha256") == record["completed_sha256"]
            run["speedup"] = (
                summary["requests_per_s"] / other["summary"]["requests_per_s"] if is_paired else None
            )
            run["speedup_bound"] = speedup_bound(summary, other["summary"]) if is_paired else None
            run["gain"] = gains(summary, other["summary"]) if is_paired else None
        return run


def by_cell(summaries: Iterable[Summary]) -> defaultdict[tuple[Any, ...], list[dict[str, Any]]]:
    """A sweep's runs, flattened, by their allocator and the values of their point."""
    cells = defaultdict(list)
    for each in summaries:
        cells[each["alloc"], *each["point"].values()].append(flattened(each))
    return cells


def metrics_of(cells: Mapping[Any, Sequence[Summary]]) -> set[str]:
    return {key for runs in cells.values() for run in runs for key, value in run.items() if is_number(value)}


def value_text(axis: str, value: Any) -> str:
    """A value of an axis, as tables and figures name it."""
    if not is_number(value):
        return DEFAULT if value is None else write_value(value)
    if axis.endswith(("_bytes", "page")):
        return format_bytes(value).replace(".0 ", " ")
    return f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"


def read_sweep(folder: Path, *, to_go_on: bool = False) -> SweepData:
    """A last line without its end was torn by a kill, and does not count. Lost runs can be made again."""
    manifest, journal = read_json(folder / MANIFEST, FORMAT_VERSION), folder / JOURNAL
    with blamed(folder / MANIFEST):
        points = math.prod(len(axis["values"]) for axis in manifest["axes"])
        if not 0 < points * len(manifest["alloc"]) * int(manifest["seeds"]) <= MAX_RUNS:
            raise ValueError
        version, finished = manifest["format_version"], manifest["finished"]
        sweep = SweepData(manifest | {"options": restored(manifest["options"], folder, version)})
    for number, line in enumerate(journal.read_bytes().split(b"\n")[:-1] if journal.exists() else (), 1):
        with blamed(f"{journal}, line {number}"):
            if "summary" in (record := json.loads(line)):
                record["summary"]["config"] = restored(record["summary"]["config"], folder, version)
            sweep.add(record)
    if sweep.manifest["finished"] < finished and not to_go_on:
        raise InputError(f"{journal} is missing or cut short: it should hold {finished:,} runs.")
    return sweep
