"""The same schedules, at a cost that follows events and not tokens. Turning this off changes no result.

`BatchingScheduler` does not visit the requests that only decode. `FastForward` does not schedule the steps
of a *decode run*, which differ only in context length:

    steps     | 0 | 1 | 2 | 3 | 4 | 5 |        one event of the clock
    pages             ^       ^     ^ a request finishes, which ends the run
"""

from collections import deque
from collections.abc import Callable, Iterator

from jsim.cache.calendar import Slot
from jsim.cache.manager import KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.request import Chunk, Request
from jsim.sim.batch import Bottleneck
from jsim.sim.clock import SCHEDULE, STEP_END, Alarm, Clock, Process
from jsim.sim.decode_batch import DecodeBatch
from jsim.sim.scheduler import Held, Scheduler, SchedulerConfig
from jsim.sim.span import Span
from jsim.timing.executor import Predictor, Step

_PASSING = (Bottleneck.CHECKPOINT, Bottleneck.POLICY)
"""These can end although no page changes hands."""


class BatchingScheduler(Scheduler):
    """The running list is a `DecodeBatch`, followed by the requests that are visited as usual."""

    def __init__(
        self,
        cache: KVCacheManager,
        config: SchedulerConfig,
        on_finish: Callable[[Request], None],
        on_decoded: Callable[[Request, int, int], None],
        decoding: DecodeBatch,
    ) -> None:
        """`on_decoded` is told who leaves the batch, and the numbers of its first and last spans there."""
        super().__init__(cache, config, on_finish)
        self.decoding, self._on_decoded = decoding, on_decoded
        self._num_spans = 0
        self._first_spans: dict[Request, int] = {}
        self._visited: dict[Request, None] = {}
        self._unlisted: deque[list[Chunk]] = deque()
        """For each step in flight, the decodes in it of requests that have since left the batch."""
        self._max_batch = cache.allocator.setup.max_num_batched_tokens
        self._bottlenecks = Bottleneck.ARRIVALS, Bottleneck.TOKEN_BUDGET
        self._checks_whole_prompt = config.reserve_full_isl

    def schedule(self) -> Step:
        cache, decoding = self._cache, self.decoding
        cache.step += 1
        if self._visited and self._policy.mixed_batches:
            self._join_batch()
        if self.waiting or self._visited or not (decoding.slots and decoding.calendar.grow(cache.step)):
            step = self._make_step()
            for chunk in step.chunks:
                self._visited[chunk.request] = None
            if not (step.chunks or step.decodes.size):
                return step
        else:
            step = self._batch.launch_decodes(decoding.decodes(with_longest=False))
            self.bottleneck = self._bottlenecks[step.decodes.size >= self._max_batch]
        self._unlisted.append([])
        self._num_spans += 1
        return step

    def update(self, step: Step) -> None:
        self.decoding.off_lines.clear()
        while self.decoding.next_finish <= self._cache.step:
            slot = self._leave(request := self.decoding.finishing())
            start = self._cache.step - slot.origin
            self._unlisted[-1].append(Chunk(request, start, start + 1))
            request.num_computed, request.num_tokens, request.num_in_flight = start, start + 1, 1
        if unlisted := self._unlisted.popleft():
            self._hand_out(unlisted)
        if step.chunks:
            self._hand_out(step.chunks)

    def held(self) -> Held:
        held = self.decoding.held()
        return (
            self._with_chunks(held, map(self.running.__getitem__, self._visited)) if self._visited else held
        )

    def steps_alike(self) -> int:
        """How many steps from the latest on have the same batch, unless one of them finds no room."""
        if self._visited or self._unlisted[0] or self.bottleneck in _PASSING:
            return 1
        return min(self.decoding.next_finish + 1, self.decoding.next_breakpoint) - self._cache.step

    @property
    def minds_takes(self) -> bool:
        """Whether a decode's taking pages might change what holds the head of the queue back."""
        if not self.waiting or self.bottleneck is Bottleneck.SEQUENCE_CAP:
            return False
        is_stuck = self._checks_whole_prompt and self.bottleneck is Bottleneck.MEMORY
        return not is_stuck or self._cache.evictions_can_help(self._batch.head_hit)

    def repeat(self, step: int, reread_bytes: int, may_take_pages: bool) -> bool:
        """Make the page events of a later step of the same batch. Returns whether that is all there is to it.

        It is not if a request cannot grow, the driver is called, the batch comes to share more or less, or a
        waiting request can start or is held up by something else. What has been done by then, `schedule`
        would have done first.
        """
        cache = self._cache
        cache.step, openings = step, cache.openings
        has_grown = self.decoding.calendar.grow(step)
        if not has_grown or cache.allocator.pending or (cache.pages_taken and not may_take_pages):
            return False
        if reread_bytes != (cache.rereads.size_bytes and self._batch.reread_bytes()):
            return False
        if (
            self.waiting
            and (cache.openings != openings or self.minds_takes)
            and self._check_head() is not self.bottleneck
        ):
            return False
        cache.end_step()
        return True

    def _join_batch(self) -> None:
        """Those at the front of the visited whose next chunk is a decode, and not their last."""
        decoding, visited = self.decoding, self._visited
        while visited and len(decoding.slots) < self._max_batch:
            request = next(iter(visited))
            start = request.num_computed + request.num_in_flight
            is_ready = start == request.num_tokens - 1 + decoding.lag and start >= request.prompt_len
            if not is_ready or start >= self._final_len[request] - 1 or request.num_in_flight < decoding.lag:
                return
            del visited[request]
            decoding.join(request, self._final_len[request])
            self._first_spans[request] = self._num_spans

    def _schedule_running(self) -> None:
        batch, decoding = self._batch, self.decoding
        batch.budget -= len(decoding.slots)
        while not decoding.calendar.grow(self._cache.step):
            self._preempt(self._policy.victim(self._latest_first()))
        if self._visited:
            self._extend(list(self._visited))
        batch.decodes = decoding.decodes(with_longest=True)

    def _leave(self, request: Request) -> Slot:
        if (first := self._first_spans.pop(request)) < self._num_spans:
            self._on_decoded(request, first, self._num_spans - 1)
        return self.decoding.leave(request)

    def _latest_first(self) -> Iterator[Request]:
        for request in super()._latest_first():
            if slot := self.decoding.slots.get(request):
                self.decoding.calendar.update_counts(slot)
            yield request

    def _preempt(self, victim: Request) -> None:
        if victim in self.decoding.slots:
            self._batch.budget += 1
            if self._leave(victim).first_step < self._cache.step and victim.num_in_flight:
                self._unlisted[0].append(Chunk(victim, victim.num_computed, victim.num_scheduled))
        super()._preempt(victim)

    def _stop(self, request: Request, *, finished: bool) -> None:
        self._visited.pop(request, None)
        self.decoding.off_lines.pop(request, None)
        super()._stop(request, finished=finished)


class FastForward:
    """Sleeps through a decode run. Every page event still happens, and nobody can see one early or late.

    The engine wakes for those that the calendar cannot put off, unless nothing else in the cluster happens
    before them. Only the allocator knows whether they will find room, so any of them may end the run.
    """

    def __init__(
        self,
        clock: Clock,
        cache: KVCacheManager,
        scheduler: BatchingScheduler,
        predictor: Predictor,
        log: PoolLog,
    ) -> None:
        self._clock, self._cache, self._scheduler = clock, cache, scheduler
        self._calendar, self._predictor, self._log = scheduler.decoding.calendar, predictor, log
        self._running: Span | None = None
        self._alarm: Alarm | None = None
        """While the engine sleeps in that span."""
        self._first = 0

    def now_ps(self) -> int:
        """The time as it would be without fast-forward, whose page events may be made ahead of the clock."""
        if self._running is None:
            return self._clock.now
        return max(self._clock.now, self._running.time_of(self._cache.step - self._first))

    def plan(self, first: Span, last: Span) -> bool:
        """Lengthen the first span in flight to the longest decode run that it may begin, if any."""
        if last.step.chunks or last.step.preempted or last.step.mapping:
            return False
        if (steps := self._scheduler.steps_alike()) == 1 or first.step.chunks:
            return False
        slowdown_ps, most = self._predictor.trend(last.step)
        if most == 1 or not (first is last or _goes_on(first, last, slowdown_ps)):
            return False
        first.slowdown_ps = slowdown_ps
        first.resize(min(steps, most))
        return True

    def run(self, span: Span, queued: Span) -> Process:
        """Sleep until the planned run has ended, and cut its span to the steps that it really had."""
        clock, scheduler, calendar = self._clock, self._scheduler, self._calendar
        self._running, self._first = span, self._cache.step
        first, undisturbed = self._first, 0
        may_put_off = not (scheduler.waiting and scheduler.minds_takes)
        while (offset := calendar.next_step(may_put_off=may_put_off) - first) < span.steps:
            if offset >= undisturbed:
                if not clock.advance(time_ps := span.time_of(offset)):
                    yield from self._sleep(time_ps, SCHEDULE + span.replica)
                    if offset >= span.steps:  # it was interrupted
                        break
                undisturbed = span.steps_until(clock.peek())
            if not scheduler.repeat(
                first + offset, queued.step.reread_bytes, not self._predictor.prices_pages
            ):
                span.resize(offset)
                break
            if scheduler.waiting:
                may_put_off = may_put_off and not scheduler.minds_takes
            self._log.note()
        if clock.now < span.end_ps and not clock.advance(span.end_ps):
            yield from self._sleep(span.end_ps, STEP_END + span.replica)
        calendar.skip_to(first + span.steps - 1)
        self._running = None
        if queued is not span:  # it now stands for the step after the run
            queued.start_ps, queued.first_ps = span.end_ps, span.first_ps + span.steps * span.slowdown_ps
            queued.end_ps = queued.start_ps + queued.first_ps

    def interrupt(self) -> None:
        """End any decode run with the step that is under way."""
        if self._alarm and (span := self._running):
            span.resize(self._skip_to_now(span))
            self._alarm.hand_over(Alarm(self._clock, span.end_ps, STEP_END + span.replica))
            self._alarm = None

    def _catch_up(self, looked_up: Request | None) -> None:
        if self._alarm and self._running:
            self._skip_to_now(self._running)
        self._calendar.catch_up(looked_up)

    def _skip_to_now(self, span: Span) -> int:
        """Returns how many steps of the run have begun."""
        begun = max(self._cache.step - self._first + 1, span.steps_until(self._clock.now))
        self._calendar.skip_to(self._first + begun - 1)
        return begun

    def _sleep(self, until_ps: int, priority: int) -> Process:
        self._alarm, self._cache.before_use = Alarm(self._clock, until_ps, priority), self._catch_up
        yield self._alarm
        self._alarm, self._cache.before_use = None, self._calendar.catch_up


def _goes_on(running: Span, queued: Span, slowdown_ps: int) -> bool:
    """Whether two steps in flight are consecutive steps of one decode run."""
    return (
        running.step.decodes.size == queued.step.decodes.size
        and running.bottleneck is queued.bottleneck
        and running.first_ps + slowdown_ps == queued.first_ps
    )
