"""The warning that a router has sent one replica far more than its share."""

import math

import numpy as np
from numpy.typing import NDArray

from jsim.sim.record import Record
from jsim.units import format_seconds

LEAST_IMBALANCE = 1.5
_BY_CHANCE = 0.001
"""How often, at most, a router that draws at random may be warned of."""
_SLOWER, _HARMLESS = 1.25, 2
"""An imbalance under the second is told of only if first tokens take longer there, by the first."""


def imbalance_warnings(record: Record) -> list[str]:
    sides = {"replica": (record.replicas, len(record.replica_meters), "--router")}
    if prefill := record.prefill:
        sides = {
            "prefill replica": ([each.replica for each in prefill.requests], len(prefill.meters), "--router"),
            "decode replica": (record.replicas, len(record.replica_meters), "--decode-router"),
        }
    ttft_s = np.array(record.ttft_s)
    counts = np.array(record.measured) & ~np.isnan(np.array(record.e2e_s))
    return [
        f"{told} Compare {flag} least-loaded, which spreads them."
        for noun, (replicas, count, flag) in sides.items()
        if (told := _told(noun, np.array(replicas)[counts], count, ttft_s[counts]))
    ]


def _told(noun: str, replicas: NDArray[np.intp], count: int, ttft_s: NDArray[np.float64]) -> str:
    is_there = replicas == (busiest := np.bincount(replicas).argmax())
    if not is_imbalanced(int(is_there.sum()), len(replicas), count):
        return ""
    told = (
        f"the load is uneven: {noun} {busiest} of {count:,} served {is_there.mean():.0%} of the requests, "
        f"{count * is_there.mean():.1f} times its share."
    )
    there_s, elsewhere_s = ttft_s[is_there].mean(), math.inf if is_there.all() else ttft_s[~is_there].mean()
    if there_s < _SLOWER * elsewhere_s:
        return told if count * is_there.mean() >= _HARMLESS else ""
    return (
        f"{told} Its first tokens took {format_seconds(there_s)} on average, and those of the others "
        f"{format_seconds(elsewhere_s)}."
    )


def is_imbalanced(most: int, requests: int, replicas: int) -> bool:
    """Whether the busiest replica has much more than its share, and more than chance would give any.

    Chernoff's bound on a binomial's tail is exp(-n D), where D is the divergence of the two shares.
    """
    share, even = most / requests, 1 / replicas
    if share < LEAST_IMBALANCE * even:
        return False
    divergence = sum(p * math.log(p / q) for p, q in ((share, even), (1 - share, 1 - even)) if p)
    return requests * divergence > math.log(replicas / _BY_CHANCE)
