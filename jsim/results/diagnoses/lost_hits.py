"""Why tokens that an earlier request had computed were computed again, and what would keep them."""

from collections.abc import Iterator

from jsim.config.releases import release_of
from jsim.results.diagnoses.diagnosis import Diagnosis
from jsim.results.diagnoses.settings import Settings
from jsim.units import ceil_div, round_up

_GIB = 2**30
_WINDOWS_APART = 4
"""Windows that are cached so far apart take a quarter of the memory that all of them would."""
_CROWDED = 2
"""Pools of working set, from which on even those evict more hits than they gain."""
_USUAL_LAG = 1024
"""Tokens: more than most questions and their answers have."""


def lost_hits(run: Settings) -> Iterator[Diagnosis]:
    never_stored = " from the GPU, and the host had not stored them" if run.tier else " to make room"
    not_kept = f"a prefix was cached, but not the {run.resumes_from} that a request needs to go on from it"
    causes = {
        "evicted": (f"cached prefixes were evicted{never_stored}", _evicted),
        "evicted_from_host": ("cached prefixes were evicted from the host too", _evicted_from_host),
        "alignment": ("shared prefixes ended inside a block, and only whole blocks can hit", _alignment),
        "no_window_or_state": (not_kept, _window_or_state),
        "no_prefix_cache": ("shared prefixes were not cached at all", _no_prefix_cache),
        "other_replica": ("requests went to one replica while another had their prefix", prefix_routers),
    }
    for cause, (what, remedies) in causes.items():
        if share := run.summary["lost_hits"].get(cause):
            yield Diagnosis(cause, share, what, f"{share:.0%} of the prompt tokens", list(remedies(run)))


def _evicted(run: Settings) -> Iterator[str]:
    if not run.tier:
        yield from _host_tier(run)
        yield from run.more_room()
        return
    ways = list(_finer_host_blocks(run))
    has_replies = run.summary["source"]["has_turns"] and not run.summary["prefill_replicas"]
    if run.tier["prompt_only"] and has_replies and not ways:
        ways.append("--no-kv-offloading-prompt-only, which stores replies too")
    if run.tier["refused_bytes"]:
        ways.append("a larger --kv-offloading-size, as the tier turned blocks away")
    yield from ways or run.more_room()


def _host_tier(run: Settings) -> Iterator[str]:
    """Its size is the least power of two that holds the working set."""
    summary = run.summary
    each_bytes = max(summary.get("working_set_bytes", 0), 2 * summary["kv_pool_bytes"])
    least = ceil_div(each_bytes * summary.get("fleet", {}).get("gpus_each", 1), _GIB)
    size = 1 << (least - 1).bit_length()
    yield f"--kv-offloading-size {size}, a second cache of {size:,} GiB in host memory"


def _evicted_from_host(run: Settings) -> Iterator[str]:
    yield "a larger --kv-offloading-size"
    yield from _finer_host_blocks(run)
    yield from run.fewer_bytes()


def _finer_host_blocks(run: Settings) -> Iterator[str]:
    """If what a prefix has beyond its last whole block can be a notable part of a prompt."""
    groups = run.tier["groups"] if run.tier else ()
    size = max((each["block_size"] for each in groups if each["pages_per_block"] > 1), default=0)
    if size > run.prompt_tokens / 20:
        yield f"a smaller --kv-offloading-block-size, as the host keeps only whole blocks of {size:,} tokens"


def _alignment(run: Settings) -> Iterator[str]:
    yield from run.smaller_blocks()
    if run.block_follows_state:
        yield from run.smaller_states("as vLLM makes a block as large as a recurrent state")
        if run.has_fp8_cache and run.has_room:
            yield "--kv-cache-dtype bfloat16, with which a block has half as many tokens"
    if run.allocator == "max" and run.policies["fill"]:
        yield f"{run.alloc_with(fill=False)}, which keeps blocks small"


def _window_or_state(run: Settings) -> Iterator[str]:
    """Either it was never kept there, or it was and has been evicted."""
    if run.policies.get("checkpoint") != "marconi":  # whose few states are lost with any block
        yield from _finer_host_blocks(run)
    if "retention" in run.policies:
        yield from _states(run) if run.has_states else _windows(run)


def _windows(run: Settings) -> Iterator[str]:
    """To cache every window in a pool that lacks the room would evict more hits than it gains."""
    retention, interval = run.policies["retention"], round_up(_WINDOWS_APART * run.window, 256)
    has_some_room = not run.has_room and not run.tier and run.working_set < _CROWDED
    if retention == 0 and has_some_room and interval < run.prompt_tokens / 2:
        yield f"{_retention(run, interval)}, which caches a window every so many tokens"
    elif retention != "all" and not run.is_short_of_room:
        yield f"{_retention(run, 'all')}, which caches every window"
    elif run.is_short_of_room:
        yield from _larger_cache(run)
    if not (run.policies["lag"] or run.summary["source"].get("has_turns")):  # a turn goes on from the end
        lacks = " (vLLM has no such setting)" * (run.allocator == "vllm")
        yield f"{run.alloc_with(lag=_USUAL_LAG)}{lacks}, which keeps the window from before the last question"


def _states(run: Settings) -> Iterator[str]:
    retention, interval = run.policies["retention"], run.summary["allocator"].get("checkpoint_interval")
    if run.policies["checkpoint"] == "vllm":
        if run.is_short_of_room:
            yield from _larger_cache(run)
        elif retention != "all" and not any(_finer_host_blocks(run)):
            yield f"{_retention(run, 'all')}, which caches the state wherever a step ends a block"
    elif interval and retention == "all" and run.has_room:
        if interval >= 4 * run.config["block_size"]:
            yield f"{run.alloc_with(checkpoint=interval // 4)}, which saves the state more often"
    elif retention != "likely":
        likely = run.alloc_with(retention="likely", checkpoint="marconi")
        yield f"{likely}, which saves states only where requests are likely to go on"
    elif run.is_short_of_room:
        yield from _larger_cache(run)


def _larger_cache(run: Settings) -> Iterator[str]:
    return iter(["a larger --kv-offloading-size"]) if run.tier else run.more_room()


def _retention(run: Settings, value: int | str) -> str:
    """With vLLM's own flag, in the releases that keep less than all by default."""
    has_flag = run.allocator == "vllm" and release_of(run.config.get("engine")).retention != "all"
    flag = f" (in vLLM, --prefix-cache-retention-interval {'None' if value == 'all' else value})"
    return run.alloc_with(retention=value) + flag * has_flag


def _no_prefix_cache(run: Settings) -> Iterator[str]:
    switch = "" if run.config["enable_prefix_caching"] else "--enable-prefix-caching "
    has_none = run.allocator == "reserve" or (run.allocator == "paged" and run.has_states)
    if run.allocator == "vattention" and not run.policies["alias"]:
        yield f"{switch}{run.alloc_with(alias=True)}, which gives it a prefix cache"
    elif has_none or not switch:
        yield f"{switch}--alloc slab, as this allocator caches no prefixes of this model"
    else:
        yield switch.strip()


def prefix_routers(run: Settings) -> Iterator[str]:
    fleet = run.summary["fleet"]
    router = (fleet["prefill"] or fleet)["router"]["name"]
    if router != "prefix":
        yield "--router prefix, which follows prefixes, at the risk of an uneven load"
    if run.summary["source"]["has_turns"] and router != "session":
        yield "--router session, which keeps a conversation on one replica"
