"""What a user must be told of a run before trusting its figures."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from jsim.allocators.base import Allocator
from jsim.allocators.model_share import whole_of
from jsim.allocators.vllm_blocks import Blocks
from jsim.cache.manager import KVCacheManager
from jsim.results.limits import SATURATED
from jsim.sim.admission import Refusal
from jsim.sim.clients import Load
from jsim.sim.record import Record
from jsim.units import format_bytes

Caches = Mapping[str, KVCacheManager]
"""For each served model, by its name: the one that holds least, if prefill replicas differ from the rest."""

_NEAR_RATE = 0.9
_NUM_PARTS, _GROWTH = 4, 0.03
"""Of a timeline; and the share of the pool by which its last part must exceed its second."""


def run_warnings(record: Record, allocator: Allocator, caches: Caches) -> list[str]:
    warnings = list(allocator.notes)
    for name, cache in caches.items():
        setup = cache.allocator.setup
        if (
            cache.longest_request < Blocks.of(setup).longest_request()
        ):  # or else vLLM's refusal has told of it
            warnings.append(
                f"with this allocator the pool cannot hold one request of {setup.max_model_len:,} tokens"
                f"{_to(name, caches)}. It has room for --max-model-len {cache.longest_request}."
            )
    warnings += rejections(record, caches)
    if record.num_cache_resets:
        times = "once" if record.num_cache_resets == 1 else f"{record.num_cache_resets:,} times"
        warnings.append(
            "a request could not go on with the server to itself, so jsim emptied the prefix cache in case "
            f"cached pages were in its way. This happened {times}."
        )
    if record.front_end_busy > SATURATED:
        warnings.append(
            f"the front end, which parses and tokenizes requests, was busy for {record.front_end_busy:.0%} "
            "of the run, so it may limit the throughput more than the GPU does. Raise --api-server-count, or "
            "set it to 0 to leave the front end out."
        )
    if record.prefill and record.prefill.link_busy > SATURATED:
        warnings.append(
            f"the busiest link carried caches for {record.prefill.link_busy:.0%} of the run, so requests "
            "queued for it, and held memory on both sides meanwhile. Raise --link-bandwidth."
        )
    return warnings + _unsettled(record, allocator)


def _unsettled(record: Record, allocator: Allocator) -> list[str]:
    """Large pages that mix empty and cached small pages can pile up for longer than any usual run lasts."""
    if not (allocator.large_pages and record.accounts):
        return []
    shares = record.accounts.timeline["stranded_bytes"] / allocator.setup.pool_bytes
    if len(shares) < _NUM_PARTS:
        return []
    means = [float(part.mean()) for part in np.array_split(shares, _NUM_PARTS)]
    if means != sorted(means) or means[-1] - means[1] < _GROWTH:
        return []
    return [
        f"the run has not settled: stranded memory (empty, but out of other layers' reach) grew throughout, "
        f"from {means[0]:.0%} of the pool to {means[-1]:.0%}, so a longer run would do worse."
        + " Under jenga, reclaim=true ends that."
        * (not allocator.large_pages.reclaims)
    ]


def rejections(record: Record, caches: Caches) -> list[str]:
    models, sent = list(caches.items()), Counter(each.model for each in record.requests)
    refused = Counter((record.requests[place].model, why) for place, why in record.refusals.items())
    return [
        f"Rejected {count:,} of {sent[model]:,} requests{_to(name, caches)}: {_cause(refusal, cache)}"
        for (model, refusal), count in refused.most_common()
        for name, cache in [models[model]]
    ]


def _to(name: str, caches: Caches) -> str:
    return f" to {name}" * (len(caches) > 1)


def _cause(refusal: Refusal, cache: KVCacheManager) -> str:
    setup = cache.allocator.setup
    pool, way_out = (
        f"the KV pool of {format_bytes(setup.pool_bytes)}",
        "--gpu-memory-utilization if that is not set",
    )
    if (whole := whole_of(cache.allocator)).setup.models and whole.separates_models:
        pool, way_out = f"their model's share of {pool}", "that share, as with static:models=3:1"
    causes = {
        Refusal.TOO_LONG: f"longer than {setup.max_model_len:,} tokens. Raise --max-model-len.",
        Refusal.POOL: (
            f"too large for {pool}, which holds a prompt of {cache.longest_request:,} tokens. "
            f"Raise --kv-cache-memory-bytes or {way_out}."
        ),
        Refusal.BUDGET: (
            f"prompts over {setup.max_num_batched_tokens:,} tokens. "
            "Raise --max-num-batched-tokens or pass --enable-chunked-prefill."
        ),
        Refusal.STUCK: (
            "they could not go on even with the server to themselves. Enlarge the pool or, without chunked "
            "prefill, raise --max-num-batched-tokens."
        ),
    }
    return causes[refusal]


def load_warnings(record: Record, load: Load, request_rate: float | None) -> list[str]:
    """Only a limit on the clients can keep a rate from being sent."""
    gaps, span_s = len(record.rows) - 1, max(record.arrival_s) - min(record.arrival_s)
    if not (request_rate and record.clients_ran_out and gaps < _NEAR_RATE * request_rate * span_s):
        return []
    return [
        f"only {gaps / span_s:.3g} requests/s were sent, not {request_rate:g}, as all "
        f"{load.max_concurrency:,} clients were busy. Raise --max-concurrency, or leave it out."
    ]
