"""When each decoding request next needs its cache's attention, and giving it then.

A request that gets one token every step has a position that is the step number less a constant. Most steps
ask nothing of the cache for it. Its takes of pages go round in a `TakeCycle`, and any other work, such as a
window's freeing a page, is booked for its step.

A request whose tokens no other running one has *publishes late*: only when a lookup could find its pages,
when its window is about to leave them behind, or when it stops.
"""

from heapq import heappop, heappush
from operator import attrgetter

from jsim.cache.decode_pages import DecodePages
from jsim.cache.manager import KVCacheManager
from jsim.cache.slot import Slot
from jsim.cache.take_cycle import TakeCycle
from jsim.request import Request
from jsim.units import NEVER, round_up

_RANK = attrgetter("rank")
_FAR = NEVER // 2
"""A step that never comes, although `NEVER` may have had an origin added to it."""


class Calendar:
    def __init__(self, cache: KVCacheManager, pages: DecodePages, *, may_defer: bool) -> None:
        self.lag = cache.allocator.setup.max_concurrent_batches - 1
        """The steps in flight while one is scheduled."""
        self._cache, self._pages = cache, pages
        self._defers = may_defer and pages.room_in_bulk() > 0
        self._period = cache.decode_block_size or NEVER
        self._cycle = TakeCycle(pages, self._period)
        self._booked: dict[int, list[Slot]] = {}
        self._booked_steps = [NEVER]  # a heap
        self._step = -1
        """The latest that has been seen to."""
        self._unserved: list[Slot] = []
        """Those who are still due in that step, because the first of them found no room."""
        self._quiet_until = 0
        """Before this step no work is booked, and all takes can be deferred. It is 0 if not known."""
        self._unpublished: dict[int, Slot] = {}
        """Those who publish late, by the segments that they decode."""

    def join(self, slot: Slot) -> None:
        self._cycle.join(slot)
        if slot.holding.publish_at < NEVER and (segments := self._cache.decodes_alone(slot.request)):
            slot.publishes_late = True
            self._unpublished |= dict.fromkeys(segments, slot)
        self._plan(slot, slot.first_step)

    def leave(self, slot: Slot) -> None:
        self.update_counts(slot)
        self._cycle.leave(slot, self._step)
        self._cancel(slot)
        if slot in self._unserved:
            self._unserved.remove(slot)
        if slot.publishes_late:
            self._publish(slot)

    def update_counts(self, slot: Slot) -> None:
        """Give the request the counts of tokens that it has as the cache's latest step is scheduled."""
        request, step = slot.request, self._cache.step
        if step > slot.first_step:  # in that one they are its own, and a prefill may be in flight
            request.num_computed, request.num_in_flight = step - slot.origin - self.lag, self.lag
            request.num_tokens, request.num_cacheable = request.num_computed + 1, request.num_computed
        if step == self._step and not (
            self._unserved and self._unserved[0].rank <= slot.rank
        ):  # it has grown
            request.num_cacheable = step - slot.origin + 1 - self.lag

    def next_step(self, *, may_defer: bool) -> int:
        """The first that has to `grow`. Those before it may be skipped."""
        if self._defers and may_defer:
            self._quiet_until = min(self._booked_steps[0], self._cycle.deferrable_until())
            return self._quiet_until
        if self._defers:
            self._cycle.defer_to(self._step)
        take_step, booked_step = self._cycle.next_step(), self._booked_steps[0]
        return take_step if take_step < booked_step else booked_step

    def skip_to(self, step: int) -> None:
        """A decode run has come as far as that step, which lies before the `next_step` or a failed `grow`."""
        self._cache.step = step
        if step > self._step:
            self._step = step

    def grow(self, step: int) -> bool:
        """Grow those who need it in this step, in running order. Stops, returning False, if one cannot.

        It may then be called again for the same step.
        """
        if step == self._step:
            return not self._unserved or self._serve(self._unserved)
        self._step = step
        if self._defers:
            if step < self._quiet_until or step < self.next_step(may_defer=True):
                return True
            self._cycle.catch_up(step - 1)
        due = self._cycle.pop(step)
        if step == self._booked_steps[0] and (booked := self._booked.pop(heappop(self._booked_steps))) != due:
            due = sorted({*due, *booked}, key=_RANK)
        return not due or self._serve(due)

    @property
    def first_unserved(self) -> Slot:
        """After a `grow` that has failed: who found no room."""
        return self._unserved[0]

    def catch_up(self) -> None:
        """Make the takes that were deferred."""
        if self._defers:
            self._quiet_until = 0
            self._cycle.catch_up(self._step)

    def publish_for(self, request: Request) -> bool:
        """Publish the pages that its lookup could find. Returns whether that has booked any new work."""
        found = False
        for segment, _ in request.segments:
            if slot := self._unpublished.get(segment):
                found = True
                self.update_counts(slot)
                self._publish(slot)
                self._cancel(slot)
                self._plan(slot, self._step + 1)
        return found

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
            request.num_tokens = request.num_computed + 1
        if step >= slot.grow_step:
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
        publish_at = holding.must_publish_at if slot.publishes_late else holding.publish_at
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

    def _publish(self, slot: Slot) -> None:
        """What it has filled so far, and from now on each page at once."""
        slot.publishes_late = False
        for segment, _ in slot.request.segments:
            if self._unpublished.get(segment) is slot:
                del self._unpublished[segment]
        self._cache.publish(slot.request, slot.request.num_cacheable)
