"""Averages over time, in a bounded number of equal intervals."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MAX_ROWS = 2000
_FIRST_WIDTH_S = 1e-3


class Timeline:
    """Keeps running integrals at the interval edges. When the run outgrows them the intervals double."""

    def __init__(self, num_columns: int) -> None:
        self._width_s = _FIRST_WIDTH_S
        self._at_edges: Floats = np.zeros((1, num_columns))
        self._end_s = 0.0
        self._totals: Floats = np.zeros(num_columns)

    def extend(self, durations_s: Floats, integrals: Floats) -> None:
        """Append back-to-back pieces of time, each with a row of integrals spread evenly over it."""
        times = np.cumsum(np.append(self._end_s, durations_s))
        running = np.cumsum(np.vstack((self._totals, integrals)), axis=0)
        self._end_s, self._totals = float(times[-1]), running[-1]
        while self._end_s > MAX_ROWS * self._width_s:
            self._width_s *= 2
            self._at_edges = self._at_edges[::2]
        edges = np.arange(len(self._at_edges), int(self._end_s / self._width_s) + 1) * self._width_s
        passed = np.column_stack([np.interp(edges, times, column) for column in running.T])
        self._at_edges = np.vstack((self._at_edges, passed))

    def rows(self) -> tuple[Floats, Floats, Floats]:
        """Each interval's start and duration, and the columns' means over it."""
        # A last sliver is merged into the interval before it, where its rounding error does no harm.
        count = max(1, round(self._end_s / self._width_s))
        edges = np.append(np.arange(count) * self._width_s, self._end_s)
        durations = np.diff(edges)
        integrals = np.diff(np.vstack((self._at_edges[:count], self._totals)), axis=0)
        return edges[:-1], durations, np.maximum(integrals / durations[:, None], 0.0)
