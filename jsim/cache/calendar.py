"""When each decoding request next needs its cache's attention, and giving it then.

A request that gets one token every step has a position that is the step number less a constant. Most steps
ask nothing of the cache for it:

    step        0 1 2 3 4 5 6 7 8
    request A     t       t            t: it takes a page of 4 tokens in each group
    request B         t     f t        f: its window frees a page

The takes go round in a cycle, and all other work is booked for its step. A request whose tokens no other
running one shares *publishes late*: only when a lookup could find its pages, or when it stops.
"""

from bisect import bisect, insort
from dataclasses import dataclass
from heapq import heappop, heappush
from operator import attrgetter

from jsim.cache.decode_pages import DecodePages
from jsim.cache.manager import Holding, KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.request import Request
from jsim.units import NEVER, round_up

_RANK = attrgetter("rank")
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
    grow_step: int = NEVER
    """The next in which it needs more than to free pages, and to take one in each of the decode groups."""
    booked_step: int = NEVER


class Calendar:
    def __init__(self, cache: KVCacheManager, log: PoolLog, lag: int) -> None:
        """`lag` is the steps in flight while one is scheduled."""
        self._cache, self._pages, self._lag = cache, DecodePages(cache, log), lag
        self.puts_off = self._pages.in_bulk
        self._period = cache.decode_block_size or NEVER
        self._cycle: dict[int, dict[Slot, Holding]] = {}
        """Who takes pages in each step of a period, in running order."""
        self._phases: list[int] = []
        """The keys of that, sorted."""
        self._num_in_cycle = 0
        self._booked: dict[int, list[Slot]] = {}
        self._booked_steps = [NEVER]  # a heap
        self._step = -1
        self._unserved: list[Slot] = []
        """Those who are still due in that step, because the first of them found no room."""
        self._unpublished: dict[int, Slot] = {}
        """Those who publish late, by the segments that they decode."""
        cache.before_use = self.catch_up

    def join(self, slot: Slot) -> None:
        if self._period < NEVER:
            if (phase := slot.origin % self._period) not in self._cycle:
                self._cycle[phase] = {}
                insort(self._phases, phase)
            self._cycle[phase][slot] = slot.holding
            self._num_in_cycle += 1
        if slot.holding.publish_at < NEVER and (segments := self._cache.decodes_alone(slot.request)):
            slot.publishes_late = True
            self._unpublished |= dict.fromkeys(segments, slot)
        self._plan(slot, slot.first_step)

    def leave(self, slot: Slot) -> None:
        self.update_counts(slot)
        if slot.publishes_late:
            self._publish(slot)
        if self._period < NEVER:
            del self._cycle[phase := slot.origin % self._period][slot]
            self._num_in_cycle -= 1
            if not self._cycle[phase]:
                del self._cycle[phase]
                self._phases.remove(phase)
        if slot in self._unserved:
            self._unserved.remove(slot)
        self._cancel(slot)

    def update_counts(self, slot: Slot) -> None:
        """Give the request the counts of tokens that it has as the cache's latest step is scheduled."""
        request, step = slot.request, self._cache.step
        if step > slot.first_step:  # in that, more than a token may be in flight
            request.num_computed, request.num_in_flight = step - slot.origin - self._lag, self._lag
            request.num_tokens, request.num_cacheable = request.num_computed + 1, request.num_computed
        if step == self._step and slot not in self._unserved:
            request.num_cacheable = step - slot.origin + 1 - self._lag

    def grow(self, step: int) -> bool:
        """Grow those who need it in this step, in running order. Stops, returning False, if one cannot.

        It may then be called again for the same step.
        """
        if step == self._step:
            return self._serve(self._unserved)
        self._step, taking = step, self._cycle.get(step % self._period, ())
        if step == self._booked_steps[0]:
            due = self._booked.pop(heappop(self._booked_steps))
            return self._serve(due if due == [*taking] else sorted({*due, *taking}, key=_RANK))
        if not taking:
            return True
        if self.puts_off and len(taking) <= self._pages.room():
            self._pages.take_later(step, taking.values())
            return True
        return self._serve([*taking])

    def _serve(self, due: list[Slot]) -> bool:
        if self._pages.put_off:
            self._pages.catch_up()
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
            request.num_computed, request.num_in_flight = position - self._lag, self._lag
        if step >= slot.grow_step:
            request.num_tokens = position + 1 - self._lag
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
        holding = slot.holding
        publish_at = holding.publish_by if slot.publishes_late else holding.publish_at
        slot.grow_step = slot.origin + min(holding.room_elsewhere, publish_at + self._lag - 1)
        self._book(slot, least_step)

    def _book(self, slot: Slot, least_step: int) -> None:
        step = slot.origin + slot.holding.free_at + self._lag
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

    def next_step(self, stop: int, may_put_off: bool) -> int:
        """The first step after the latest that has to `grow`, or else `stop`. The others may be skipped."""
        if stop > self._booked_steps[0]:
            stop = self._booked_steps[0]
        if not self._cycle:
            return stop
        if may_put_off and self.puts_off and (periods := self._pages.room() // self._num_in_cycle) > 0:
            step = self._step + 1 + periods * self._period
        else:
            phase = self._step % self._period
            place = bisect(self._phases, phase)
            following = self._phases[place] if place < len(self._phases) else self._phases[0] + self._period
            step = self._step + following - phase
        return step if step < stop else stop

    def skip_to(self, step: int) -> None:
        """Make that step the latest, and put off the takes up to it. It lies before the `next_step`."""
        if step > self._step and self._cycle and self.puts_off:
            phase = self._step % self._period
            place, start = bisect(self._phases, phase), self._step - phase
            while True:
                if place == len(self._phases):
                    place, start = 0, start + self._period
                if start + (phase := self._phases[place]) > step:
                    break
                self._pages.take_later(start + phase, self._cycle[phase].values())
                place += 1
            self._cache.end_step()
        if step > self._step:
            self._step = step
        self._cache.step = step

    def catch_up(self, looked_up: Request | None) -> None:
        """Make the takes that were put off, and publish any pages that the lookup of a request could find."""
        if self._pages.put_off:
            self._pages.catch_up()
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
