"""Fitting a few coefficients to one server's latencies, where they determine them.

Each coefficient is counted in its `usual` change from where it starts, and each residual in the error that a
good simulation has anyway. So a coefficient's standard error says how much the latencies tell of it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from jsim.timing.fitting.solver import Floats, rounded
from jsim.timing.profile import Profile


class Free(NamedTuple):
    label: str
    """Of the part of a server that it belongs to, by which users know it."""
    term: str
    name: str
    usual: float
    """By how much servers may well differ: in its unit, or for a factor in its logarithm."""
    is_main: bool = False

    @property
    def is_factor(self) -> bool:
        return not self.name.endswith("_us")

    def value_in(self, profile: Profile) -> float:
        return float(getattr(profile.term(self.term).curve, self.name))

    def moved(self, start: Profile, change: float) -> float:
        value, by = self.value_in(start), change * self.usual
        return rounded(value * math.exp(by) if self.is_factor else max(0, round(value + by, 1)))

    def bounds(self, start: Profile) -> tuple[float, float]:
        """Of its change."""
        if not self.is_factor:
            return -self.value_in(start) / self.usual, math.inf
        least, most = (
            math.log(each / self.value_in(start)) / self.usual for each in (1 / _MOST_FACTOR, _MOST_FACTOR)
        )
        return min(least, 0), max(most, 0)


def coefficients(engine: str) -> list[Free]:
    """`engine` is the term of the server's generation."""
    return [
        Free("prefill", "calibration", "prefill", 0.4, is_main=True),
        Free("decode", "calibration", "decode", 0.4, is_main=True),
        Free("engine", engine, "offset_us", 2000),
        Free("engine", engine, "sequence_us", 30),
        Free("front end", "front_end", "latency_us", 30_000, is_main=True),
        Free("front end", "front_end", "request_us", 3000),
    ]


_ROUNDS = 6
_SLOPE_STEP = 0.25
"""Large, as a small change can give another schedule, and so any slope."""
_REACH, _SETTLED, _HALVINGS = 2.0, 0.02, 3
_MOST_FACTOR = 100
_SD_PER_MEDIAN = 1.48
_PULL = 0.5
"""Towards the start, for each usual change. It settles what the latencies leave open, and little else."""
_MOST_ERROR = 0.5


@dataclass(frozen=True)
class Fit:
    profile: Profile
    undetermined: dict[Free, Free | None]
    """Those that were left as they were, each with the fitted one whose effect is most like its own.

    That is None if it has too little effect to be seen even alone.
    """


def fit_to_latencies(start: Profile, free: Sequence[Free], residuals: Callable[[Profile], Floats]) -> Fit:
    """The main ones go first, as slopes mean little until the simulation is as loaded as the server."""
    problem, everything = _Problem(start, free, residuals), list(range(len(free)))
    near = problem.descend(np.zeros(len(free)), [n for n in everything if free[n].is_main])
    line = problem.line(near, everything)
    kept = _determined(line, {n for n in everything if free[n].is_main and not free[n].is_factor})
    best = problem.descend(np.where(np.isin(everything, kept), near, 0), kept)
    alike = {free[n]: _most_alike(line.slopes, n, kept) for n in everything if n not in kept}
    return Fit(problem.profile(best), {each: None if n is None else free[n] for each, n in alike.items()})


def _cost(residuals: Floats, changes: Floats) -> float:
    """SciPy's soft L1 loss, so that a figure that jsim cannot match does not bend the rest."""
    return float(np.hypot(1, np.append(residuals, _PULL * changes)).sum())


class _Line(NamedTuple):
    """The residuals near some changes, as if they were linear in them."""

    near: Floats
    residuals: Floats
    slopes: Floats
    """A column for each coefficient."""
    bounds: Floats

    def at(self, changes: Floats) -> Floats:
        return self.residuals + self.slopes @ (changes - self.near)

    def best(self, numbers: list[int]) -> Floats:
        """With only those coefficients changed, each within reach."""
        spread = np.eye(len(self.near))[:, numbers]
        bounds = np.clip(self.bounds, self.near - _REACH, self.near + _REACH)[:, numbers]

        def residuals(own: Floats) -> Floats:
            return np.append(self.at(spread @ own), _PULL * own)

        guess = bounds.mean(axis=0) + _SETTLED  # not 0, whose size SciPy would take for that of a first step
        best: Floats = spread @ least_squares(residuals, guess, bounds=bounds, loss="soft_l1").x
        return best

    def least_cost(self, numbers: list[int]) -> float:
        return _cost(self.at(changes := self.best(numbers)), changes)


class _Problem:
    def __init__(self, start: Profile, free: Sequence[Free], residuals: Callable[[Profile], Floats]) -> None:
        self._start, self._free, self._residuals = start, free, residuals
        self._seen: dict[tuple[float, ...], Floats] = {}
        self._bounds = np.transpose([each.bounds(start) for each in free])

    def profile(self, changes: Floats) -> Profile:
        profile = self._start
        for each, change in zip(self._free, changes.tolist(), strict=True):
            if change:
                term = profile.term(each.term)
                curve = replace(term.curve, **{each.name: each.moved(self._start, change)})
                profile = profile.with_terms({each.term: replace(term, curve=curve)})
        return profile

    def at(self, changes: Floats) -> Floats:
        if (key := tuple(changes.tolist())) not in self._seen:
            self._seen[key] = self._residuals(self.profile(changes))
        return self._seen[key]

    def line(self, near: Floats, numbers: list[int]) -> _Line:
        """With the slopes of those coefficients."""
        here = self.at(near)
        slopes = np.zeros((len(here), len(near)))
        for n in numbers:
            slopes[:, n] = (self.at(near + _SLOPE_STEP * np.eye(len(near))[n]) - here) / _SLOPE_STEP
        return _Line(near, here, slopes, self._bounds)

    def descend(self, changes: Floats, numbers: list[int]) -> Floats:
        """By Gauss and Newton's method, in those coefficients. A step is halved until it does better."""
        for _ in range(_ROUNDS if numbers else 0):
            step, cost = self.line(changes, numbers).best(numbers) - changes, _cost(self.at(changes), changes)
            trials = (changes + step / 2**n for n in range(_HALVINGS) if abs(step).max() / 2**n > _SETTLED)
            if (better := next((each for each in trials if _cost(self.at(each), each) < cost), None)) is None:
                break
            changes = better
        return changes


def _determined(line: _Line, delays: set[int]) -> list[int]:
    """Of the sets of coefficients in which each has a small standard error, the one that fits best.

    Where even all of them together fit badly, every error is so much the larger. The `delays` count as
    unknown even where they are not fitted. Or a factor on short prompts could take up a client's distance,
    and carry it over to long ones.
    """
    numbers = list(range(len(line.near)))
    if not len(line.residuals):
        return []
    misfit = max(1, _SD_PER_MEDIAN * float(np.median(abs(line.at(line.best(numbers))))))

    def is_determined(some: list[int]) -> bool:
        slopes = line.slopes[:, [*some, *(others := delays - {*some})]] / misfit
        known = np.diag([1e-6] * len(some) + [1] * len(others))  # of the others, only the usual change
        variances = np.diag(np.linalg.inv(slopes.T @ slopes + known))[: len(some)]
        return bool(variances.max() < _MOST_ERROR**2)

    sets = (list(some) for size in numbers for some in combinations(numbers, size + 1))
    determined = list(filter(is_determined, sets))
    largest = [some for some in determined if not any({*some} < {*other} for other in determined)]
    return min(largest, key=line.least_cost, default=[])


def _most_alike(slopes: Floats, number: int, kept: list[int]) -> int | None:
    sizes = np.linalg.norm(slopes, axis=0)
    if not kept or sizes[number] * _MOST_ERROR < 1:
        return None
    cosines = abs(slopes[:, number] @ slopes[:, kept]) / sizes[kept]
    return kept[int(cosines.argmax())]
