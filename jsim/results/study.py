"""A sweep, and the figures that answer its question. docs/studies.md defines every field and column."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictBool

from jsim.config.validation import TomlTable, one_of
from jsim.errors import unknown
from jsim.results.folders import STUDY_FOLDER
from jsim.results.json_files import read_json, versions
from jsim.results.measures import Measure, Measuring, Row, Where
from jsim.results.sensitivity import AS_STATED, SENSITIVITY, Range
from jsim.results.sweep import SweepData, by_cell, metrics_of
from jsim.results.tables import Columns, columns_of

FORMAT_VERSION = 1
PANEL_KINDS = {"lines": 1, "bars": 1, "map": 2, "ledger": 0, "timeline": 0, "ranges": 0}
"""With the axes that each needs."""


class Panel(TomlTable):
    """One plot of a study's figure."""

    kind: Annotated[str, one_of("kind", PANEL_KINDS)]
    """`lines`, `bars` of the speed-up, a heat `map`, the `ledger`, the `timeline` of the first run that
    `where` keeps, or the `ranges` of a measure: its figures, each with a tick for each change."""
    metric: str = "speedup"
    """The column of results.csv to draw."""
    x: str | None = None
    """The axis to draw it against."""
    y: str | None = None
    """A map's second axis."""
    measure: str | None = None
    """For `ranges`, the `what` of the measure whose rows it draws."""
    where: Where = Field(default_factory=dict)
    """The value or values to keep, of any axes. Unless it names a change, the study is drawn as stated."""
    each: str | None = None
    """An axis, or `alloc`, to draw a panel for each of its values."""
    log: StrictBool = False
    """Whether the scale is logarithmic."""
    wide: StrictBool = False
    """Whether it has a row to itself."""


class Design(TomlTable):
    """What a study asks of its sweep."""

    question: str
    """What the study asks."""
    source: str = ""
    """Where its settings and published figures come from."""
    measures: Annotated[list[Measure], Field(min_length=1)]
    """The rows of its table."""
    panels: Annotated[list[Panel], Field(min_length=1)]
    """The plots of its figure."""


class StudyData:
    def __init__(self, name: str, design: Design, sweep: SweepData, *, quick: bool, built_in: bool) -> None:
        self._built_in = built_in
        self.name, self.question, self.source = name, design.question, design.source
        self.sweep = sweep
        """Its runs."""
        self.quick = quick
        """Whether it was run at a size that shows only that it works."""
        self.changes = changes_in(sweep)
        self.ranges = _ranges(sweep, design.measures)
        self.rows = [each.stated for each in self.ranges]

    @property
    def summary(self) -> dict[str, Any]:
        """What `jsim study --json` prints, and study.json holds."""
        about = {"name": self.name, "question": self.question, "source": self.source, "quick": self.quick}
        rows = (self._fields(each) | _for_the_view(each.stated) for each in self.ranges)
        table = [{key: x if x == x else None for key, x in row.items()} for row in rows]
        return versions(FORMAT_VERSION) | about | {"built_in": self._built_in, "table": table}

    def columns(self) -> Columns:
        return columns_of(list(map(self._fields, self.ranges)))

    def _fields(self, moved: Range) -> dict[str, Any]:
        row, (lowest, highest) = moved.stated, moved.ends
        return {
            "what": row.measure.what,
            "metric": row.measure.metric,
            "point": row.place,
            "alloc": row.alloc,
            "over": " or ".join(row.measure.over),
            **row.value.columns("simulated"),
            "published": row.published,
            "off": math.nan if self.quick else row.off,
            "verdict": "" if self.quick else row.verdict,
            "points": row.points.with_figure,
            **dict(zip(("prefix_hit_rate", "over_hit_rate"), (*row.hits, None, None), strict=False)),
            "kv_pool_bytes": row.pool_bytes,
            "bound": row.bound,
            "range_low": lowest.figure,
            "range_low_under": lowest.change,
            "range_high": highest.figure,
            "range_high_under": highest.change,
            "no_figure_under": "; ".join(moved.without_figure),
            "range_verdict": "" if self.quick else moved.verdict,
        }


def _for_the_view(row: Row) -> dict[str, Any]:
    """What table.csv does not have."""
    targets = {"least": row.measure.least, "most": row.measure.most}
    return {"own_point": row._replace(at={}).place} | {
        name: each if math.isfinite(each) else None for name, each in targets.items()
    }


def changes_in(sweep: SweepData) -> list[str]:
    """Those of the settings that a study's figures should not depend on."""
    return [each for each in sweep.axes.get(SENSITIVITY, ()) if each != AS_STATED]


def read_answer(folder: Path) -> dict[str, Any]:
    """The summary of the study in the folder."""
    return read_json(folder / STUDY_FOLDER.mark, FORMAT_VERSION)


def _ranges(sweep: SweepData, measures: Sequence[Measure]) -> list[Range]:
    summaries = sweep.summaries
    metrics = metrics_of(by_cell(summaries))
    if missing := [each.metric for each in measures if each.metric not in metrics]:
        raise unknown("metric", missing[0], metrics)
    axes = {axis: values for axis, values in sweep.axes.items() if axis != SENSITIVITY}

    def rows(change: str) -> list[Row]:
        own = (each for each in summaries if each["point"].get(SENSITIVITY, AS_STATED) == change)
        measuring = Measuring(own, axes, sweep.manifest["seeds"])
        return [row for measure in measures for row in measuring.rows(measure)]

    changed = {change: rows(change) for change in sweep.axes.get(SENSITIVITY, [AS_STATED])}
    stated = changed.pop(AS_STATED)
    return [Range(row, {name: each[n] for name, each in changed.items()}) for n, row in enumerate(stated)]
