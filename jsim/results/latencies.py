"""The statistics that a summary has of each latency."""

import numpy as np
from numpy.typing import NDArray

from jsim.sim.gaps import Gaps

OF_A_REQUEST = ("ttft_s", "tpot_s", "e2e_s")
"""The latencies that each request has one of."""
_PERCENTILES = (50, 90, 99)
STATISTICS = ("mean", *(f"p{each}" for each in _PERCENTILES))


def distribution(values: NDArray[np.float64]) -> dict[str, float | None]:
    values = values[~np.isnan(values)]
    if not len(values):
        return dict.fromkeys(STATISTICS)
    figures = [float(values.mean()), *np.percentile(values, _PERCENTILES).tolist()]
    return dict(zip(STATISTICS, figures, strict=True))


def gap_distribution(gaps: Gaps) -> dict[str, float | None]:
    if not gaps.count:
        return dict.fromkeys(STATISTICS)
    return dict(zip(STATISTICS, [gaps.mean_s, *map(gaps.percentile_s, _PERCENTILES)], strict=True))
