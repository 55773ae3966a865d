"""How many requests fit at once, found by asking the allocator for their pages until it refuses."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from jsim.allocators.base import USAGE, Allocator
from jsim.cache.manager import KVCacheManager
from jsim.policies.pages import NO_PAGES
from jsim.request import Request
from jsim.sim.admission import AdmissionCheck
from jsim.sim.ledger import STATES
from jsim.sim.requests import make_requests
from jsim.traces.trace import Trace

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_ONE_BY_ONE = 16_384
"""Requests beyond these many are placed in growing batches, so that a pool of a million is fast too."""
_MAX_FILLS = 200
_ENOUGH_REQUESTS = 2000
_MAX_LENGTHS = 1000


class _Demand(NamedTuple):
    """A request in the step that yields its last token."""

    request: Request
    pages: list[int]
    needed_bytes: int
    partial_bytes: int


@dataclass(frozen=True)
class Fit:
    requests: float
    """For mixed lengths, the mean over several fillings of the pool."""
    bytes_by_state: dict[str, float]
    """The full pool's ledger."""
    longest_request: int
    never_fit: float
    """The share of the requests that a server would reject. They are left out."""
    allocator: Allocator
    """One that is still empty."""


def measure_fit(new_allocator: Callable[[], Allocator], trace: Trace, chunked: bool) -> Fit:
    """Requests share nothing, and are drawn so that however few fit, they represent the trace's lengths."""
    cache = KVCacheManager(new_allocator())
    by_length = np.argsort(trace.input_len + trace.output_len, kind="stable")
    size = min(len(trace), _MAX_LENGTHS)
    sample = by_length[((np.arange(size) + 0.5) * len(trace) / size).astype(int)]
    check = AdmissionCheck(cache, chunked)
    served = (
        _demand(cache, check, request, trace.output_len.item(request.id))
        for request in make_requests(trace, [cache], sample.tolist())
    )
    demands = [demand for demand in served if demand]

    totals: Counter[str] = Counter()
    fills = placed = 0
    draws = _spread(demands)
    while demands and placed < _ENOUGH_REQUESTS and fills < (_MAX_FILLS if len(demands) > 1 else 1):
        placed += _fill(new_allocator(), draws, demands, totals)
        fills += 1
    return Fit(
        requests=placed / max(1, fills),
        bytes_by_state={state: totals[state] / max(1, fills) for state in STATES},
        longest_request=check.longest_request,
        never_fit=1 - len(demands) / len(sample),
        allocator=cache.allocator,
    )


def _demand(
    cache: KVCacheManager, check: AdmissionCheck, request: Request, output_len: int
) -> _Demand | None:
    length = request.prompt_len + output_len - 1
    if check.refusal(request, length + 1):
        return None
    pages, partial, layer_groups = [], 0, cache.allocator.setup.groups
    for group in cache.allocator.layout:
        pages.append(group.policy.of(request).decode_pages(length, group.block_size))
        if group.policy.per_token:
            partial += -length % group.block_size * sum(size for _, size in group.entries(layer_groups))
    sized = zip(cache.entry_bytes, cache.policies, strict=True)
    needed = sum(size * policy.of(request).needs(length - 1, length) for size, policy in sized)
    return _Demand(request, pages, needed, partial)


def _spread(demands: list[_Demand]) -> Iterator[_Demand]:
    """An endless order of which every run covers the list evenly."""
    return (demands[int((0.5 + n * _GOLDEN_RATIO) % 1 * len(demands))] for n in count())


def _fill(
    allocator: Allocator, draws: Iterator[_Demand], demands: list[_Demand], totals: Counter[str]
) -> int:
    """Fills the pool, adds its ledger to `totals`, and returns the number of requests in it."""
    placed = needed = partial = 0
    nothing = [NO_PAGES] * len(allocator.layout)

    def place(demand: _Demand, copies: int = 1) -> bool:
        nonlocal placed, needed, partial
        counts, request = [pages * copies for pages in demand.pages], replace(demand.request, id=placed)
        if not allocator.fits(request, counts, nothing, 0.0):
            return False
        allocator.begin(request, nothing)
        allocator.take(request, counts)
        placed += copies
        needed += demand.needed_bytes * copies
        partial += demand.partial_bytes * copies
        return True

    while place(next(draws)):
        if placed == _ONE_BY_ONE and allocator.additive:
            # Whole copies of the sample, as one request each, for as long as they fit; then one by one again.
            requests, pages, needs, partials = zip(*demands, strict=True)
            everyone = _Demand(requests[0], np.sum(pages, axis=0).tolist(), sum(needs), sum(partials))
            copies = 1
            while copies:
                if place(everyone, copies):
                    placed += copies * (len(demands) - 1)
                    copies *= 2
                else:
                    copies //= 2
    usage = dict(zip(USAGE, allocator.usage(), strict=False))
    totals.update(usage | {"needed": needed, "partial": partial, "dead": usage["held"] - needed - partial})
    return placed
