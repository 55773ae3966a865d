"""The statistics that a summary has of each latency."""

import numpy as np
from numpy.typing import NDArray

from jsim.sim.gaps import Gaps

_PERCENTILES = (50, 90, 99)
_STATISTICS = ("mean", *(f"p{each}" for each in _PERCENTILES))


def distribution(values: NDArray[np.float64]) -> dict[str, float | None]:
    values = values[~np.isnan(values)]
    if not len(values):
        return dict.fromkeys(_STATISTICS)
    figures = [float(values.mean()), *np.percentile(values, _PERCENTILES).tolist()]
    return dict(zip(_STATISTICS, figures, strict=True))


def gap_distribution(gaps: Gaps) -> dict[str, float | None]:
    if not gaps.count:
        return dict.fromkeys(_STATISTICS)
    return dict(zip(_STATISTICS, [gaps.mean_s, *map(gaps.percentile_s, _PERCENTILES)], strict=True))
