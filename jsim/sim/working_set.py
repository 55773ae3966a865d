"""The working set: the pool with which LRU would make no request wait for memory, and evict nothing useful.

It is counted in an allocator's own pages, of what its policies keep. A request's pages count while it is in
the server. After that they count for as long as anything older is still to be reused, as LRU evicts that
first:

    a document      #####.............#####             # in use
    another request       #####.......                  . released, and still counted
    a later one                          #####
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, product
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jsim.allocators.base import Allocator, PageGroup, Setup
from jsim.config.limits import MAX_TOKENS
from jsim.request import Request

_Ints = NDArray[np.int64]
_Floats = NDArray[np.float64]

_MARKS = 2
"""The states that a request may save besides the periodic ones: at a branch point, and near its end."""


class _Uses(NamedTuple):
    """Of so many bytes each. A use ends when they are evicted, or at `until`, when the next takes over."""

    size_bytes: _Floats
    start: _Floats
    first_release: _Floats
    """A window lets go of its pages one by one."""
    last_release: _Floats
    until: _Floats
    reuse: _Floats
    """When the next use finds them in the cache; 0 if there is none."""


def working_set_bytes(allocators: Sequence[Allocator], requests: Sequence[Sequence[Request]]) -> int:
    """At its peak, given each served model's share of one replica and its completed requests there."""
    groups = [
        (served, group)
        for allocator, own in zip(allocators, requests, strict=True)
        if own
        for served, group in product([_Served(own, allocator.setup)], allocator.layout)
    ]
    if not groups:
        return 0
    parts = chain.from_iterable(served.uses(group) for served, group in groups)
    uses = _Uses(*map(np.concatenate, zip(*parts, strict=True)))
    ends = np.minimum(uses.until, _evictions(uses))
    times = np.sort(uses.start)
    in_flight = sum(served.in_flight_bytes(group, times) for served, group in groups)
    return int((_total_at(times, uses.size_bytes, uses.start, ends) + in_flight).max())


def bytes_alone(allocator: Allocator, request: Request, num_tokens: int) -> int:
    """What it takes to serve a request that hits nothing. A smaller pool would reject it."""
    chunk = allocator.setup.max_in_flight_tokens
    return sum(
        group.policy.of(request).max_pages(num_tokens, chunk, group.block_size) * group.page_bytes
        for group in allocator.layout
    )


def _total_at(times: _Floats, sizes: _Floats, starts: _Floats, ends: _Floats) -> _Floats:
    """At each of these times, which are in order: the sum of the sizes that have started and not ended."""
    begun, ended = (
        np.bincount(times.searchsorted(edges), sizes, len(times) + 1)
        for edges in (starts, np.maximum(starts, ends))
    )
    return np.cumsum(begun - ended, dtype=float)[:-1]


def _evictions(uses: _Uses) -> _Floats:
    """The soonest time for each: when all that was released no later has been reused."""
    order = np.argsort(uses.first_release, kind="stable")
    last_reuse = np.maximum.accumulate(uses.reuse[order])
    no_later = uses.first_release[order].searchsorted(uses.last_release, "right") - 1
    soonest: _Floats = np.maximum(uses.last_release, last_reuse[no_later])
    return soonest


class _Served:
    """Arrays by request, in the order of arrival; and by *visit*, which is a request's to one segment."""

    def __init__(self, requests: Sequence[Request], setup: Setup) -> None:
        self._setup, requests = setup, sorted(requests, key=attrgetter("arrival_order"))
        self._start = np.array([each.arrival_ps for each in requests], float)
        self._first_token = np.array([each.first_token_ps for each in requests], float)
        self._finish = np.array([each.finish_ps for each in requests], float)
        slots = setup.max_num_seqs  # one that waits for a place among the running needs no memory yet
        self._start[slots:] = np.maximum(self._start[slots:], np.sort(self._finish)[:-slots])
        self._length = np.array([each.num_tokens for each in requests])
        self._text_start = np.array([each.text_start for each in requests])

        paths = [each.segments if setup.prefix_caching else () for each in requests]
        request = np.repeat(np.arange(len(paths)), list(map(len, paths)))
        segment, end = np.fromiter(chain.from_iterable(chain.from_iterable(paths)), np.int64).reshape(-1, 2).T
        begin = np.where(np.diff(request, prepend=-1), 0, np.roll(end, 1))
        order = np.argsort(segment, kind="stable")
        self._request, self._begin, self._end = request[order], begin[order], end[order]
        self._is_first = np.diff(segment[order], prepend=-1) != 0
        self._segment = self._is_first.cumsum() - 1
        # A visit reuses as much of a segment as the longest one before it computed.
        reached = np.roll(self._most_so_far(self._end), 1).astype(np.int64)
        self._reused_to = np.where(self._is_first, 0, np.minimum(self._end, reached))
        self._hit = np.zeros(len(paths), np.int64)
        np.maximum.at(self._hit, self._request, self._reused_to)
        self._again = np.array([x.lost_hits.alignment + x.lost_hits.no_window_or_state for x in requests])
        """The tokens of that hit which the policies cannot resume from, so that it makes a second copy."""
        self._computed = self._length - self._hit + self._again

    def uses(self, group: PageGroup) -> Iterator[_Uses]:
        """Of the pages that a later request reuses, those that a request holds, and those that it frees."""
        reused, held, freed = self._states(group) if group.policy.in_place else self._tokens(group)
        release = self._finish if group.policy.keeps_all else self._first_token
        never, forever = np.zeros_like(release), np.full_like(release, np.inf)
        yield self._shared(reused, group.page_bytes, release)
        yield _Uses(held * group.page_bytes, self._start, self._finish, self._finish, forever, never)
        if self._setup.prefix_caching and group.policy.reusable and freed.any():
            yield _Uses(
                freed * group.page_bytes,
                self._first_token,
                self._first_token,
                self._first_token,
                forever,
                never,
            )

    def in_flight_bytes(self, group: PageGroup, times: _Floats) -> _Floats | float:
        """A window also holds the chunks that are being computed."""
        if group.policy.keeps_all or not group.policy.per_token:
            return 0
        beyond = np.clip(self._length - _most_held(group), 0, self._computed).astype(float)
        waiting = _total_at(times, beyond, self._start, self._first_token)
        return np.minimum(waiting, self._setup.max_in_flight_tokens) / group.block_size * group.page_bytes

    def _tokens(self, group: PageGroup) -> tuple[_Floats, _Floats, _Floats]:
        """The pages that each visit reuses, and those of its own that each request holds and frees."""
        policy, size = group.policy, group.block_size
        most_held = _most_held(group) if policy.per_token else MAX_TOKENS
        first = self._text_start * (policy.per_token and not policy.reads_all)
        stop = self._length if policy.per_token else self._text_start
        first_read = np.maximum(first, self._hit - most_held)[self._request]
        last_read = np.minimum(self._reused_to, stop[self._request])
        reused = np.maximum(0, last_read - np.maximum(self._begin, first_read))
        for_others = np.bincount(self._request, self._kept(reused)[1], len(self._hit))
        own = np.maximum(0, stop - np.maximum(first, self._hit) - for_others) + self._again
        held = np.minimum(own, most_held)
        freed = np.minimum(own - held, most_held + (own - held) * most_held / policy.retention.every)
        return reused / size, np.ceil(held / size), freed / size

    def _states(self, group: PageGroup) -> tuple[_Floats, _Floats, _Floats]:
        """The same. A request reuses the one state at which it resumes."""
        retention = group.policy.retention
        saves = retention.every < MAX_TOKENS or retention.prompt_end or retention.request_end
        reused = saves & ~self._is_first & (self._reused_to == self._hit[self._request])
        held = np.full(len(self._hit), float(group.policy.max_pages(MAX_TOKENS, 1, group.block_size)))
        return reused.astype(float), held, saves * (_MARKS + self._computed / retention.every)

    def _most_so_far(self, by_visit: _Floats | _Ints) -> _Floats:
        """Among the visits to the same segment."""
        lift = self._segment * (math.ceil(by_visit.max(initial=0)) + 1)
        most: _Floats = np.maximum.accumulate(np.ceil(by_visit) + lift, dtype=float) - lift
        return most

    def _kept(self, reused: _Floats | _Ints) -> tuple[_Floats, _Floats]:
        """For each visit: how much of its segment must stay for the next, and how much of that it adds."""
        kept = self._most_so_far(np.roll(reused, -1))  # a segment's first visit reuses nothing
        return kept, np.where(self._is_first, kept, np.diff(kept, prepend=0))

    def _shared(self, reused: _Floats, page_bytes: int, release: _Floats) -> _Uses:
        kept, added = self._kept(reused)
        counts = (reused > 0) | (added > 0)
        request, is_last = self._request[counts], np.diff(self._segment[counts], append=-1) != 0
        until = np.where(is_last, np.inf, np.roll(self._start[request], -1))
        reuse = np.where(is_last, 0, np.roll(self._first_token[request], -1))
        times = self._start[request], release[request], self._finish[request]
        return _Uses(kept[counts] * page_bytes, *times, until, reuse)


def _most_held(group: PageGroup) -> int:
    """The tokens that a decoding request holds at most."""
    return group.policy.max_pages(MAX_TOKENS, 1, group.block_size) * group.block_size
