"""What a result assumes of its replicas, its routers and its links."""

from collections.abc import Iterator, Sequence

from jsim.errors import listed
from jsim.report.phrases import is_fleet, replicas, router
from jsim.results.flat import Summary
from jsim.sim.routers.registry import ROUTERS, report_age_s


def fleet_notes(runs: Sequence[Summary]) -> Iterator[str]:
    if not (fleets := list(filter(is_fleet, runs))):
        return
    split = [each for each in fleets if each.get("prefill_replicas")]
    counts = sorted(set(map(replicas, runs)))
    number = counts[0] if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    if len(split) < len(fleets):
        yield f"There are {number} replicas, and the pool and the batch are those of an average busy one."
    yield f"Requests are routed by {listed(map(router, fleets), 'or')}. Routing takes no time."
    for each in (each for each in fleets if "fleet" in each):
        prefill = each["fleet"]["prefill"]
        for side, option in ((prefill, "router"), (each["fleet"], "decode_router" if prefill else "router")):
            if side and side["replicas"] > 1 and (sees := listed(_what_it_sees(**side["router"]))):
                yield f"The router {router(each, option)} {sees}."
    if split:
        yield from _of_prefill_replicas(split)


def _what_it_sees(name: str, options: Summary, **_: object) -> Iterator[str]:
    """Of a built-in router."""
    if name in ("prefix", "kv-aware"):
        is_told = options["index"] == "precise" if name == "prefix" else options["events"]
        yield "hears of each cached block at once" if is_told else "guesses the caches from what it has sent"
    if name in ROUTERS.built_in and (age_s := report_age_s(ROUTERS.find(name), options)) is not None:
        yield f"sees loads that are up to {age_s:g} s old"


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
