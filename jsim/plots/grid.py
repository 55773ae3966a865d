"""The part of a sweep that a figure or a table shows."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from jsim.config.axis_names import column_of
from jsim.config.settings import write_value
from jsim.errors import InputError, unknown
from jsim.plots.canvas import Drawn
from jsim.plots.style import allocator_styles
from jsim.report.captions import bound_notes, notes_on_sweep
from jsim.report.notes import set_by_load
from jsim.report.words import Quantity, bound_words, find_alloc, names_of, point_words
from jsim.results.contenders import ROUTER, are_routers
from jsim.results.flat import Summary, is_number, is_relative, served
from jsim.results.intervals import Interval, over_seeds, paired_ratios, ratio_interval
from jsim.results.sweep import Point, SweepData, by_cell, metrics_of, value_text
from jsim.results.tables import columns_of, frame
from jsim.units import parse_size

Where = Mapping[str, Any] | None
"""For an axis or for `alloc`, the value or the values to keep."""
Marks = Mapping[tuple[str, Any], float]
"""Published figures, by allocator and value of the axis shown."""
ANYWHERE = object()
"""As that value: the figure is for the whole axis, or for a place on it that is not known."""

_LARGEST_GAP, _MOST_RAN, _KEPT_UP = "largest gap", "most ran", "least overload"
_REASONS = {
    _LARGEST_GAP: "where the figures differ most",
    _MOST_RAN: "where most allocators ran",
    _KEPT_UP: "where the server is least often overloaded",
}
"""For holding an axis at a value: as a figure gives them, and as its notes do."""


class _Worth(NamedTuple):
    """Of holding the hidden axes at one place. The earlier fields count first."""

    figures: int
    kept_up: int
    spread: float


class Grid:
    """What `where` keeps. With `over`, each metric is a ratio to that allocator's, which need not be kept."""

    def __init__(self, sweep: SweepData, where: Where = None, over: str | None = None) -> None:
        if not isinstance(sweep, SweepData):
            raise InputError(f"this figure is of a Sweep, not of a {type(sweep).__name__}.")
        everyone = sweep.manifest["alloc"]
        self.over = over and find_alloc(over, everyone)
        sweep = sweep.with_baseline(self.over) if self.over else sweep
        self.manifest = sweep.manifest
        self.baseline: str = sweep.manifest["baseline"]
        self.names, self.styles = names_of(everyone), allocator_styles(everyone)
        self.axes = {"alloc": list(everyone), **sweep.axes}
        for name, wanted in (where or {}).items():
            name = "alloc" if name == ROUTER and are_routers(sweep.summaries) else self._known(name)
            many = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
            self.axes[name] = list(dict.fromkeys(self._value(name, each) for each in many))
            if not self.axes[name]:
                raise InputError(f"no value of {name} is left to draw.")
        self.allocs: list[str] = self.axes.pop("alloc")
        self.free = [name for name, values in self.axes.items() if len(values) > 1]
        self._kept = [
            each for each in sweep.summaries if all(each["point"][n] in kept for n, kept in self.axes.items())
        ]
        self.summaries = [each for each in self._kept if each["alloc"] in self.allocs]
        self._runs = by_cell(self._kept)
        self.metrics = (metrics_of(self._runs) - {"seed"}) | {"speedup"}
        for name, values in self.axes.items():
            if all(map(is_number, values)):
                self.axes[name] = sorted(values)
        cells = product(self.allocs, self.points(self.axes, {}))
        if not any(self.interval(*cell, Quantity("waste")).seeds for cell in cells):
            raise InputError("there is no allocator and point to draw: all failed, or have yet to run.")

    def _known(self, axis: str) -> str:
        if (name := column_of(axis)) not in self.axes:
            raise unknown("axis", axis, self.axes)
        return name

    def _value(self, axis: str, wanted: Any) -> Any:
        if axis == "alloc":
            return find_alloc(str(wanted), self.axes[axis])
        forms = [wanted]
        for read in (float, parse_size) if isinstance(wanted, str) else ():
            with suppress(ValueError):
                forms.append(read(wanted))
        for value in self.axes[axis]:
            if value in forms or wanted in (value_text(axis, value), write_value(value)):
                return value
        refusal = unknown(f"value of {axis}", str(wanted), (value_text(axis, x) for x in self.axes[axis]))
        has_commas = any(isinstance(each, str) and "," in each for each in self.axes[axis])
        raise InputError(f"{refusal}{' One with a comma stands in double quotes.' * has_commas}")

    def axis(self, given: str | None, but: str | None = None) -> str:
        """The one that is given, or else the first that has several values."""
        if given:
            return self._known(given)
        if not (names := [name for name in (*self.free, *self.axes) if name != but]):
            raise InputError(f"this figure needs a sweep with {'two axes' if but else 'an axis'}.")
        return names[0]

    def held(self) -> str:
        """In words: the axes that have one value left."""
        return point_words({name: values[0] for name, values in self.axes.items() if name not in self.free})

    def quantity(self, metric: str) -> Quantity:
        if metric not in self.metrics:
            raise unknown("metric", metric, self.metrics)
        return Quantity(metric, self.baseline if is_relative(metric) else self.over)

    def points(self, shown: Iterable[str], held: Point) -> list[Point]:
        values = [each if name in shown else [held[name]] for name, each in self.axes.items()]
        return [dict(zip(self.axes, point, strict=True)) for point in product(*values)]

    def runs(self, alloc: str, point: Point) -> list[dict[str, Any]]:
        """Flattened."""
        return self._runs[alloc, *point.values()]

    def summaries_at(self, points: Sequence[Point], allocs: Iterable[str | None]) -> list[dict[str, Any]]:
        wanted = set(product(allocs, (tuple(point.values()) for point in points)))
        return [each for each in self._kept if (each["alloc"], tuple(each["point"].values())) in wanted]

    def ratios(self, alloc: str, point: Point, metric: str) -> dict[int, float]:
        """To the baseline's, by seed. There are none unless both completed the same requests."""
        runs, others = self.runs(alloc, point), self.runs(self.baseline, point)
        paired = [run for run in runs if "speedup" in run]
        ratios = paired_ratios(runs, others, "requests_per_s" if metric == "speedup" else metric)
        if not (ratios and all(run["speedup"] for run in paired)):
            return {}
        return {run["seed"]: ratio for run, ratio in zip(paired, ratios, strict=True)}

    def interval(self, alloc: str, point: Point, quantity: Quantity) -> Interval:
        if quantity.over and not is_relative(quantity.metric):
            return ratio_interval(self.ratios(alloc, point, quantity.metric).values())
        return over_seeds(self.runs(alloc, point), quantity.metric)

    def view(self, quantity: Quantity, *shown: str) -> "View":
        """The other axes are held where most allocators have a figure; and of such places, where they differ
        most. A latency is not sought where the server is overloaded, as it means nothing there."""
        hidden = {name: values for name, values in self.axes.items() if name not in shown}
        places = [dict(zip(hidden, values, strict=True)) for values in product(*hidden.values())]
        if len(places) == 1:
            return View(self, quantity, shown, places[0])
        worth = [self._worth(quantity, self.points(shown, held)) for held in places]
        best = max(worth)
        if best.spread < max(each.spread for each in worth):
            reason = _MOST_RAN if any(each.figures < best.figures for each in worth) else _KEPT_UP
        else:
            reason = _LARGEST_GAP if best.spread else ""
        return View(self, quantity, shown, places[worth.index(best)], reason)

    def _worth(self, quantity: Quantity, points: Sequence[Point]) -> _Worth:
        cells = list(product(self.allocs, points))
        means = defaultdict(list)
        for alloc, point in cells:
            if (interval := self.interval(alloc, point, quantity)).seeds:
                means[str(point) if len(self.allocs) > 1 else alloc].append(interval.mean)
        behind = sum(any(run.get("overloaded") for run in self.runs(*cell)) for cell in cells)
        spreads = [_spread(quantity, each) for each in means.values()]
        count = sum(map(len, means.values()))
        return _Worth(
            count, (len(cells) - behind) * quantity.is_latency, round(statistics.fmean(spreads or [0]), 9)
        )


def _spread(quantity: Quantity, means: Sequence[float]) -> float:
    gap = max(means) - min(means)
    return gap if quantity.is_share or not gap else gap / max(map(abs, means))


@dataclass(frozen=True)
class View:
    """A quantity against the axes that are `shown`."""

    grid: Grid
    quantity: Quantity
    shown: Sequence[str]
    held: Point
    reason: str = ""
    """For holding them there, if there was a choice."""

    @cached_property
    def points(self) -> list[Point]:
        return self.grid.points(self.shown, self.held)

    @property
    def allocs(self) -> list[str]:
        """Those worth a mark: a ratio's baseline is the line at 1."""
        return [each for each in self.grid.allocs if each != self.quantity.over] or self.grid.allocs

    @property
    def title(self) -> str:
        held = point_words(self.held) + (f" ({self.reason})" if self.reason else "")
        is_load = self.quantity.is_throughput and len(set_by_load(self._summaries)) == len(self.points)
        runs = self._summaries if self.quantity.over and self.quantity.is_throughput else []
        bounds = bound_words((self.grid.names[run["alloc"]], run.get("speedup_bound")) for run in runs)
        return "; ".join(filter(None, (held, bounds, "the load sets the throughput" * is_load)))

    def means(self, quantity: Quantity | None = None, beside: Sequence[str] = ()) -> pd.DataFrame:
        """Over the seeds, with the ends of the 95% interval; and the means of other metrics `beside` it.

        Beside a speed-up stand its hit rate, and whether it is only a bound.
        """
        quantity, rows = quantity or self.quantity, []
        beside = beside or ["prefix_hit_rate"] * (quantity.metric == "speedup")
        for point, alloc in product(self.points, self.grid.allocs):
            runs = self.grid.runs(alloc, point)
            row = {"alloc": alloc, **point}
            row |= self.grid.interval(alloc, point, quantity).columns(quantity.column)
            row |= {name: over_seeds(runs, name).mean for name in beside}
            if quantity.over and quantity.is_throughput:
                row["speedup_bound"] = next(filter(None, (run.get("speedup_bound") for run in runs)), "")
            rows.append(row)
        return table(rows, ["alloc", *self.grid.axes])

    def drawn(self, data: pd.DataFrame) -> Drawn:
        general = partial(notes_on_sweep, self.grid.manifest, self._summaries)
        return Drawn(data, general, list(self._own_notes(data)))

    @cached_property
    def _summaries(self) -> list[dict[str, Any]]:
        return self.grid.summaries_at(self.points, [*self.grid.allocs, self.quantity.over])

    def _own_notes(self, data: pd.DataFrame) -> Iterator[str]:
        if held := point_words(self.held):
            yield f"It is held at {held}{f', {_REASONS[self.reason]}' if self.reason else ''}."
        if self.quantity.is_throughput:
            allocs = {*data["alloc"], self.quantity.over}
            runs = [run for run in served(self._summaries) if run["alloc"] in allocs]
            yield from bound_notes(runs, self.quantity.over)
            if count := len(set_by_load(self._summaries)):
                yield f"The load sets the throughput at {count:,} of its {len(self.points):,} points."
        if self.quantity.metric == "speedup" and data["prefix_hit_rate"].any():
            yield f"The prefix hit rates are: {'; '.join(self._hit_rates(data))}."

    def _hit_rates(self, data: pd.DataFrame) -> Iterator[str]:
        """Most of a speed-up can be prefix hits."""
        for alloc in self.grid.allocs:
            hits = data.loc[data["alloc"] == alloc, "prefix_hit_rate"]
            if not math.isnan(hits.max()):
                ends = dict.fromkeys(f"{each:.0%}" for each in (hits.min(), hits.max()))
                yield f"{self.grid.names[alloc]} {' to '.join(ends)}"


def table(rows: Sequence[Summary], names: Sequence[str]) -> pd.DataFrame:
    """The named columns keep their values as they are, where pandas would make floats of them."""
    as_given = {name: pd.Series([row[name] for row in rows], dtype=object) for name in names}
    return frame(columns_of(rows)).assign(**as_given)


def interval(rows: pd.DataFrame, column: str) -> Any:
    """The means, and their lower and upper ends, which are NaN if there are none."""
    return rows.reindex(columns=[column, f"{column}_low", f"{column}_high"]).to_numpy(float).T
