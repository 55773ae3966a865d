"""Where a speed-up comes from: factors, one for each cause, that multiply to it.

A run's time for each request is one over its throughput. Its summary says what that time was spent on, and
so what each cause saved of it. A saving of d seconds is the factor exp(d / m), where m is the logarithmic
mean of the two runs' times. That is the log-mean Divisia index (Ang, Energy Policy 33, 2005): it leaves no
remainder, does not depend on an order of the causes, and inverts if the runs change places.
"""

import math

from jsim.results.flat import Summary

CAUSES = ("batch", "hits", "encoder", "kernel", "recompute", "load")

_LEVEL = 0.05
_SOME_IDLE = 0.01


def gains(run: Summary, baseline: Summary) -> dict[str, float] | None:
    """By cause. None if either has fixed step times, or is from before summaries said enough."""
    if not (run.get("time_spent") and baseline.get("time_spent")):
        return None
    speedup = run["requests_per_s"] / baseline["requests_per_s"]
    if speedup == 1 or (abs(speedup - 1) < _LEVEL and _keeps_up(run) and _keeps_up(baseline)):
        return dict.fromkeys(CAUSES, 1.0) | {"load": speedup}
    prefill_s = _spent_s(run, "prefill") + _spent_s(baseline, "prefill")
    ours, theirs = run["tokens_per_request"], baseline["tokens_per_request"]
    token_s = prefill_s / ((ours["prefilled"] + theirs["prefilled"]) or 1)
    more_hits = run["prefix_hit_rate"] - baseline["prefix_hit_rate"]
    saved_s = {
        "hits": token_s * more_hits * (ours["prompt"] + theirs["prompt"]) / 2,
        "encoder": _spent_s(baseline, "encoder") - _spent_s(run, "encoder"),
        "kernel": _spent_s(baseline, "kernel") - _spent_s(run, "kernel"),
        "recompute": token_s * (theirs["recomputed"] - ours["recomputed"]),
        "load": _spent_s(baseline, "idle") - _spent_s(run, "idle"),
    }
    mean_s = (speedup - 1) / math.log(speedup) / run["requests_per_s"]
    factors = {cause: math.exp(seconds / mean_s) for cause, seconds in saved_s.items()}
    # What is left is the cost of a step as such, above all the reading of the weights, which a batch shares.
    return {"batch": speedup / math.prod(factors.values())} | factors


def _spent_s(run: Summary, part: str) -> float:
    return float(run["time_spent"][part] / run["requests_per_s"])


def _keeps_up(run: Summary) -> bool:
    """Whether the clients set the pace. Time that is saved then only makes the batches smaller.

    A closed loop that never lets the server idle goes at the server's pace.
    """
    source = run["source"]
    if run["overloaded"] or not (source["span_s"] or source["has_turns"]):
        return False
    return not source["clients"] or run["time_spent"]["idle"] > _SOME_IDLE
