"""Decoding requests that advance together without being visited.

The requests at the front of the running list that are past their prompts each get one token every step.
So a request's position is the step number less a constant, what the batch reads is linear in the step
number, and a request needs attention only in the steps that the cache's calendar has for it.
"""

from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from jsim.cache.calendar import Calendar
from jsim.cache.manager import KVCacheManager
from jsim.cache.slot import Slot
from jsim.request import Chunk, Request
from jsim.sim.scheduler import Held
from jsim.timing.executor import Decodes
from jsim.units import NEVER

_Heap = list[tuple[int, int | tuple[int, int], Slot]]
"""By a step, and then by what settles a tie. A slot that has been left is dropped once it is on top."""


@dataclass(slots=True)
class _Lines:
    """Straight lines over the step number, as their values in step 0 and their slopes."""

    reads: list[int]
    growth: list[int]
    """Those two have an entry for each layer group."""
    needed: int = 0
    needed_growth: int = 0
    tokens: int = 0
    size: int = 0

    def add(self, other: "_Lines", sign: int) -> None:
        for group, reads in enumerate(other.reads):
            self.reads[group] += sign * reads
            self.growth[group] += sign * other.growth[group]
        self.needed += sign * other.needed
        self.needed_growth += sign * other.needed_growth
        self.tokens += sign * other.tokens
        self.size += sign


class DecodeBatch:
    """While a request is here its counts of tokens fall behind, until the calendar's `update_counts`."""

    def __init__(self, cache: KVCacheManager, calendar: Calendar) -> None:
        self._calendar, self._lag = calendar, calendar.lag
        self.slots: dict[Request, Slot] = {}
        self.next_finish = self.next_breakpoint = NEVER
        """The next step that is some request's last; and that is off its lines, as when a window fills."""
        self.also_held: dict[Request, tuple[int, int]] = {}
        """Bytes and tokens that are held for a step in flight, which the lines leave out: a prefill's of one
        who has just joined, and the last of one who has just left."""
        self._cache, self._layers = cache, list(zip(cache.policies, cache.entry_bytes, strict=True))
        self._forgetting = [(policy, size) for policy, size in self._layers if not policy.keeps_all]
        self._ranks = count()
        self._total = _Lines([0] * len(self._layers), [0] * len(self._layers))
        self._lines: dict[Slot, _Lines] = {}
        self._origins: _Heap = []
        self._last_steps: _Heap = []
        self._breakpoints: _Heap = []

    def join(self, request: Request, final_len: int) -> None:
        step, rank, start = self._cache.step, next(self._ranks), request.num_computed + request.num_in_flight
        holding = self._cache.holdings[request]
        slot = self.slots[request] = Slot(rank, request, holding, step, step - start, request.num_computed)
        self._draw_lines(slot)
        self._calendar.join(slot)
        heappush(self._origins, (slot.origin, (request.id, rank), slot))
        heappush(self._last_steps, (slot.origin + final_len - 2, rank, slot))
        self.next_finish = self._last_steps[0][0]
        if self._forgetting and request.num_in_flight > 1:
            more = 0
            for kind, size in self._forgetting:
                needs = kind.of(request).needs
                more += size * (needs(request.num_computed, start + 1) - needs(start - 1, start + 1))
            self.also_held[request] = more, 0

    def leave(self, request: Request) -> None:
        self._calendar.leave(slot := self.slots.pop(request))
        slot.is_occupied = False
        self._total.add(self._lines.pop(slot), -1)
        self.next_finish, self.next_breakpoint = _soonest(self._last_steps), _soonest(self._breakpoints)
        if len(self._breakpoints) + len(self._origins) > 4 * len(self.slots) + 64:  # few ever come to the top
            self._breakpoints = sorted(entry for entry in self._breakpoints if entry[-1].is_occupied)
            self._origins = sorted(entry for entry in self._origins if entry[-1].is_occupied)

    def end_span(self) -> list[Request]:
        """The oldest step in flight has ended. Returns those whose last is scheduled, which are to leave."""
        step, joined, requests = self._cache.step, self.also_held, []
        self.also_held = {}
        while self.next_finish <= step:
            lines = self._lines[slot := heappop(self._last_steps)[-1]]
            requests.append(slot.request)
            self.next_finish = _soonest(self._last_steps)
            if self._lag:
                needed = lines.needed + lines.needed_growth * step + joined.get(slot.request, (0, 0))[0]
                self.also_held[slot.request] = needed, lines.tokens + step
        return requests

    def decodes(self, *, with_longest: bool) -> Decodes:
        """Of the cache's latest step. Only beside a chunk does it matter which is the longest."""
        step, total = self._cache.step, self._total
        while self.next_breakpoint <= step:
            total.add(self._lines[slot := heappop(self._breakpoints)[-1]], -1)
            self._draw_lines(slot)
            self.next_breakpoint = _soonest(self._breakpoints)
        reads, growth = total.reads.copy(), total.growth.copy()
        for group, slope in enumerate(growth):
            reads[group] += slope * step
        longest = self._longest() if with_longest else None
        return Decodes(total.size, total.tokens + total.size * step, reads, growth, longest)

    def held(self) -> Held:
        """In that step."""
        step, total = self._cache.step, self._total
        needed, tokens = total.needed + total.needed_growth * step, total.tokens + total.size * step
        for more_needed, more_tokens in self.also_held.values():
            needed, tokens = needed + more_needed, tokens + more_tokens
        return needed, total.needed_growth, tokens, total.size

    def _longest(self) -> Chunk | None:
        """Of several that are as long, the request with the lowest id."""
        if (origin := _soonest(self._origins)) == NEVER:
            return None
        return Chunk(self._origins[0][-1].request, start := self._cache.step - origin, start + 1)

    def _draw_lines(self, slot: Slot) -> None:
        """A step needs what it reads, what any step in flight reads, and under sparse attention more."""
        step, lag, until = self._cache.step, self._lag, NEVER
        start = step - slot.origin
        self._lines[slot] = lines = _Lines([], [], tokens=1 - slot.origin)
        for kind, size in self._layers:
            policy = kind.of(slot.request)
            (slope, end), (need_slope, need_end) = policy.read_growth(start), policy.need_growth(start - lag)
            lines.reads.append(policy.reads(start, start + 1) - slope * step)
            lines.growth.append(slope)
            lines.needed += size * (policy.needs(start - lag, start + 1) - need_slope * step)
            lines.needed_growth += size * need_slope
            until = min(until, end, need_end + lag)
        self._total.add(lines, 1)
        if until < NEVER:
            heappush(self._breakpoints, (slot.origin + until, slot.rank, slot))
            self.next_breakpoint = min(self.next_breakpoint, slot.origin + until)


def _soonest(heap: _Heap) -> int:
    """The first step in it of a slot that is still occupied."""
    while heap and not heap[0][-1].is_occupied:
        heappop(heap)
    return heap[0][0] if heap else NEVER
