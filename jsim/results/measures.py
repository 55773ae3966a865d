"""The figures that a study takes from its sweep, each beside what was published or aimed at."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from jsim.errors import unknown
from jsim.results.flat import by_cell, metrics_of
from jsim.results.intervals import Interval, mean_interval, ratio_interval
from jsim.results.sweep import Sweep

CLOSE = 0.15
"""A published figure is met by one that is within this share of it."""
MEANS = ("geomean", "mean")
ACROSS = (*MEANS, "max", "min", "nearest")

Point = dict[str, Any]
Where = Mapping[str, Sequence[Any]]
"""The values to keep, of any axes."""


@dataclass(frozen=True, kw_only=True)
class Measure:
    """docs/studies.md defines the fields."""

    what: str
    metric: str
    alloc: Sequence[str]
    over: Sequence[str] = ()
    where: Where = field(default_factory=dict)
    by: Sequence[str] = ()
    across: str | None = None
    published: Mapping[str, float] = field(default_factory=dict)
    """By `key`."""
    least: float = -math.inf
    most: float = math.inf

    def interval(self, values: Sequence[float]) -> Interval:
        return ratio_interval(values) if self.over else mean_interval(values)

    def allows(self, figure: float) -> bool:
        return self.least <= figure <= self.most

    def key(self, point: Point, alloc: str) -> str:
        """What tells one of its rows from the others."""
        return "/".join([*(str(point[axis]) for axis in self.by), *[alloc] * (len(self.alloc) > 1)])


class Count(NamedTuple):
    """Of the points that a row is about."""

    total: int
    with_figure: int
    unserved: int
    """Where its allocator failed, or turned away what another served."""
    outside: int
    """Where the figure is not between `least` and `most`."""


class Row(NamedTuple):
    measure: Measure
    alloc: str
    point: Point
    """The values of the axes that it is `by`."""
    at: Point
    """Those of the others, if one point was picked."""
    value: Interval
    published: float | None
    points: Count
    hits: Sequence[float]
    """At one point: the hit rate of `alloc`, and of what it is over."""
    pool_bytes: float

    @property
    def off(self) -> float:
        return self.value.mean / self.published - 1 if self.published else math.nan


class _Cell(NamedTuple):
    """One point's figure for each seed, and the runs that it is from."""

    point: Point
    values: list[float]
    runs: list[list[dict[str, Any]]]


class Measuring:
    def __init__(self, sweep: Sweep) -> None:
        self._axes, self._seeds = sweep.axes, sweep.manifest["seeds"]
        self._allocs: list[str] = sweep.manifest["alloc"]
        self._runs = by_cell(sweep.summaries)
        self._metrics = metrics_of(self._runs)

    def rows(self, measure: Measure) -> Iterator[Row]:
        if measure.metric not in self._metrics:
            raise unknown("metric", measure.metric, self._metrics)
        for own, alloc in product(self._points(measure.where, measure.by), measure.alloc):
            points = self._points({**measure.where, **{axis: [own[axis]] for axis in own}}, list(self._axes))
            cells = [cell for point in points if (cell := self._cell(measure, alloc, point))]
            unserved = sum(self._is_unserved(alloc, point) for point in points)
            outside = sum(not measure.allows(measure.interval(cell.values).mean) for cell in cells)
            yield _row(measure, alloc, own, cells, Count(len(points), len(cells), unserved, outside))

    def _is_unserved(self, alloc: str, point: Point) -> bool:
        served = [each for each in self._allocs if self._whole(each, point, "completed")]
        return bool(served) and alloc not in served

    def _points(self, where: Where, axes: Sequence[str]) -> list[Point]:
        kept = ([each for each in self._axes[axis] if each in where.get(axis, [each])] for axis in axes)
        return [dict(zip(axes, values, strict=True)) for values in product(*kept)]

    def _whole(self, alloc: str, point: Point, metric: str) -> list[dict[str, Any]]:
        """No runs, if a seed failed or turned away what another allocator served."""
        runs = self._runs[alloc, *point.values()]
        is_whole = all(run.get("comparable") and run.get(metric) is not None for run in runs)
        return runs if is_whole and len(runs) == self._seeds else []

    def _cell(self, measure: Measure, alloc: str, point: Point) -> _Cell | None:
        """A ratio is seed by seed, over the rival with the highest mean."""
        metric = measure.metric
        if not (own := self._whole(alloc, point, metric)):
            return None
        if measure.across == "geomean" and not all(run[metric] for run in own):
            return None
        if not measure.over:
            return _Cell(point, [run[metric] for run in own], [own])
        rivals = (self._whole(each, point, metric) for each in measure.over)
        best = max(rivals, key=lambda runs: sum(run[metric] for run in runs))
        if not best or not all(run[metric] for run in (*own, *best)):
            return None
        return _Cell(point, [a[metric] / b[metric] for a, b in zip(own, best, strict=True)], [own, best])


def _row(measure: Measure, alloc: str, point: Point, cells: Sequence[_Cell], count: Count) -> Row:
    published = measure.published.get(measure.key(point, alloc))
    if not cells or measure.across in MEANS:
        # Each seed gives one mean over the points, so that the interval is again over seeds.
        average = ratio_interval if measure.across == "geomean" else mean_interval
        by_seed = [average(values).mean for values in zip(*(cell.values for cell in cells), strict=True)]
        return Row(measure, alloc, point, {}, average(by_seed), published, count, (), math.nan)

    def distance(cell: _Cell) -> float:
        mean = measure.interval(cell.values).mean
        if measure.across == "nearest" and published:
            return abs(mean - published)
        return -mean if measure.across == "max" else mean

    cell = min(cells, key=distance)
    at = {axis: value for axis, value in cell.point.items() if axis not in point and count.total > 1}
    hits = [mean_interval(run["prefix_hit_rate"] for run in runs).mean for runs in cell.runs]
    pool_bytes = cell.runs[0][0]["kv_pool_bytes"]
    return Row(measure, alloc, point, at, measure.interval(cell.values), published, count, hits, pool_bytes)
