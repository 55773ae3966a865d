"""When each decoding request next needs its cache's attention, and giving it then.

A request that gets one token every step has a position that is the step number less a constant. Most steps
ask nothing of the cache for it:

    step        0 1 2 3 4 5 6 7 8
    request A     t       t            t: it takes a page of 4 tokens in each group
    request B         t     f t        f: its window frees a page

The takes go round in a cycle, and all other work is booked for its step. A request whose tokens no other
running one shares *publishes late*: only when a lookup could find its pages, or when it stops.
"""

from bisect import insort
from collections import deque
from dataclasses import dataclass
from heapq import heappop, heappush
from operator import attrgetter

from jsim.cache.decode_pages import DecodePages
from jsim.cache.manager import Holding, KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.request import Request
from jsim.units import NEVER, round_up

_RANK, _TAKE_STEP = attrgetter("rank"), attrgetter("take_step")
_FAR = NEVER // 2
"""A step that never comes, although `NEVER` may have had an origin added to it."""


@dataclass(slots=True, eq=False)
class Slot:
    """One stay of a request among those that decode."""

    rank: int
    """Rises in running order."""
    request: Request
    holding: Holding
    first_step: int
    origin: int
    """The step number less the position of the request's token in that step."""
    is_taken: bool = True
    publishes_late: bool = False
    take_step: int = NEVER
    grow_step: int = NEVER
    """The next in which it needs more than to free pages, and to take one in each of the decode groups."""
    booked_step: int = NEVER


class Calendar:
    def __init__(self, cache: KVCacheManager, log: PoolLog, *, may_put_off: bool) -> None:
        self.lag = cache.allocator.setup.max_concurrent_batches - 1
        """The steps in flight while one is scheduled."""
        self._cache, self._pages = cache, DecodePages(cache, log)
        self._puts_off = may_put_off and self._pages.room_in_bulk() > 0
        self._period = cache.decode_block_size or NEVER
        self._cycle: deque[Slot] = deque()
        """By the step of the next take that has not been made, and then in running order."""
        self._booked: dict[int, list[Slot]] = {}
        self._booked_steps = [NEVER]  # a heap
        self._step = -1
        self._quiet_until = 0
        """Before this step no work is booked, and there is room for all takes. It is 0 if not known."""
        self._put_off: list[Holding] = []
        self._put_off_steps: list[int] = []
        self._unserved: list[Slot] = []
        """Those who are still due in the latest step, because the first of them found no room."""
        self._unpublished: dict[int, Slot] = {}
        """Those who publish late, by the segments that they decode."""
        cache.before_use = self.catch_up

    def join(self, slot: Slot) -> None:
        if self._period < NEVER:
            slot.take_step = slot.first_step + (slot.origin - slot.first_step) % self._period
            if self._cycle and self._cycle[0].take_step < slot.first_step:
                self._put_off_to(self._step)
            insort(self._cycle, slot, key=_TAKE_STEP)
        if slot.holding.publish_at < NEVER and (segments := self._cache.decodes_alone(slot.request)):
            slot.publishes_late = True
            self._unpublished |= dict.fromkeys(segments, slot)
        self._plan(slot, slot.first_step)

    def leave(self, slot: Slot) -> None:
        self.update_counts(slot)
        if slot.publishes_late:
            self._publish(slot)
        if self._period < NEVER:
            if slot.take_step <= self._step:
                self._put_off_to(self._step)
            self._cycle.remove(slot)
        if slot in self._unserved:
            self._unserved.remove(slot)
        self._cancel(slot)

    def update_counts(self, slot: Slot) -> None:
        """Give the request the counts of tokens that it has as the cache's latest step is scheduled."""
        request, step = slot.request, self._cache.step
        if step > slot.first_step:  # in that, more than a token may be in flight
            request.num_computed, request.num_in_flight = step - slot.origin - self.lag, self.lag
            request.num_tokens, request.num_cacheable = request.num_computed + 1, request.num_computed
        if step == self._step and slot not in self._unserved:
            request.num_cacheable = step - slot.origin + 1 - self.lag

    def grow(self, step: int) -> bool:
        """Grow those who need it in this step, in running order. Stops, returning False, if one cannot.

        It may then be called again for the same step.
        """
        if step == self._step:
            return not self._unserved or self._serve(self._unserved)
        if self._puts_off:
            if step < self._quiet_until or step < self.next_step(may_put_off=True):
                self._step = step
                return True
            self._step = step - 1
            self.catch_up(None)
        self._step, due, cycle = step, [], self._cycle
        while cycle and (slot := cycle[0]).take_step == step:
            due.append(slot)
            slot.take_step += self._period
            cycle.rotate(-1)
        if step == self._booked_steps[0] and (booked := self._booked.pop(heappop(self._booked_steps))) != due:
            due = sorted({*due, *booked}, key=_RANK)
        return not due or self._serve(due)

    def _serve(self, due: list[Slot]) -> bool:
        self._cache.was_used, self._unserved = True, []
        for slot in due:
            if not self._attend(slot):
                self._unserved = due[due.index(slot) :]
                return False
        return True

    def _attend(self, slot: Slot) -> bool:
        step, request, holding = self._step, slot.request, slot.holding
        position = step - slot.origin
        if step > slot.first_step:
            request.num_computed, request.num_in_flight = position - self.lag, self.lag
        if step >= slot.grow_step:
            request.num_tokens = position + 1 - self.lag
            holding.room = min(holding.room_elsewhere, round_up(position, self._period))
            if has_grown := self._cache.grow(request, position + 1):
                self._plan(slot, step + 1)
            return has_grown
        if step == slot.booked_step:
            if request.num_computed >= holding.free_at:
                self._pages.free(request, holding)
            self._book(slot, step + 1)
        return position % self._period > 0 or self._pages.take(request, holding)

    def _plan(self, slot: Slot, least_step: int) -> None:
        holding, self._quiet_until = slot.holding, 0
        publish_at = holding.publish_by if slot.publishes_late else holding.publish_at
        slot.grow_step = slot.origin + min(holding.room_elsewhere, publish_at + self.lag - 1)
        self._book(slot, least_step)

    def _book(self, slot: Slot, least_step: int) -> None:
        step = slot.origin + slot.holding.free_at + self.lag
        if step > slot.grow_step:
            step = slot.grow_step
        slot.booked_step = step = step if step > least_step else least_step
        if step in self._booked:
            self._booked[step].append(slot)
        elif step < _FAR:
            self._booked[step] = [slot]
            heappush(self._booked_steps, step)

    def _cancel(self, slot: Slot) -> None:
        if slot.booked_step in self._booked:
            self._booked[slot.booked_step].remove(slot)

    def next_step(self, *, may_put_off: bool) -> int:
        """The first that has to `grow`. Those before it may be skipped."""
        step = self._booked_steps[0]
        if not self._cycle:
            return step
        if self._puts_off:
            if may_put_off:
                periods = (self._pages.room_in_bulk() - len(self._put_off)) // len(self._cycle)
                self._quiet_until = min(step, self._cycle[0].take_step + periods * self._period)
                return self._quiet_until
            self._put_off_to(self._step)
        take_step = self._cycle[0].take_step
        return step if step < take_step else take_step

    def skip_to(self, step: int) -> None:
        """Make that step the latest. It lies before the `next_step`."""
        self._cache.step = step
        if step > self._step:
            self._step = step

    def _put_off_to(self, step: int) -> None:
        """Go round the cycle, and list the takes that are due by then."""
        cycle, period, holdings, steps = self._cycle, self._period, self._put_off, self._put_off_steps
        while (slot := cycle[0]).take_step <= step:
            holdings.append(slot.holding)
            steps.append(slot.take_step)
            slot.take_step += period
            cycle.rotate(-1)

    def catch_up(self, looked_up: Request | None) -> None:
        """Make the takes that were put off, and publish any pages that the lookup of a request could find."""
        self._quiet_until = 0
        if self._cycle and self._cycle[0].take_step <= self._step:
            self._put_off_to(self._step)
        if self._put_off:
            holdings, steps, self._put_off, self._put_off_steps = self._put_off, self._put_off_steps, [], []
            self._pages.take_in_bulk(holdings, steps)
        if self._unpublished and looked_up:
            for segment, _ in looked_up.segments:
                if slot := self._unpublished.get(segment):
                    self.update_counts(slot)
                    self._publish(slot)
                    self._cancel(slot)
                    self._plan(slot, self._step + 1)

    def _publish(self, slot: Slot) -> None:
        """What it has filled so far, and from now on each page at once."""
        slot.publishes_late = False
        for segment, _ in slot.request.segments:
            if self._unpublished.get(segment) is slot:
                del self._unpublished[segment]
        self._cache.publish(slot.request, slot.request.num_cacheable)
