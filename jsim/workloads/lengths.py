"""Lengths are drawn from published tables of quantiles.

Between two quantiles, a length is interpolated in log space. The last percent ends at a single outlier, so it
follows the power curve that gives the published mean. The distribution is cut into as many equal slices as
there are requests, and one length comes from each, which keeps even a small sample near that mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_PERCENTS = np.array([0, 1, 5, 10, 25, 50, 75, 90, 95, 99, 100]) / 100
_TAIL = _PERCENTS[-2]
_GRID = (np.arange(20_000) + 0.5) / 20_000
_PARTS = (np.arange(16) + 0.5) / 16

Draw = Callable[[], float]
Floats = NDArray[np.float64]

_Item = TypeVar("_Item")


def shuffled(items: Sequence[_Item], draw: Draw) -> list[_Item]:
    return sorted(items, key=lambda _: draw())


def spread(count: int, draw: Draw) -> Floats:
    """One number from each equal slice of 0 to 1, shuffled, so that even a small sample is like the whole."""
    return np.array(shuffled([(n + draw()) / count for n in range(count)], draw))


@dataclass(frozen=True)
class Lengths:
    """A published distribution of lengths."""

    mean: float
    quantiles: tuple[int, ...]
    """At `_PERCENTS`. A published 0 is taken as 1."""
    slice_means: bool = False
    """Whether a sample has the mean of each slice, and not a draw from it, so that only its order is random.
    It is for a tail so long that the luck of the last slice would decide a run."""

    def draw(
        self, count: int, draw: Draw, mean: float | None = None, within: tuple[int, int] | None = None
    ) -> list[int]:
        """Scaled to another `mean` if given, which then holds after the lengths are clipped to `within`."""
        power, (least, most) = self._tail_power, within or (1, None)
        scale = (mean or self.mean) / self.mean
        if within:
            whole = self._at(_GRID, power)
            scale = _solve(lambda scale: np.clip(whole * scale, least, most).mean(), mean or self.mean)
        shares = spread(count, draw)
        if self.slice_means:
            starts = np.floor(shares * count)
            drawn = sum(self._at((starts + part) / count, power) for part in _PARTS) / len(_PARTS)
        else:
            drawn = self._at(shares, power)
        lengths = np.clip(np.rint(drawn * scale), least, most)
        return lengths.astype(np.int64).tolist()  # type: ignore[no-any-return]

    @cached_property
    def _tail_power(self) -> float:
        body = float(self._at(_GRID * _TAIL, 1).mean())
        tail_mean = (self.mean - body * _TAIL) / (1 - _TAIL)
        return _solve(lambda power: -self._at(_TAIL + _GRID * (1 - _TAIL), power).mean(), -tail_mean)

    def _at(self, shares: Floats, power: float) -> Floats:
        into_tail = np.maximum(shares - _TAIL, 0) / (1 - _TAIL)
        curved = np.minimum(shares, _TAIL) + into_tail**power * (1 - _TAIL)
        lengths: Floats = np.exp(np.interp(curved, _PERCENTS, np.log(self.quantiles)))
        return lengths


def _solve(rising: Callable[[float], float], target: float) -> float:
    low, high = 1e-3, 1e3
    for _ in range(20):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if rising(middle) < target else (low, middle)
    return high
