"""What a result assumes of its replicas, its routers and its links."""

from collections.abc import Iterator, Sequence

from jsim.report.phrases import is_fleet, listed, replicas, router
from jsim.results.flat import Summary


def fleet_notes(runs: Sequence[Summary]) -> Iterator[str]:
    if not (fleets := list(filter(is_fleet, runs))):
        return
    split = [each for each in fleets if each.get("prefill_replicas")]
    counts = sorted(set(map(replicas, runs)))
    number = counts[0] if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    if len(split) < len(fleets):
        yield f"There are {number} replicas, and the pool and the batch are those of an average busy one."
    yield f"Requests are routed by {listed(map(router, fleets), 'or')}, which takes no time."
    if split:
        yield from _of_prefill_replicas(split)


def _of_prefill_replicas(runs: Sequence[Summary]) -> Iterator[str]:
    routers = listed((router(each, "decode_router") for each in runs), "or")
    rates = listed((f"{each['config']['link_bandwidth']:g}" for each in runs), "or")
    yield (
        f"A decode replica is chosen by {routers}. The hits are those of the prefill replicas, and the pool "
        "and the batch are those of an average busy decode replica."
    )
    yield (
        f"A link carries one cache at a time, at its full {rates} GB/s a GPU, with no latency and without "
        "slowing a step. A real one is slower."
    )
