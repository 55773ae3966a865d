"""The requests that wait, and which of them start in a step.

waiting ──> running
   │           ^
   └> parked ──┘     while its cache is loaded, from a prefill replica or the offload tier
"""

from collections.abc import Callable, Collection, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from typing import TYPE_CHECKING

from jsim.cache.lookup import Hit
from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request
from jsim.sim.batch import Batch, Bottleneck
from jsim.sim.rivalry import Rivalry
from jsim.sim.scheduling_policies import SchedulingPolicy
from jsim.sim.transfers import Entry, Transfers

if TYPE_CHECKING:
    from jsim.cache.offload.connector import Connector


class RequestQueue:
    def __init__(
        self,
        cache: KVCacheManager,
        connector: "Connector | None",
        policy: SchedulingPolicy,
        batch: Batch,
        running: Collection[Request],
        latest_first: Callable[[], Iterator[Request]],
    ) -> None:
        """The last two show the scheduler's running requests."""
        self.waiting: list[Entry] = []
        """A heap."""
        self.transfers, self.rivalry = Transfers(cache), Rivalry(running)
        self._cache, self._connector, self._policy, self._batch = cache, connector, policy, batch
        self._running, self._latest_first = running, latest_first
        self._turns = count(1)

    def add(self, request: Request, *, is_victim: bool = False) -> None:
        self.rivalry.places[request] = order, tie = self._policy.order(request), request.arrival_order
        at_front = is_victim and self._policy.victims_first
        heappush(self.waiting, (order, -next(self._turns) if at_front else tie, request))
        self._cache.enqueue(request)
        if self._connector:
            self._connector.tier.policy.enqueue(request)

    def remove(self, request: Request) -> None:
        self.waiting[:] = [entry for entry in self.waiting if entry[-1] is not request]
        heapify(self.waiting)
        self._cache.dequeue(request)
        if self._connector:
            self._connector.stop(request, finished=True)

    def reorder(self) -> None:
        """Ask the policy again for the place of each."""
        self.waiting[:] = sorted((self._policy.order(each), tie, each) for _, tie, each in self.waiting)
        self.rivalry.places |= {each: (order, each.arrival_order) for order, _, each in self.waiting}

    def start(self, run: Callable[[Chunk], None]) -> Bottleneck | None:
        """Give pages to as many as can start, and `run` their first chunks. Returns what held any back.

        Those that are loaded go first, as others may be waiting for their memory.
        """
        return self._start_loaded(run) or self._start_waiting(run)

    def check_head(self) -> tuple[Hit, int] | Bottleneck:
        """Its hit and the end of its first chunk or its load; or why it cannot start. Changes nothing."""
        request = self.waiting[0][-1]
        admission = self._batch.first_chunk(request, self._running, self.transfers.remaining.sums)
        if isinstance(admission, Bottleneck):
            return admission
        if self.rivalry.rivals and self.rivalry.is_behind(request):
            return Bottleneck.MEMORY
        may_start = not self._running or self._policy.admits(request, self._latest_first())
        return admission if may_start else Bottleneck.POLICY

    def _start_loaded(self, run: Callable[[Chunk], None]) -> Bottleneck | None:
        transfers, batch = self.transfers, self._batch
        while transfers.loaded:
            if limit := batch.limit_reached(len(self._running)):
                return limit
            request, start, loaded = transfers.holding[transfers.loaded[0][-1]]
            self._cache.grow(request, loaded)  # which publishes its pages
            if isinstance(end := batch.chunk_after_load(request, len(self._running)), Bottleneck):
                transfers.recount(request)
                return self._hold_back(request, end)
            transfers.unpark_first()
            self._cache.require(self._cache.grow(request, end))
            run(Chunk(request, start, end))
        return None

    def _start_waiting(self, run: Callable[[Chunk], None]) -> Bottleneck | None:
        """Nobody overtakes the head of the queue, unless that waits for a copy to end."""
        passed_over, held_back, whole_prompt = [], None, self._cache.whole_prompt
        while self.waiting and not held_back:
            admission, request = self.check_head(), self.waiting[0][-1]
            if whole_prompt and not (isinstance(admission, Bottleneck) or _loads(request, admission[0])):
                whole_prompt.allocate(request)
                admission = self.check_head()  # that may have cost it some of its hit
            if admission is Bottleneck.TRANSFER:
                passed_over.append(heappop(self.waiting))
            elif isinstance(admission, Bottleneck):
                held_back = self._hold_back(request, admission)
            elif _loads(request, admission[0]):
                self._park(heappop(self.waiting), *admission)
            else:
                heappop(self.waiting)
                (self._connector or self._cache).admit(request, *admission)
                run(Chunk(request, admission[0].tokens, admission[1]))
        for entry in passed_over:
            heappush(self.waiting, entry)
        return held_back or (Bottleneck.TRANSFER if passed_over else None)

    def _hold_back(self, request: Request, cause: Bottleneck) -> Bottleneck:
        if cause is Bottleneck.MEMORY:
            self.rivalry.without_room = self.rivalry.without_room or request
        return cause

    def _park(self, entry: Entry, hit: Hit, end: int) -> None:
        """First come, first served then goes by who began to load first."""
        order, _, request = entry
        if self._connector:
            self._connector.begin_load(request, hit)
        else:
            self.transfers.begin_remote_load(request, hit)
        tie = next(self._turns) if self._policy.victims_first else request.arrival_order
        self.transfers.park((order, tie, request), end)


def _loads(request: Request, hit: Hit) -> bool:
    return request.do_remote_prefill or hit.with_tier > 0
