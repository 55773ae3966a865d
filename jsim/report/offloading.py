"""An offload tier as a person reads it: what it did, and what its figures rest on."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from jsim.errors import listed
from jsim.report.layout import facts, lines, section, table
from jsim.report.phrases import counted, is_fleet, label, or_dash, percent, plugin_text
from jsim.results.flat import Summary
from jsim.units import format_bytes, format_seconds

TIER_HEADINGS = ("block", "bytes loaded", "bytes stored", "copy", "wait", "stalled")

_DIRECTIONS = {"load": "loaded", "store": "stored"}
_BASES = {
    "measured": "fitted to timings of this GPU",
    "fitted": "fitted to public measurements",
    "estimated": "only an estimate",
}


def tier_view(summary: Summary) -> RenderableType:
    if not (tier := summary.get("offloading")):
        return ""
    each = f" for each {'prefill ' * bool(summary['prefill_replicas'])}replica" * is_fleet(summary)
    size = f" of {format_bytes(tier['size_bytes'])}{each}, in blocks of {block_sizes(tier)} tokens"
    held = (f"{percent(share)} {state}" for state, share in tier["memory"].items() if share)
    lost = (
        f"{format_bytes(tier[f'{how}_bytes'])} {how}"
        for how in ("evicted", "refused")
        if tier[f"{how}_bytes"]
    )
    rows = {
        **{past.capitalize(): _traffic(tier, direction, past) for direction, past in _DIRECTIONS.items()},
        "Waiting": _waits(tier),
        "On average": ", ".join(held),
        "Dropped": ", ".join(lost),
    }
    return lines([Text.assemble(("Offload tier", "bold"), size), facts(rows)])


def block_sizes(tier: Summary) -> str:
    return listed(f"{size:,}" for size in sorted(group["block_size"] for group in tier["groups"]))


def _traffic(tier: Summary, direction: str, past: str) -> str:
    if not (count := tier[f"{direction}_copies"]):
        return "nothing"
    mean, busy = format_bytes(tier[f"mean_{direction}_copy_bytes"]), tier[f"{direction}_busy"]
    copies = f"{count:,} copies of {mean} on average" if count > 1 else "1 copy"
    link = f", {percent(busy)} of the link's time" if busy else ""
    return f"{format_bytes(tier[f'{past}_bytes'])} in {copies}{link}"


def _waits(tier: Summary) -> str:
    waits = []
    if count := tier["requests_loaded"]:
        mean, p99 = (format_seconds(tier["load_wait_s"][name]) for name in ("mean", "p99"))
        waits.append(f"{counted(count, 'request')} waited {mean} on average for loads (p99 {p99})")
    if tier["stall_s"]:
        waits.append(f"steps waited {format_seconds(tier['stall_s'])} in all for stores")
    return "; ".join(waits)


def tier_comparison(runs: Sequence[Summary]) -> RenderableType:
    rows = [
        (
            label(run),
            block_sizes(tier),
            *(format_bytes(tier[f"{past}_bytes"]) for past in _DIRECTIONS.values()),
            or_dash(format_bytes, tier["mean_load_copy_bytes"]),
            or_dash(format_seconds, tier["load_wait_s"]["mean"]),
            format_seconds(tier["stall_s"]) if tier["stall_s"] else "-",
        )
        for run in runs
        if (tier := run.get("offloading"))
    ]
    return section("The offload tier", table(("", *TIER_HEADINGS), rows))


def tier_notes(runs: Sequence[Summary]) -> Iterator[str]:
    """For how far to trust a result."""
    tiers = [run["offloading"] for run in runs if run.get("offloading")]
    if steps := listed((counted(n, "step") for each in tiers if (n := each["transfer_steps"])), "or"):
        yield f"Every copy to or from the host is set to take {steps}, so its time is not a real link's."
    if oracles := listed(
        plugin_text(each["policy"]["name"]) for each in tiers if each["policy"].get("oracle")
    ):
        yield f"The tier's order {oracles} is an oracle: it knows what is to come, as no server can."
    if not (links := [each["link"] for each in tiers if each["link"]]):
        return
    rates = listed((f"{each['load_gb_per_s']:.4g}" for each in links), "or")
    fixed = listed((f"{each['load_copy_us']:.3g}" for each in links), "or")
    yield f"A load from the host takes {fixed} microseconds a copy, plus its bytes at {rates} GB/s a GPU."
    for link in links:
        what = "The rate was given, and the time for a copy is" if link["rate_given"] else "That is"
        yield f"{what} {_BASES[link['basis']]}."
    yield "Copies slow no step, and GPUs do not compete for the host's memory. Real ones may be slower."


def tier_settings(runs: Sequence[Summary]) -> Iterator[str]:
    """For a caption."""
    if not (tiers := [run["offloading"] for run in runs if run.get("offloading")]):
        return
    sizes = [format_bytes(size) for size in sorted(each["size_bytes"] for each in tiers)]
    orders = (plugin_text(run["config"]["kv_offloading_policy"]) for run in runs if run.get("offloading"))
    kept = ("prompts" if each["prompt_only"] else "prompts and replies" for each in tiers)
    yield (
        f"Offload tier: {listed(['none'] * (len(tiers) < len(runs)) + sizes, 'or')}. It keeps "
        f"{listed(kept, 'or')}, in blocks of {listed(map(block_sizes, tiers), 'or')} tokens, and evicts by "
        f"{listed(orders, 'or')}."
    )
