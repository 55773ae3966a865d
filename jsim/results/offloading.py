"""What went into the offload tiers and came out, and what that cost. docs/results.md defines each field."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import TYPE_CHECKING, Any

from jsim.allocators.base import Allocator
from jsim.cache.offload.layout import BlockSize
from jsim.results.flat import Summary
from jsim.results.latencies import distribution
from jsim.results.limits import SATURATED
from jsim.results.tables import Columns
from jsim.sim.record import Record
from jsim.sim.tier_log import TIER_STATES, Traffic
from jsim.units import PS_PER_S

if TYPE_CHECKING:
    from jsim.cache.offload.tier import OffloadTier


def offloading(
    record: Record, completed: Columns, tier: "OffloadTier", allocator: Allocator, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Given any one replica's tier, and its allocator. The `settings` come first."""
    traffics, size_bytes = [each.traffic for each in record.tiers], tier.config.size_bytes
    total = Traffic._make(map(sum, zip(*traffics, strict=True)))
    measured_ps = record.meter.end_ps - record.meter.start_ps
    waits_s = completed["load_wait_s"][completed["load_wait_s"] > 0]

    def busy(times_ps: list[int]) -> float | None:
        """A copy counts where it joins the queue, and the last ones may end after the run."""
        return min(1.0, max(times_ps) / measured_ps) if total.load_ps or total.store_ps else None

    return {
        **settings,
        "groups": _groups(tier, allocator),
        "loaded_bytes": total.loaded_bytes,
        "stored_bytes": total.stored_bytes,
        "load_copies": total.load_copies,
        "store_copies": total.store_copies,
        "mean_load_copy_bytes": total.loaded_bytes / total.load_copies if total.load_copies else None,
        "mean_store_copy_bytes": total.stored_bytes / total.store_copies if total.store_copies else None,
        "load_busy": busy([each.load_ps for each in traffics]),
        "store_busy": busy([each.store_ps for each in traffics]),
        "requests_loaded": len(waits_s),
        "load_wait_s": distribution(waits_s),
        "stall_s": total.stall_ps / PS_PER_S,
        "evicted_bytes": total.evicted_bytes,
        "refused_bytes": total.refused_bytes,
        "deadlocks": record.num_deadlocks,
        "memory": {
            state: fmean(each.mean_bytes[state] for each in record.tiers) / size_bytes
            for state in TIER_STATES
        },
    }


def tier_warnings(tier: Summary | None, asked: BlockSize, longest: int) -> Iterator[str]:
    """Given a summary's `offloading`, the block size that was asked for, and the longest prompt."""
    if not tier:
        return
    sizes = {group["block_size"] for group in tier["groups"]}
    if max(sizes) > longest:
        yield (
            f"a host block has up to {max(sizes):,} tokens, more than any prompt, so such a block is never "
            "loaded. Lower --kv-offloading-block-size, or the size of the allocator's pages."
        )
    if isinstance(asked, int) and (others := sorted(sizes - {asked})):
        yield (
            f"with this allocator, {'some ' * (asked in sizes)}host blocks have "
            f"{' or '.join(f'{each:,}' for each in others)} tokens, and not the {asked:,} of "
            "--kv-offloading-block-size. A block is a whole number of pages, or one saved state."
        )
    for direction in ("load", "store"):
        if (busy := tier[f"{direction}_busy"] or 0) > SATURATED:
            yield (
                f"the link to the host carried {direction}s for {busy:.0%} of the run, so they queued for "
                "it, and the tier may cost more time than it saves. Compare a run without it."
            )
    if count := tier["deadlocks"]:
        yield (
            f"requests that had loaded their prefixes filled the pool, and none had room to go on. vLLM can "
            f"hang there; jsim preempted one. This happened {'once' if count == 1 else f'{count:,} times'}. "
            "Enlarge the pool, or lower --max-num-seqs."
        )


def _groups(tier: "OffloadTier", allocator: Allocator) -> list[dict[str, Any]]:
    layer_groups = allocator.setup.groups
    return [
        {
            "model": allocator.setup.model_of(allocator.layout[number].layer_groups[0]),
            "kinds": list(
                dict.fromkeys(layer_groups[each].kind.value for each in allocator.layout[number].layer_groups)
            ),
            "block_size": group.block_size,
            "pages_per_block": group.pages_per_block,
            "block_bytes": group.size_bytes,
        }
        for number, group in tier.groups.items()
    ]
