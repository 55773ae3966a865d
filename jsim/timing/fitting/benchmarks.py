"""Fitting a few parameters to one server's latencies, where they determine them.

A parameter's change from its start is counted in units of its `prior_sd`, and a residual in those of the
error that a good simulation has anyway. So a standard error says how much the latencies add to the prior.

SciPy solves each linearized problem, but not the whole. A simulation is slow, and rough in its parameters, so
the steps that estimate its slopes must be far larger than SciPy's, and the trials few.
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


class Parameter(NamedTuple):
    label: str
    """Of the part of a server that it belongs to, by which users know it."""
    term: str
    name: str
    prior_sd: float
    """By how much servers may well differ: in its unit, or for a factor in its logarithm."""
    is_factor: bool = False
    is_delay: bool = False
    """Whether it also stands for the way from the client, which can be of any length."""

    def value_in(self, profile: Profile) -> float:
        return float(getattr(profile.term(self.term).curve, self.name))

    def moved(self, start: Profile, change: float) -> float:
        value, by = self.value_in(start), change * self.prior_sd
        return rounded(value * math.exp(by) if self.is_factor else max(0, round(value + by, 1)))

    def bounds(self, start: Profile) -> tuple[float, float]:
        """Of its change."""
        if not self.is_factor:
            return -self.value_in(start) / self.prior_sd, math.inf
        least, most = (
            math.log(each / self.value_in(start)) / self.prior_sd for each in (1 / _MOST_FACTOR, _MOST_FACTOR)
        )
        return min(least, 0), max(most, 0)


def parameters(engine: str) -> list[Parameter]:
    """`engine` is the term of the server's generation."""
    return [
        Parameter("prefill", "calibration", "prefill", 0.4, is_factor=True),
        Parameter("decode", "calibration", "decode", 0.4, is_factor=True),
        Parameter("engine", engine, "offset_us", 2000),
        Parameter("engine", engine, "sequence_us", 30),
        Parameter("front end", "front_end", "latency_us", 30_000, is_delay=True),
        Parameter("front end", "front_end", "request_us", 3000),
    ]


_ROUNDS = 6
_SLOPE_STEP = 0.25
"""Large, as a small change can give another schedule, and so any slope."""
_REACH, _SETTLED, _HALVINGS = 2.0, 0.02, 3
_MOST_FACTOR = 100
_SD_PER_MEDIAN = 1.48
_PULL = 0.5
"""Towards the start, for each `prior_sd`. It settles what the latencies leave open, and little else."""
_MOST_ERROR = 0.5
_FAR = 10
"""How many times its `prior_sd` a delay may yet be."""


@dataclass(frozen=True)
class Fit:
    profile: Profile
    left: dict[Parameter, Parameter | None]
    """Those that keep their values, each with any fitted one that has much the same effect."""

    def is_determined(self, parameter: Parameter) -> bool:
        """One that was fitted is not, if it also stands for one of another part of the server."""
        others = (each for each, alike in self.left.items() if alike == parameter)
        return parameter not in self.left and all(each.label == parameter.label for each in others)


def fit_to_latencies(
    start: Profile, free: Sequence[Parameter], residuals: Callable[[Profile], Floats]
) -> Fit:
    """Factors and delays go first, as slopes mean little until the simulation is as loaded as the server."""
    problem, everything = _Problem(start, free, residuals), list(range(len(free)))
    near = problem.descend(np.zeros(len(free)), [n for n, x in enumerate(free) if x.is_factor or x.is_delay])
    line = problem.line(near, everything)
    kept = _determined(line, {n for n in everything if free[n].is_delay})
    best = problem.descend(np.where(np.isin(everything, kept), near, 0), kept)
    alike = {free[n]: _stand_in(line.slopes, n, kept) for n in everything if n not in kept}
    return Fit(problem.profile(best), {each: None if n is None else free[n] for each, n in alike.items()})


def _cost(residuals: Floats, changes: Floats) -> float:
    """SciPy's soft L1 loss, so that a figure that jsim cannot match does not bend the rest."""
    return float(np.hypot(1, np.append(residuals, _PULL * changes)).sum())


class _Linearization(NamedTuple):
    """The residuals near some changes, as if they were linear in them."""

    near: Floats
    residuals: Floats
    slopes: Floats
    """A column for each parameter."""
    bounds: Floats
    """Those of the parameters, and how far the slopes may be trusted."""

    def at(self, changes: Floats) -> Floats:
        return self.residuals + self.slopes @ (changes - self.near)

    def best(self, numbers: list[int]) -> Floats:
        """With only those parameters changed, each within reach."""
        spread = np.eye(len(self.near))[:, numbers]
        bounds = self.bounds[:, numbers]

        def residuals(own: Floats) -> Floats:
            return np.append(self.at(spread @ own), _PULL * own)

        guess = np.clip(self.near[numbers] + _SLOPE_STEP, *bounds)  # SciPy's first step is as long as this
        best: Floats = spread @ least_squares(residuals, guess, bounds=bounds, loss="soft_l1").x
        return best

    def least_cost(self, numbers: list[int]) -> float:
        return _cost(self.at(changes := self.best(numbers)), changes)


class _Problem:
    def __init__(
        self, start: Profile, free: Sequence[Parameter], residuals: Callable[[Profile], Floats]
    ) -> None:
        self._start, self._free, self._residuals = start, free, residuals
        self._seen: dict[tuple[float, ...], Floats] = {}
        self._bounds = np.transpose([each.bounds(start) for each in free])
        self._reach = _REACH * np.array([_FAR if each.is_delay else 1 for each in free])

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

    def line(self, near: Floats, numbers: list[int]) -> _Linearization:
        """With the slopes of those parameters."""
        here = self.at(near)
        slopes = np.zeros((len(here), len(near)))
        for n in numbers:
            slopes[:, n] = (self.at(near + _SLOPE_STEP * np.eye(len(near))[n]) - here) / _SLOPE_STEP
        return _Linearization(
            near, here, slopes, np.clip(self._bounds, near - self._reach, near + self._reach)
        )

    def descend(self, changes: Floats, numbers: list[int]) -> Floats:
        """By Gauss and Newton's method, in those parameters. A step is halved until it does better."""
        for _ in range(_ROUNDS if numbers else 0):
            step, cost = self.line(changes, numbers).best(numbers) - changes, _cost(self.at(changes), changes)
            trials = (changes + step / 2**n for n in range(_HALVINGS) if abs(step).max() / 2**n > _SETTLED)
            if (better := next((each for each in trials if _cost(self.at(each), each) < cost), None)) is None:
                break
            changes = better
        return changes


def _determined(line: _Linearization, delays: set[int]) -> list[int]:
    """Of the sets of parameters in which each has a small standard error, the one that fits best.

    That is small beside its prior, or beside its change where that is large. Where even all parameters
    together fit badly, every error is so much the larger.

    The `delays` count as unknown even where they are not fitted. Otherwise a factor on short prompts could
    take up a client's distance, and carry it over to long ones.
    """
    numbers = list(range(len(line.near)))
    if not len(line.residuals):
        return []
    misfit = max(1, _SD_PER_MEDIAN * float(np.median(abs(line.at(line.best(numbers))))))

    def is_determined(some: list[int]) -> bool:
        slopes = line.slopes[:, [*some, *(others := delays - {*some})]] / misfit
        known = np.diag([1e-6] * len(some) + [_FAR**-2] * len(others))
        variances = np.diag(np.linalg.inv(slopes.T @ slopes + known))[: len(some)]
        return bool((variances**0.5 < _MOST_ERROR * np.maximum(1, abs(line.near[some]) / 2)).all())

    sets = (list(some) for size in numbers for some in combinations(numbers, size + 1))
    determined = list(filter(is_determined, sets))
    largest = [some for some in determined if not any({*some} < {*other} for other in determined)]
    return min(largest, key=line.least_cost, default=[])


def _stand_in(slopes: Floats, number: int, kept: list[int]) -> int | None:
    """The fitted parameter that would be most wrong if this one were a `prior_sd` off, if that is much."""
    biases = abs(np.linalg.lstsq(slopes[:, kept], slopes[:, number], rcond=None)[0])
    return kept[int(biases.argmax())] if biases.max(initial=0) > _MOST_ERROR else None
