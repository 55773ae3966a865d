"""Whether a speed-up is only a bound, because a kernel of unknown cost was timed as the paged one."""

from typing import Literal

from jsim.results.flat import Summary

Bound = Literal["upper", "lower"]

_EXTRA_WORK = {"contiguous": -1, "paged": 0, "page_first": 1, "split": 2}
"""The layouts, in the order of what a kernel must do to find a token's bytes."""


def speedup_bound(run: Summary, baseline: Summary) -> Bound | None:
    own, other = _unknown_work(run), _unknown_work(baseline)
    return None if own == other else "upper" if own > other else "lower"


def _unknown_work(run: Summary) -> int:
    kernel = run["hardware"].get("kernel")
    return _EXTRA_WORK[kernel["layout"]] if kernel and kernel["basis"] == "unpriced" else 0
