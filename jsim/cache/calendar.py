"""When each decoding request next needs its cache's attention, and giving it then.

A request that gets one token every step has a position that is the step number less a constant. Most steps
ask nothing of the cache for it:

    step        0 1 2 3 4 5 6 7 8
    request A     t       t            t: it takes a page of 4 tokens in each group
    request B         t     f t        f: its window frees a page

The takes go round in a cycle. Where the allocator allows it they are put off, and made in bulk when the cache
is next used. All other work is booked for its step.
"""

from bisect import bisect, insort
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import chain, compress, cycle, islice
from operator import attrgetter

from jsim.cache.manager import Holding, KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.request import Request
from jsim.units import NEVER, round_up

_RANK = attrgetter("rank")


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
    """Whether its pages are published only when a lookup could find them."""
    grow_step: int = NEVER
    """The next in which it needs more than to free pages, and to take one in each of the decode groups."""
    booked_step: int = NEVER


class Calendar:
    def __init__(self, cache: KVCacheManager, log: PoolLog, lag: int) -> None:
        """`lag` is the steps in flight while one is scheduled."""
        self._cache, self._allocator, self._log, self._lag = cache, cache.allocator, log, lag
        self._groups, self._period = cache.decode_groups, cache.decode_block_size or 1
        self._cycle: list[list[Slot]] = [[]] * self._period
        """Who takes pages in each step of a period, in running order. A list is replaced, never changed."""
        self._phases: list[int] = []
        """The place in the cycle of each who is there, sorted."""
        self._booked: dict[int, list[Slot]] = {}
        self._booked_steps = [NEVER]  # a heap
        self._step = -1
        self._unserved: list[Slot] = []
        """Those who are still due in that step, because the first of them found no room."""
        self._takes_in_bulk = bool(self._groups and self._allocator.room_in_bulk(self._groups))
        self._put_off: dict[int, list[Slot]] = {}
        self._num_put_off = 0
        self._skips_takes = False
        self._unpublished: dict[int, Slot] = {}
        """Those who publish late, by the segments that they decode."""

    def join(self, slot: Slot) -> None:
        if self._groups:
            phase = slot.origin % self._period
            self._cycle[phase] = [*self._cycle[phase], slot]
            insort(self._phases, phase)
        if slot.holding.publish_at < NEVER and (segments := self._cache.decodes_alone(slot.request)):
            slot.publishes_late = True
            self._unpublished |= dict.fromkeys(segments, slot)
        self._plan(slot, slot.first_step)

    def leave(self, slot: Slot) -> None:
        if slot.publishes_late:
            self._publish(slot)
        self.update_counts(slot)
        if self._groups:
            phase = slot.origin % self._period
            self._cycle[phase] = others = self._cycle[phase].copy()
            others.remove(slot)
            self._phases.remove(phase)
        if slot in self._unserved:
            self._unserved.remove(slot)
        if slot.booked_step in self._booked:
            self._booked[slot.booked_step].remove(slot)

    def update_counts(self, slot: Slot) -> None:
        """Give the request the counts of tokens that it has as the cache's latest step is scheduled."""
        request, computed = slot.request, self._cache.step - slot.origin - self._lag
        request.num_computed, request.num_tokens, request.num_in_flight = computed, computed + 1, self._lag
        request.num_cacheable = computed + (self._step == self._cache.step and slot not in self._unserved)

    def grow(self, step: int) -> bool:
        """Grow those who need it in this step, in running order. Stops, returning False, if one cannot.

        It may then be called again for the same step.
        """
        if step == self._step:
            return self._serve(self._unserved)
        self._step, due = step, self._cycle[step % self._period]
        if step == self._booked_steps[0]:
            if (booked := self._booked.pop(heappop(self._booked_steps))) != due:
                due = sorted({*due, *booked}, key=_RANK)
        elif not due:
            return True
        elif self._takes_in_bulk and self._num_put_off + len(due) <= self._allocator.room_in_bulk(
            self._groups
        ):
            self._put_off[step] = due
            self._num_put_off += len(due)
            self._cache.pages_taken += len(due) * self._cache.decode_pages
            return True
        return self._serve(due)

    def _serve(self, due: list[Slot]) -> bool:
        if self._put_off:
            self.catch_up()
        self._cache.was_used, self._unserved = True, []
        for slot in due:
            if not self._attend(slot):
                self._unserved = due[due.index(slot) :]
                return False
        return True

    def _attend(self, slot: Slot) -> bool:
        cache, step, request = self._cache, self._step, slot.request
        position = step - slot.origin
        request.num_computed, request.num_in_flight = position - self._lag, self._lag
        if step >= slot.grow_step:
            request.num_tokens, holding = request.num_computed + 1, slot.holding
            if self._groups:
                holding.room = min(holding.room_elsewhere, round_up(position, self._period))
            if has_grown := cache.grow(request, position + 1):
                self._plan(slot, step + 1)
            return has_grown
        if step == slot.booked_step:
            cache.free_one_each(request, slot.holding)
            self._book(slot, step + 1)
        return position % self._period > 0 or not self._groups or cache.take_one_each(request, slot.holding)

    def _plan(self, slot: Slot, least_step: int) -> None:
        holding = slot.holding
        publish_at = holding.publish_by if slot.publishes_late else holding.publish_at
        slot.grow_step = slot.origin + min(holding.room_elsewhere, publish_at + self._lag - 1)
        self._book(slot, least_step)

    def _book(self, slot: Slot, least_step: int) -> None:
        step = slot.origin + slot.holding.free_at + self._lag
        if slot.grow_step < step:
            step = slot.grow_step
        if step < least_step:
            step = least_step
        slot.booked_step = step
        if step in self._booked:
            self._booked[step].append(slot)
        elif step < NEVER // 2:
            self._booked[step] = [slot]
            heappush(self._booked_steps, step)

    def next_step(self, stop: int, may_put_off: bool) -> int:
        """The first step after the latest that has to `grow`, or else `stop`. The others may be skipped."""
        if self._booked_steps[0] < stop:
            stop = self._booked_steps[0]
        phases, period, step = self._phases, self._period, self._step
        self._skips_takes = False
        if not phases:
            return stop
        if may_put_off and self._takes_in_bulk:
            periods = (self._allocator.room_in_bulk(self._groups) - self._num_put_off) // len(phases)
            if periods > 0:
                self._skips_takes = True
                return min(stop, step + 1 + periods * period)
        place = bisect(phases, step % period)
        step += (phases[place] if place < len(phases) else phases[0] + period) - step % period
        return step if step < stop else stop

    def skip_to(self, step: int) -> None:
        """Make that step the latest. It lies before the `next_step`."""
        if step <= self._step:
            self._cache.step = step
            return
        if self._skips_takes:
            steps, phase = range(self._step + 1, step + 1), (self._step + 1) % self._period
            due = list(islice(cycle(self._cycle), phase, phase + len(steps)))
            self._put_off.update(compress(zip(steps, due, strict=True), due))
            self._num_put_off += sum(map(len, due))
        self._step = self._cache.step = step

    def catch_up(self, looked_up: Request | None = None) -> None:
        """Make the takes that were put off, and publish any pages that the lookup of a request could find."""
        if self._put_off:
            cache, due = self._cache, self._put_off.values()
            self._log.expect_takes(self._put_off, map(len, due))
            slots = chain.from_iterable(due)
            while self._num_put_off:
                rows = self._allocator.take_in_bulk(self._groups, self._num_put_off).tolist()
                for pages, slot in zip(rows, slots, strict=False):
                    slot.holding.new_pages += pages
                self._num_put_off -= len(rows)
                cache.slot_bytes += len(rows) * cache.decode_bytes
                self._log.note_takes(len(rows))
            self._put_off = {}
        if self._unpublished and looked_up:
            for segment, _ in looked_up.segments:
                if decoder := self._unpublished.get(segment):
                    self._publish(decoder)
                    self._replan(decoder)

    def _publish(self, slot: Slot) -> None:
        """What it has filled so far, and from now on each page at once."""
        slot.publishes_late = False
        for segment, _ in slot.request.segments:
            if self._unpublished.get(segment) is slot:
                del self._unpublished[segment]
        self.update_counts(slot)
        self._cache.publish(slot.request, slot.request.num_cacheable)

    def _replan(self, slot: Slot) -> None:
        if slot.booked_step in self._booked:
            self._booked[slot.booked_step].remove(slot)
        self._plan(slot, self._step + 1)
