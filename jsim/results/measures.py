"""The figures that a study takes from its sweep, each beside what was published or aimed at."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from jsim.allocators.plugins import split_label
from jsim.config.schema import AS_LIST
from jsim.config.validation import AS_WRITTEN, Between, TomlTable, one_of
from jsim.results.bounds import Bound, speedup_bound
from jsim.results.flat import Summary, flattened, is_rate, is_relative
from jsim.results.intervals import Interval, mean_interval, paired_ratios, ratio_interval
from jsim.results.sweep import Point, value_text

CLOSE = 0.15
"""A published figure is met by one that is within this share of it."""
MET = "met"
_MEANS = ("geomean", "mean")

_Some = Annotated[list[Any], Field(min_length=1), AS_LIST]
_Bound = Annotated[float, Between(-math.inf, math.inf), AS_WRITTEN]
_Published = Annotated[
    dict[str, Annotated[float, Between(math.ulp(0), 1e18), AS_WRITTEN]],
    BeforeValidator(lambda value: value if isinstance(value, dict) else {"": value}),
]
Where = dict[str, _Some]
"""The values to keep, of any axes."""


class Measure(TomlTable):
    """Figures to take from a study's sweep: a row for each of its allocators at each point."""

    what: str
    """Its heading."""
    metric: str = "speedup"
    """A column of results.csv."""
    alloc: _Some = Field(default_factory=list)
    """One allocator or a list, each by its text or its label. By default all but those in `over`."""
    over: _Some = Field(default_factory=list)
    """The allocator to divide by, seed by seed. Of a list, the one with the highest mean at each point."""
    where: Where = Field(default_factory=dict)
    """The value or values to keep, of any axes."""
    by: _Some = Field(default_factory=list)
    """The axes that `across` keeps apart."""
    across: Annotated[str, one_of("across", (*_MEANS, "max", "min", "nearest"))] | None = None
    """Makes one row of many points: their `geomean`, `mean`, `max` or `min`, or the `nearest` to `published`.
    Points with no figure are left out. The interval of a picked point does not allow for the picking."""
    published: _Published = Field(default_factory=dict)
    """The source's figure, or a table of them by row. A row's key is the values of the axes that differ
    between rows, and then the allocator if there are several, joined by `/`."""
    least: _Bound = -math.inf
    """A target: the lowest figure that each point, or their mean, should have."""
    most: _Bound = math.inf
    """Likewise, the highest."""

    @property
    def is_ratio(self) -> bool:
        return bool(self.over) or is_relative(self.metric)

    def interval(self, values: Sequence[float]) -> Interval:
        return ratio_interval(values) if self.is_ratio else mean_interval(values)

    def allows(self, figure: float) -> bool:
        return self.least <= figure <= self.most

    def key(self, point: Point, alloc: str) -> str:
        """What tells one of its rows from the others."""
        _, label = split_label(alloc)
        return "/".join([*(str(point[axis]) for axis in self.by), *[label] * (len(self.alloc) > 1)])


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
    bound: Bound | None
    """Of a ratio of rates, if a kernel's cost is unknown."""

    def is_like(self, other: "Row") -> bool:
        """Whether it has a figure, of at least as many points as the other."""
        return self.points.with_figure >= max(1, other.points.with_figure)

    @property
    def is_judged(self) -> bool:
        return bool(self.published) or math.isfinite(self.measure.least) or math.isfinite(self.measure.most)

    @property
    def off(self) -> float:
        return self.value.mean / self.published - 1 if self.published else math.nan

    @property
    def place(self) -> str:
        """`point` and `at` in words."""
        own, picked = (", ".join(_named(*each) for each in point.items()) for point in (self.point, self.at))
        return f"{own}, at {picked}" if own and picked else own or picked

    @property
    def verdict(self) -> str:
        """A mean is judged only if it is of all its points. Any other target is for each of them."""
        measure, (total, with_figure, unserved, outside) = self.measure, self.points
        if not with_figure:
            return "no figure"
        if measure.across in _MEANS and with_figure < total:
            return f"only {with_figure:,} of {total:,} points"
        if not self.is_judged:
            return ""
        if self.published:
            return MET if abs(self.off) <= CLOSE else "missed"
        if total == 1 or measure.across in _MEANS:
            return MET if measure.allows(self.value.mean) else "missed"
        misses, judged = outside + unserved, with_figure + unserved
        return f"missed at {misses:,} of {judged:,}" if misses else f"{MET} at all {judged:,}"


def _named(axis: str, value: Any) -> str:
    text = value_text(axis, value)
    return text if isinstance(value, str) and axis.isidentifier() else f"{axis} {text}"


class _Cell(NamedTuple):
    """One point's figure for each seed, and the runs that it is from."""

    point: Point
    values: list[float]
    runs: list[list[dict[str, Any]]]
    bound: Bound | None = None


class Measuring:
    """Of a sweep's `summaries`, which differ in no other axes than these."""

    def __init__(self, summaries: Iterable[Summary], axes: Mapping[str, Sequence[Any]], seeds: int) -> None:
        self._axes, self._seeds = axes, seeds
        self._runs: defaultdict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
        for each in summaries:
            run = flattened(each) | {"hardware": each.get("hardware")}
            self._runs[each["alloc"], *(each["point"][axis] for axis in axes)].append(run)
        self._allocs = {alloc for alloc, *_ in self._runs}

    def rows(self, measure: Measure) -> Iterator[Row]:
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
        if not (ratios := paired_ratios(own, best, metric)):
            return None
        return _Cell(point, ratios, [own, best], speedup_bound(own[0], best[0]) if is_rate(metric) else None)


def _row(measure: Measure, alloc: str, point: Point, cells: Sequence[_Cell], count: Count) -> Row:
    published = measure.published.get(measure.key(point, alloc))
    if not cells or measure.across in _MEANS:
        # Each seed gives one mean over the points, so that the interval is again over seeds.
        average = ratio_interval if measure.across == "geomean" else mean_interval
        by_seed = [average(values).mean for values in zip(*(cell.values for cell in cells), strict=True)]
        bounds = {cell.bound for cell in cells if cell.bound}
        bound = bounds.pop() if len(bounds) == 1 else None
        return Row(measure, alloc, point, {}, average(by_seed), published, count, (), math.nan, bound)

    def distance(cell: _Cell) -> float:
        mean = measure.interval(cell.values).mean
        if measure.across == "nearest" and published:
            return abs(mean - published)
        return -mean if measure.across == "max" else mean

    cell = min(cells, key=distance)
    at = {axis: value for axis, value in cell.point.items() if axis not in point and count.total > 1}
    hits = [mean_interval(run["prefix_hit_rate"] for run in runs).mean for runs in cell.runs]
    value, pool_bytes = measure.interval(cell.values), cell.runs[0][0]["kv_pool_bytes"]
    return Row(measure, alloc, point, at, value, published, count, hits, pool_bytes, cell.bound)
