"""The scheduler that fast-forward needs: it visits a decoding request only as it joins and leaves."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from jsim.cache.calendar import Calendar
from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request
from jsim.sim.batch import Bottleneck
from jsim.sim.batching import BatchingScheduler
from jsim.sim.decode_batch import DecodeBatch
from jsim.sim.scheduler import Held, SchedulerConfig
from jsim.sim.token_log import TokenLog
from jsim.timing.executor import Step

if TYPE_CHECKING:
    from jsim.cache.offload.connector import Connector

_PASSING = (Bottleneck.CHECKPOINT, Bottleneck.POLICY)
"""These can end although no page changes hands."""
_BY_FULLNESS = (Bottleneck.ARRIVALS, Bottleneck.TOKEN_BUDGET)


class DecodeScheduler(BatchingScheduler):
    def __init__(
        self,
        cache: KVCacheManager,
        config: SchedulerConfig,
        on_finish: Callable[[Request], None],
        connector: "Connector | None",
        token_log: TokenLog,
        calendar: Calendar,
    ) -> None:
        super().__init__(cache, config, on_finish, connector, token_log)
        self.calendar, self._decoding = calendar, DecodeBatch(cache, calendar)
        self._unlisted: deque[list[Chunk]] = deque()
        """For each step in flight, the decodes in it of requests that have since left the batch."""
        self._checks_whole_prompt = config.reserve_full_isl

    def schedule(self) -> Step:
        self._cache.step += 1
        if self._visited:
            self._fill_batch()
        is_plain = not (self.waiting or self._visited or self.transfers.loaded or self.rivalry.owes_victim)
        if is_plain and self._members and self.calendar.grow(self._cache.step):
            self.rivalry.without_room = None
            step = self._batch.step_of(self._decoding.decodes(with_longest=False))
            self.bottleneck = _BY_FULLNESS[step.decodes.size == self._max_batch]
        elif not ((step := self._make_step()).chunks or step.decodes.size):
            return step
        self._unlisted.append([])
        self._num_spans += 1
        return step

    def update(self, step: Step) -> None:
        for request in self._decoding.end_span():
            start = self._cache.step - self._decoding.slots[request].origin
            self._leave(request)
            self._unlisted[-1].append(Chunk(request, start, start + 1))
            request.num_computed, request.num_tokens, request.num_in_flight = start, start + 1, 1
        if unlisted := self._unlisted.popleft():
            self._hand_out(unlisted)
        if step.chunks:
            self._hand_out(step.chunks)

    def steps_alike(self) -> int:
        """How many steps from the latest on have the same batch, unless one of them finds no room."""
        if self._visited or self._unlisted[0] or self.bottleneck in _PASSING or self._has_loaded_from_tier:
            return 1
        return min(self._decoding.next_finish + 1, self._decoding.next_breakpoint) - self._cache.step

    @property
    def _has_loaded_from_tier(self) -> bool:
        """Such a request may be waiting for memory, and `repeat` looks only at the queue."""
        return bool(self._connector and self.transfers.loaded)

    @property
    def takes_can_unblock(self) -> bool:
        """Whether a decode's taking pages might change what holds the head of the queue back."""
        if not self.waiting or self.bottleneck is Bottleneck.SEQUENCE_CAP:
            return False
        lacks_memory = self._checks_whole_prompt and self.bottleneck is Bottleneck.MEMORY
        return not lacks_memory or self._cache.evictions_can_help(self._batch.head_hit)

    def repeat(self, step: int, reread_bytes: int, prices_pages: bool) -> bool:
        """Make the page events of a later step of the same batch. Returns whether that is all there is to it.

        It is not if a request cannot grow, its pages take time, the batch comes to share other than
        `reread_bytes`, or a waiting request can start or is held up by something else. What has been done by
        then, `schedule` would have done first.
        """
        cache = self._cache
        cache.step, openings = step, cache.openings
        has_grown = self.calendar.grow(step)
        if not has_grown or cache.allocator.pending or (prices_pages and cache.pages_taken):
            return False
        if reread_bytes != self._batch.reread_bytes():
            return False
        if (
            self.waiting
            and (cache.openings != openings or self.takes_can_unblock)
            and self.queue.check_head() is not self.bottleneck
        ):
            return False
        cache.end_step()
        return True

    def _held_by_batch(self) -> Held:
        return self._decoding.held()

    def _schedule_running(self) -> None:
        while not self.calendar.grow(self._cache.step):
            if not self._make_room():
                self._sit_out(self.calendar.first_unserved.request)
                break
        else:
            if self._visited:
                self._extend(list(self._visited))
        self._batch.decodes = self._decoding.decodes(with_longest=True)

    def _join(self, request: Request) -> None:
        super()._join(request)
        self._decoding.join(request, self._final_len[request])

    def _leave(self, request: Request) -> None:
        super()._leave(request)
        self._decoding.leave(request)

    def _latest_first(self) -> Iterator[Request]:
        for request in super()._latest_first():
            if slot := self._decoding.slots.get(request):
                self.calendar.update_counts(slot)
            yield request

    def _last_fitted(self, request: Request) -> Chunk:
        slot, step = self._decoding.slots[request], self._cache.step
        if step == slot.first_step:
            return self.running[request]
        end = step - slot.origin
        return Chunk(
            request, slot.first_computed if step == slot.first_step + 1 else end - 1 - self._lag, end
        )

    def _withdraw(self, request: Request) -> None:
        slot = self._decoding.slots[request]
        if self._lag and slot.first_step < self._cache.step:
            start = self._cache.step - slot.origin - 1
            self._unlisted[0].append(Chunk(request, start, start + 1))
        super()._withdraw(request)

    def _preempt(self, victim: Request) -> None:
        self._decoding.also_held.pop(victim, None)
        super()._preempt(victim)

    def _sit_out(self, request: Request) -> None:
        super()._sit_out(request)
        for each in self._visited:
            self._decoding.also_held.pop(each, None)
