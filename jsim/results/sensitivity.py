"""How far a study's figure moves when one of the settings that it should not depend on is changed."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from jsim.results.measures import MET, Row

SENSITIVITY = "sensitivity"
"""The last axis of a study's sweep, if it declares such settings. Each value is one change."""
AS_STATED = "as stated"
"""That axis's first value, which changes nothing."""


class End(NamedTuple):
    figure: float
    change: str


class Range(NamedTuple):
    stated: Row
    changed: Mapping[str, Row]
    """The same row under each change, by its name."""

    @property
    def figures(self) -> dict[str, float]:
        """By change, for those that have one. A mean of fewer points than the stated one does not count."""
        rows = {AS_STATED: self.stated, **self.changed}
        return {name: row.value.mean for name, row in rows.items() if row.is_like(self.stated)}

    @property
    def without_figure(self) -> list[str]:
        return [name for name in self.changed if name not in self.figures]

    @property
    def ends(self) -> tuple[End, End]:
        ends = [End(figure, name) for name, figure in self.figures.items()] if self.changed else []
        ends = ends or [End(math.nan, "")]
        return min(ends, key=lambda end: end.figure), max(ends, key=lambda end: end.figure)

    @property
    def verdict(self) -> str:
        """Under how many of the changes the published figure, or the target, is met."""
        if not (self.changed and self.stated.is_judged):
            return ""
        met = sum(row.verdict.startswith(MET) for row in self.changed.values())
        return f"met under {met:,} of {len(self.changed):,}"
