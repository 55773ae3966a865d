"""Which setting may keep the hits that a run lost to eviction."""

from collections.abc import Iterator

from jsim.results.flat import Summary

_NOTABLE = 0.05
"""Of the prompt tokens."""


def remedies(summary: Summary) -> Iterator[tuple[float, str]]:
    """Each notable share of the prompt tokens, with a sentence on it."""
    lost, tier = summary["lost_hits"], summary.get("offloading")
    if lost["evicted"] >= _NOTABLE:
        yield lost["evicted"], _never_stored(tier) if tier else _NO_TIER
    if tier and lost["evicted_from_host"] >= _NOTABLE:
        yield lost["evicted_from_host"], "To keep what the host evicted, raise --kv-offloading-size."


_NO_TIER = (
    "To keep evicted prefixes, enlarge the pool, as with a smaller --kv-cache-dtype, or add a tier in host "
    "memory with --kv-offloading-size."
)


def _never_stored(tier: Summary) -> str:
    ways = {
        "--no-kv-offloading-prompt-only, which stores replies too": tier["prompt_only"],
        "a larger --kv-offloading-size, as the tier refused some blocks": tier["refused_bytes"],
        "a smaller --kv-offloading-block-size": any(group["pages_per_block"] > 1 for group in tier["groups"]),
    }
    tries = "; or ".join(way for way, applies in ways.items() if applies) or "a larger pool"
    return f"To keep what the GPU evicted and the host never stored, try {tries}."
