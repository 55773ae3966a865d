"""What a user must be told of a run before trusting its figures."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from jsim.allocators.vllm_blocks import Blocks
from jsim.cache.manager import KVCacheManager
from jsim.results.imbalance import imbalance_warnings
from jsim.results.limits import SATURATED
from jsim.results.replicas import REPLICA_COLUMNS, rows_by_replica
from jsim.results.tables import Columns
from jsim.sim.admission import Refusal
from jsim.sim.clients import Load
from jsim.sim.record import Record
from jsim.traces.trace import NO_PARENT, UNTIMED, Trace
from jsim.units import NS_PER_S, format_bytes, format_seconds

_NEAR_RATE = 0.9
_MANY_LATE, _LATE_S = 0.1, 1e-3
_LAST_PART, _STRAGGLERS = 0.1, 0.01
_NUM_PARTS, _GROWTH = 4, 0.03
"""Of a timeline; and the share of the pool by which its last part must exceed its second."""


def run_warnings(record: Record, cache: KVCacheManager) -> list[str]:
    setup, warnings = cache.allocator.setup, list(cache.allocator.notes)
    if cache.longest_request < Blocks.of(setup).longest_request():  # or else vLLM's refusal has told of it
        warnings.append(
            f"with this allocator the pool cannot hold one request of {setup.max_model_len:,} tokens. It has "
            f"room for --max-model-len {cache.longest_request}."
        )
    warnings += rejections(record, cache)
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
            "queued for it, and held memory on both sides meanwhile. Raise --link-bandwidth, or send fewer "
            "bytes with --kv-cache-dtype fp8."
        )
    return warnings + imbalance_warnings(record) + _unsettled(record, cache)


def _unsettled(record: Record, cache: KVCacheManager) -> list[str]:
    """Large pages that mix empty and cached small pages can pile up for longer than any usual run lasts."""
    if not (cache.allocator.large_pages and record.accounts):
        return []
    shares = record.accounts.timeline["stranded_bytes"] / cache.allocator.setup.pool_bytes
    if len(shares) < _NUM_PARTS:
        return []
    means = [float(part.mean()) for part in np.array_split(shares, _NUM_PARTS)]
    if means != sorted(means) or means[-1] - means[1] < _GROWTH:
        return []
    return [
        f"the run has not settled: stranded memory (empty, but out of other layers' reach) grew throughout, "
        f"from {means[0]:.0%} of the pool to {means[-1]:.0%}, so a longer run would do worse. Under jenga, "
        "reclaim=true ends that."
    ]


def rejections(record: Record, cache: KVCacheManager) -> list[str]:
    setup = cache.allocator.setup
    pool = format_bytes(setup.pool_bytes)
    causes = {
        Refusal.TOO_LONG: f"longer than {setup.max_model_len:,} tokens. Raise --max-model-len.",
        Refusal.POOL: (
            f"too large for the KV pool of {pool}, which holds a prompt of {cache.longest_request:,} tokens. "
            "Raise --kv-cache-memory-bytes or --gpu-memory-utilization."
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
    return [
        f"Rejected {count:,} of {len(record.rows):,} requests: {causes[refusal]}"
        for refusal, count in Counter(record.refusals.values()).most_common()
    ]


def load_warnings(record: Record, load: Load, request_rate: float | None) -> list[str]:
    """Only a limit on the clients can keep a rate from being sent."""
    gaps, span_s = len(record.rows) - 1, max(record.arrival_s) - min(record.arrival_s)
    if not (request_rate and record.clients_ran_out and gaps < _NEAR_RATE * request_rate * span_s):
        return []
    return [
        f"only {gaps / span_s:.3g} requests/s were sent, not {request_rate:g}, as all "
        f"{load.max_concurrency:,} clients were busy. Raise --max-concurrency, or leave it out."
    ]


def late_turns(requests: Columns, trace: Trace, load: Load) -> list[str]:
    """Waiting for a reply eases a trace's load, and counts in no latency."""
    if load.max_concurrency or not trace.span_s:
        return []
    late_s = requests["arrival_s"] - _due_s(requests, trace, load)
    late_s = late_s[late_s > _LATE_S]
    if len(late_s) < _MANY_LATE * len(trace):
        return []
    return [
        f"{len(late_s) / len(trace):.0%} of the requests were sent late, by "
        f"{format_seconds(late_s.mean())} on average, as the reply before them in their session had not "
        "ended. No latency counts that wait. If the sessions are no conversations, give --trace-columns "
        "session=none."
    ]


def _due_s(requests: Columns, trace: Trace, load: Load) -> NDArray[np.float64]:
    """When each arrived, or would have if it had not waited past its time for a reply."""
    sent_s: NDArray[np.float64] = requests["arrival_s"]
    if load.stream:
        return sent_s
    is_timed_turn = (trace.parent != NO_PARENT) & (trace.arrival_ns != UNTIMED)
    return np.where(is_timed_turn, trace.arrival_ns / NS_PER_S, sent_s)


def is_overloaded(requests: Columns, trace: Trace, load: Load, replicas: int) -> bool:
    """Whether the queue stayed long through all of the last tenth of the time in which requests arrived.

    A burst's queue drains again. And on a server that only just keeps up, n requests leave a queue of about
    the root of n by chance, so a long one is one above that. Each replica has such a queue, of its own
    share. One replica may also fall behind by itself, while the others idle. A job that is sent at once has
    no rate to keep up with. A turn that is past its time is queued, though at its user.
    """
    served = requests["status"] == "completed"
    arrivals, first_tokens = (
        _due_s(requests, trace, load)[served],
        (requests["arrival_s"] + requests["ttft_s"])[served],
    )
    end_s = np.quantile(arrivals, 1 - _STRAGGLERS, method="higher")
    if not load.stream:  # a trace's later turns trickle on past its span
        end_s = min(end_s, trace.span_s)
    if end_s <= (first_s := arrivals.min()):
        return False
    start_s, by_chance = end_s - _LAST_PART * (end_s - first_s), math.sqrt((arrivals < end_s).sum())

    def shortest_queue(rows: NDArray[np.intp] | slice) -> int:
        came, went = np.sort(arrivals[rows]), np.sort(first_tokens[rows])
        times = np.append(came[(start_s <= came) & (came < end_s)], end_s)
        return int((came.searchsorted(times) - went.searchsorted(times, "right")).min())

    sides = [rows_by_replica(requests[name][served]) for name in REPLICA_COLUMNS if name in requests]
    if shortest_queue(slice(None)) > by_chance * math.sqrt(max(replicas, *map(len, sides))):
        return True
    return any(shortest_queue(rows) > by_chance for side in sides for rows in side if len(rows) > by_chance)
