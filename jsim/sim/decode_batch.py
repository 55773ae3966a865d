"""Decoding requests that advance together without being visited.

The requests at the front of the running list that are past their prompts each get one token every step.
So a request's position is the step number less a constant, what the batch reads is linear in the step
number, and a request needs attention only in the steps that the cache's calendar has for it.
"""

from heapq import heappop, heappush
from itertools import count
from operator import add, sub

from jsim.cache.calendar import Calendar, Slot
from jsim.cache.manager import KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.request import Chunk, Request
from jsim.sim.scheduler import Held
from jsim.timing.executor import Decodes
from jsim.units import NEVER

_Heap = list[tuple[int, int, Slot]]


class DecodeBatch:
    """While a request is here its counts of tokens fall behind, until the calendar's `update_counts`."""

    def __init__(self, cache: KVCacheManager, log: PoolLog, *, may_put_off: bool) -> None:
        self.lag = cache.allocator.setup.max_concurrent_batches - 1
        """The steps in flight while one is scheduled."""
        self.slots: dict[Request, Slot] = {}
        self.calendar = Calendar(cache, log, self.lag, may_put_off=may_put_off)
        self.next_finish = self.next_breakpoint = NEVER
        """The next step that is some request's last; and that is off its lines, as when a window fills."""
        self._cache, self._layers = cache, list(zip(cache.policies, cache.entry_bytes, strict=True))
        self._forgets = not all(policy.keeps_all for policy in cache.policies)
        self._ranks = count()
        self._intercepts = self._slopes = [0] * (len(cache.policies) + 2)
        """Of lines over the step number: each layer group's reads, then the bytes needed and the tokens."""
        self._lines: dict[Slot, tuple[list[int], list[int]]] = {}
        self._origins: list[tuple[int, int, int, Slot]] = []  # heaps, by a step and then by rank
        self._last_steps: _Heap = []
        self._breakpoints: _Heap = []
        self.held: Held = (0, 0, 0, 0)
        """As of the latest `decodes`."""

    def join(self, request: Request, final_len: int) -> None:
        step, rank = self._cache.step, next(self._ranks)
        origin = step - request.num_scheduled
        slot = self.slots[request] = Slot(rank, request, self._cache.holdings[request], step, origin)
        self._add_lines(slot, request.num_computed)
        self.calendar.join(slot)
        heappush(self._origins, (origin, request.id, rank, slot))
        heappush(self._last_steps, (origin + final_len - 2, rank, slot))
        self.next_finish = self._last_steps[0][0]

    def leave(self, request: Request) -> Slot:
        self.calendar.leave(slot := self.slots.pop(request))
        slot.is_taken = False
        self._remove_lines(slot)
        self.next_finish, self.next_breakpoint = _soonest(self._last_steps), _soonest(self._breakpoints)
        if len(self._breakpoints) + len(self._origins) > 4 * len(self.slots) + 64:  # few ever come to the top
            self._breakpoints = sorted(entry for entry in self._breakpoints if entry[-1].is_taken)
            self._origins = sorted(entry for entry in self._origins if entry[-1].is_taken)
        return slot

    def finishing(self) -> Slot:
        """The first in running order of those whose last step is the `next_finish`."""
        return self._last_steps[0][-1]

    def held_by(self, slot: Slot) -> tuple[int, int]:
        """The bytes that it needs in the cache's latest step, and its tokens."""
        (intercepts, slopes), step = self._lines[slot], self._cache.step
        return intercepts[-2] + slopes[-2] * step, intercepts[-1] + step

    def decodes(self, *, with_longest: bool) -> Decodes:
        """Of the cache's latest step. Only beside a chunk does it matter which is the longest."""
        step = self._cache.step
        while self.next_breakpoint <= step:
            if (slot := heappop(self._breakpoints)[-1]).is_taken:
                self._remove_lines(slot)
                self._add_lines(slot, step - slot.origin - self.lag)
            self.next_breakpoint = _soonest(self._breakpoints)
        reads, slopes = self._intercepts.copy(), self._slopes
        for place, slope in enumerate(slopes):
            reads[place] += slope * step
        tokens, needed = reads.pop(), reads.pop()
        self.held = needed, slopes[-2], tokens, slopes[-1]
        return Decodes(slopes[-1], tokens, reads, slopes[:-2], self._longest() if with_longest else None)

    def _longest(self) -> Chunk | None:
        """Of several that are as long, the request with the lowest id."""
        heap = self._origins
        while heap and not heap[0][-1].is_taken:
            heappop(heap)
        if not heap:
            return None
        origin, _, _, slot = heap[0]
        return Chunk(slot.request, start := self._cache.step - origin, start + 1)

    def _add_lines(self, slot: Slot, num_computed: int) -> None:
        """A step needs what it reads, what any step in flight reads, and under sparse attention more."""
        step, lag, needed, needed_slope = self._cache.step, self.lag, 0, 0
        start = step - slot.origin
        until = start + 1 if self._forgets and num_computed < start - lag else NEVER  # a prefill is in flight
        intercepts, slopes = [], []
        for kind, size in self._layers:
            policy = kind.of(slot.request)
            (slope, end), (need_slope, need_end) = policy.read_growth(start), policy.need_growth(start - lag)
            intercepts.append(policy.reads(start, start + 1) - slope * step)
            slopes.append(slope)
            needed += size * policy.needs(num_computed, start + 1)
            needed_slope += size * need_slope
            until = min(until, end, need_end + lag)
        intercepts += needed - needed_slope * step, 1 - slot.origin
        slopes += needed_slope, 1
        self._lines[slot] = intercepts, slopes
        self._intercepts = list(map(add, self._intercepts, intercepts))
        self._slopes = list(map(add, self._slopes, slopes))
        if until < NEVER:
            heappush(self._breakpoints, (slot.origin + until, slot.rank, slot))
            self.next_breakpoint = _soonest(self._breakpoints)

    def _remove_lines(self, slot: Slot) -> None:
        intercepts, slopes = self._lines.pop(slot)
        self._intercepts = list(map(sub, self._intercepts, intercepts))
        self._slopes = list(map(sub, self._slopes, slopes))


def _soonest(heap: _Heap) -> int:
    """The first step in it of a slot that is still taken."""
    while heap and not heap[0][-1].is_taken:
        heappop(heap)
    return heap[0][0] if heap else NEVER
