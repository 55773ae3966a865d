"""When each decoding request next needs its cache's attention, and giving it then.

A request that gets one token every step has a position that is the step number less a constant. Most steps
ask nothing of the cache for it, and most of the others only one page a group:

    step        0 1 2 3 4 5 6 7 8
    request A     p       p            pages of 4 tokens
    request B         p     w p        w: its window frees a page, which takes a whole `grow`
"""

from dataclasses import dataclass
from heapq import heappop, heappush
from operator import attrgetter

from jsim.cache.manager import Holding, KVCacheManager
from jsim.request import Request
from jsim.units import NEVER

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


class Calendar:
    """The entries of a slot that is no longer taken are dropped when their step comes."""

    def __init__(self, cache: KVCacheManager, lag: int) -> None:
        """`lag` is the steps in flight while one is scheduled."""
        self.steps = [NEVER]
        """A heap of the steps in which `grow` may have work."""
        self._due: dict[int, list[Slot]] = {}
        self._cache, self._lag = cache, lag

    def book(self, slot: Slot) -> None:
        """For its first step."""
        step = max(slot.first_step, slot.origin + slot.holding.next_change(self._lag))
        if step < NEVER:
            if step not in self._due:
                heappush(self.steps, step)
            self._due.setdefault(step, []).append(slot)

    def catch_up(self, slot: Slot, step: int) -> None:
        """Give the request the counts that it has as that step is scheduled."""
        self._cache.step = step
        request, computed = slot.request, step - slot.origin - self._lag
        request.num_computed, request.num_tokens, request.num_in_flight = computed, computed + 1, self._lag

    def grow(self, step: int) -> bool:
        """Grow those who need it in this step, in running order. Stops, returning False, if one cannot.

        Most of a simulation's events pass through this loop, so it makes no call that it can do without.
        """
        calendar, cache, lag = self._due, self._cache, self._lag
        cache.step = step
        if not (due := calendar.get(step)):
            return True
        if len(due) > 1:
            due.sort(key=_RANK)
        take, groups, taken = cache.allocator.take_one_each, cache.decode_groups, 0
        for slot in due:
            if not slot.is_taken:
                continue
            request, holding, position = slot.request, slot.holding, step - slot.origin
            if position == holding.room and position < holding.pages_only_until:
                request.num_computed, request.num_in_flight = position - lag, lag
                if not (pages := take(request, groups)):
                    break
                taken += 1
                holding.new_pages += pages
                holding.room = following = position + cache.decode_block_size
                request.num_cacheable = position + 1 - lag
                if following >= holding.pages_only_until:
                    holding.room = min(following, holding.room_elsewhere)
                    following = holding.next_change(lag)
            else:
                self.catch_up(slot, step)
                if not cache.grow(request, position + 1):
                    break
                following = holding.next_change(lag)
            if (later := slot.origin + following) in calendar:
                calendar[later].append(slot)
            elif later < NEVER:
                calendar[later] = [slot]
                heappush(self.steps, later)
        else:
            del calendar[heappop(self.steps)]
            cache.count_decode_pages(taken)
            return True
        del due[: due.index(slot)]
        cache.count_decode_pages(taken)
        return False
