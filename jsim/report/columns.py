"""What the headings of the printed tables mean, where a newcomer could not tell."""

from collections.abc import Iterable

from jsim.results.flat import Summary, has_tier

_MEANINGS = {
    "hits": "Hits are the share of prompt tokens that came from the cache.",
    "loaded": "Loaded is the part of that share which came from the offload tier.",
    "block": "A block is the tokens that the tier keeps as one.",
    "copy": "Copy is the mean size of the contiguous pieces that were loaded.",
    "wait": "The wait is the mean of the requests that loaded.",
    "stalled": "Stalled is the time for which steps waited for stores.",
    "waste": "Waste is the share of the memory in use that is not needed.",
    "batch": "The batch is the mean number of requests that decode at once.",
    "working set": "The working set is the memory to keep all that is used or reused.",
    "imbalance": "The imbalance is the busiest replica's requests over an even share.",
    "change": "The change is that of the mean TTFT from the baseline's.",
    "$/M": "$/M is the cost of a million output tokens.",
    "p99 TTFT": "TTFT is the time to the first token.",
    "p99 TPOT": "TPOT is the time per output token.",
    "served": "Served is the rate at which requests ended while others still arrived.",
    "time scale": "The time scale is the --time-scale that gives the trace this rate.",
    "limit": "The limit is what a higher rate runs into.",
    "fit": "Fit is how many requests the pool holds at once, each at its last token and sharing no prefix.",
    "mostly as": "Its kinds are explained in docs/memory.md.",
    "longest": "Longest is the most tokens that a request can reach with the pool to itself.",
    "off": "Off is how far the simulated figure is from the published one.",
}


def hit_columns(runs: Iterable[Summary]) -> dict[str, str]:
    """Their headings, and the field that each shows."""
    return {"hits": "prefix_hit_rate"} | ({"loaded": "loaded_hit_rate"} if has_tier(runs) else {})


def explained(headings: Iterable[str]) -> str:
    return " ".join(_MEANINGS[each] for each in dict.fromkeys(headings) if each in _MEANINGS)
