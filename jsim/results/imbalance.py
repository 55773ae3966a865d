"""How evenly a router spread the requests, and the warning that one replica got far more than its share."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jsim.results.flat import Summary
from jsim.units import format_seconds

_LEAST_IMBALANCE = 1.5
_BY_CHANCE = 0.001
"""How often, at most, a router that draws at random may be warned of."""
_SLOWER, _HARMLESS = 1.25, 2
"""An imbalance under the second is told of only if first tokens take longer there, by the first."""


class Spread(NamedTuple):
    """Of the requests over the replicas of one side."""

    side: str
    """What one of them is called."""
    replicas: Sequence[Summary]

    @property
    def flag(self) -> str:
        return "--decode-router" if self.side == "decode replica" else "--router"

    @property
    def counts(self) -> list[int]:
        return [each["completed"] for each in self.replicas]

    @property
    def share(self) -> float:
        """The busiest one's."""
        return max(self.counts) / sum(self.counts)

    @property
    def over_even(self) -> list[float]:
        """Each one's requests over an even share."""
        total = sum(self.counts)
        return [len(self.replicas) * each / total for each in self.counts]

    @property
    def imbalance(self) -> float:
        return max(self.over_even)

    @property
    def is_uneven(self) -> bool:
        return is_imbalanced(max(self.counts), sum(self.counts), len(self.replicas))


def spreads(summary: Summary) -> list[Spread]:
    """The side that decodes comes last. A summary of format 1 has none."""
    if prefill := summary.get("prefill_replicas"):
        return [Spread("prefill replica", prefill), Spread("decode replica", summary["replicas"])]
    return [Spread("replica", summary["replicas"])] if "replicas" in summary else []


def least_even(summary: Summary) -> Spread:
    """The side that a summary's `imbalance` is of."""
    return max(spreads(summary), key=lambda each: (each.imbalance, len(each.replicas)))


def imbalance_warnings(summary: Summary) -> Iterator[str]:
    for spread in spreads(summary):
        if spread.is_uneven and (told := _told(spread)):
            yield f"{told} Compare another {spread.flag}."


def _told(spread: Spread) -> str:
    others = list(spread.replicas)
    there_s = others.pop(busiest := spread.counts.index(max(spread.counts)))["ttft_s"]["mean"]
    told = (
        f"the load is uneven: {spread.side} {busiest} of {len(spread.replicas):,} served {spread.share:.0%} "
        f"of the requests, {spread.imbalance:.1f} times its share."
    )
    times_s = [(each["completed"], each["ttft_s"]["mean"]) for each in others if each["completed"]]
    elsewhere_s = sum(n * s for n, s in times_s) / sum(n for n, _ in times_s) if times_s else math.inf
    if there_s < _SLOWER * elsewhere_s:
        return told if spread.imbalance >= _HARMLESS else ""
    return (
        f"{told} Its first tokens took {format_seconds(there_s)} on average, and those of the others "
        f"{format_seconds(elsewhere_s)}."
    )


def is_imbalanced(most: int, requests: int, replicas: int) -> bool:
    """Whether the busiest replica has much more than its share, and more than chance would give any.

    Chernoff's bound on a binomial's tail is exp(-n D), where D is the divergence of the two shares.
    """
    share, even = most / requests, 1 / replicas
    if share < _LEAST_IMBALANCE * even:
        return False
    divergence = sum(p * math.log(p / q) for p, q in ((share, even), (1 - share, 1 - even)) if p)
    return requests * divergence > math.log(replicas / _BY_CHANCE)
