"""Figures with an entry for each replica, and choosing by them."""

from random import Random
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Scores = NDArray[np.float64]

_Array = TypeVar("_Array", bound=NDArray[Any])


def read_only(array: _Array) -> _Array:
    """It follows the array's changes."""
    view = array.view()
    view.flags.writeable = False
    return view


def highest(scores: Scores | Counts, random: Random) -> int:
    """Of equals, any."""
    return int(random.choice(np.flatnonzero(scores == scores.max()).tolist()))


def lowest_after(loads: Counts, last: int) -> int:
    """Of equals, the next in turn after the `last` choice."""
    equals = np.flatnonzero(loads == loads.min())
    return int(equals[equals.searchsorted(last, "right") % len(equals)])


def drawn(weights: Scores, random: Random) -> int:
    """In proportion to the weights, or evenly if all are 0."""
    totals = weights.cumsum()
    if not totals[-1]:
        return random.randrange(len(weights))
    return int(totals.searchsorted(random.random() * totals[-1], "right"))
