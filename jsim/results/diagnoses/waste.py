"""Which kinds of waste took much of a pool that was too small, and what would end them."""

from collections.abc import Iterator

from jsim.results.diagnoses.diagnosis import NOTABLE, Diagnosis
from jsim.results.diagnoses.settings import Settings

_LARGE = 0.1
"""Of the pool."""
_SMALL_DRIVER_PAGE = 256 * 1024


def waste(run: Settings) -> Iterator[Diagnosis]:
    """With memory to spare, it costs nothing."""
    summary = run.summary
    if max(summary["limited_by"]["memory"], summary["lost_hits"]["evicted"]) < NOTABLE:
        return
    causes = {
        "dead": ("requests held memory that no layer would read again", _dead),
        "padding": ("pages of different layers were padded to one size", _other_placement),
        "partial": ("the last pages of requests were partly empty", _partial),
        "reserved": ("memory was set aside before it was needed", _reserved),
        "stranded": ("memory was empty, but only one kind of layer could use it", _other_placement),
    }
    for state, (what, remedies) in causes.items():
        if (share := summary["memory"][state]) >= _LARGE:
            yield Diagnosis(state, share, what, f"{share:.0%} of the pool is {state}", list(remedies(run)))


def _dead(run: Settings) -> Iterator[str]:
    if run.summary["allocator"]["keeps_windows"] and run.allocator == "vattention":
        yield f"{run.alloc_with(unmap=True)}, which frees what has left a sliding window"
    elif run.summary["allocator"]["keeps_windows"]:
        yield "--alloc slab, which frees what has left a sliding window"
    elif run.has_states and isinstance(run.policies.get("checkpoint"), int):
        likely = run.alloc_with(retention="likely", checkpoint="marconi")
        yield f"{likely}, which saves fewer recurrent states"
    elif run.window and run.policies.get("lag") and not run.summary["source"].get("has_prefixes", True):
        yield f"{run.alloc_with(lag=0)}, which frees a window's pages at once"


def _partial(run: Settings) -> Iterator[str]:
    yield from run.smaller_blocks()
    if run.block_follows_state:
        yield from run.smaller_states("as vLLM makes a block as large as a recurrent state")
    if run.allocator == "vattention" and run.policies["page"] > _SMALL_DRIVER_PAGE:
        yield f"{run.alloc_with(page=_SMALL_DRIVER_PAGE)}, for which its authors changed the driver"


def _reserved(run: Settings) -> Iterator[str]:
    if run.allocator == "reserve":
        yield "--alloc paged, which gives a request memory as it grows"


def _other_placement(run: Settings) -> Iterator[str]:
    if run.allocator != "slab":
        yield "--alloc slab, which fits its pages to the model's layers"
