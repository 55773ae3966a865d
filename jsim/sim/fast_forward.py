"""The same schedules, at a cost that follows events and not tokens. Turning this off changes no result.

`BatchingScheduler` does not visit the requests that only decode. `FastForward` does not schedule the steps
of a *decode run*, which differ only in context length:

    steps     | 0 | 1 | 2 | 3 | 4 | 5 |        one event of the clock
    pages             ^       ^     ^ a request finishes, which ends the run
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence

from jsim.cache.calendar import Slot
from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request
from jsim.sim.batch import Bottleneck
from jsim.sim.clock import SCHEDULE, STEP_END, Alarm, Clock, Process
from jsim.sim.decode_batch import DecodeBatch
from jsim.sim.scheduler import Scheduler, SchedulerConfig
from jsim.sim.span import Span
from jsim.timing.executor import Decodes, Predictor, Step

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
    ) -> None:
        """`on_decoded` is told who leaves the batch, and the numbers of its first and last spans there."""
        super().__init__(cache, config, on_finish)
        self.decoding, self._on_decoded = DecodeBatch(cache), on_decoded
        self._num_spans = 0
        self._first_spans: dict[Request, int] = {}
        self._visited: dict[Request, None] = {}
        self._unlisted: deque[list[Chunk]] = deque()
        """For each step in flight, the decodes in it of requests that have since left the batch."""
        self._openings, self._checks_whole_prompt = 0, config.reserve_full_isl
        self._reread_bytes = 0

    def schedule(self) -> Step:
        self.decoding.step += 1
        step = super().schedule()
        for chunk in step.chunks:
            self._visited[chunk.request] = None
        if step.chunks or step.decodes.size:
            self._unlisted.append([])
            self._num_spans += 1
        self._openings, self._reread_bytes = self._cache.openings, step.reread_bytes
        return step

    def update(self, step: Step) -> None:
        for request in self.decoding.finishing():
            self._leave(request)
            last = Chunk(request, start := request.num_scheduled, start + 1)
            self._unlisted[-1].append(last)
            if request.num_in_flight:  # its last step is the next to run, and it holds its pages until then
                self.running[request], self._visited[request] = last._replace(start=start - 1), None
            request.num_computed, request.num_tokens, request.num_in_flight = start, start + 1, 1
        if unlisted := self._unlisted.popleft():
            super().update(Step(step.decodes, [*unlisted, *step.chunks], ()))
        elif step.chunks:
            super().update(step)

    def holdings(self) -> tuple[Decodes, Collection[Chunk]]:
        decoding = self.decoding
        held = self._batch.decodes if decoding.held is decoding.reads else decoding.held.at(decoding.step)
        return held, [self.running[request] for request in self._visited] if self._visited else ()

    def steps_alike(self) -> int:
        """How many steps from the latest on have the same batch, unless one of them finds no room."""
        decoding = self.decoding
        if self._visited or self._unlisted[0] or self.bottleneck in _PASSING:
            return 1
        stop = min(decoding.next_finish() + 1, decoding.reads.next_breakpoint())
        if decoding.held is not decoding.reads:
            stop = min(stop, decoding.held.next_breakpoint())
        return stop - decoding.step

    def repeat(self, step: int, may_take_pages: bool) -> bool:
        """Make the page events of a later step of the same batch. Returns whether that is all there is to it.

        It is not if a request cannot grow, the driver is called, the batch comes to share more or less, or a
        waiting request can start or is held up by something else. What has been done by then, `schedule`
        would have done first.
        """
        cache, self.decoding.step = self._cache, step
        has_grown = self.decoding.calendar.grow(step)
        if not has_grown or cache.allocator.pending or (cache.pages_taken and not may_take_pages):
            return False
        if self._reread_bytes != (cache.reread_bytes and self._batch.reread_bytes()):
            return False
        if self.waiting and (cache.openings != self._openings or not self._checks_whole_prompt):
            self._openings = cache.openings
            if self._check_head() is not self.bottleneck:
                return False
        cache.end_step()
        return True

    def _schedule_running(self) -> None:
        batch, decoding, visited = self._batch, self.decoding, self._visited
        while visited and len(decoding.slots) < batch.budget and self._can_join(first := next(iter(visited))):
            del visited[first]
            decoding.join(first, self._final_len[first])
            self._first_spans[first] = self._num_spans
        batch.budget -= len(decoding.slots)
        while not decoding.calendar.grow(decoding.step):
            self._preempt(self._policy.victim(self._latest_first()))
        if visited:
            self._extend(list(visited))
        batch.decodes = decoding.reads.at(decoding.step, decoding.longest())

    def _can_join(self, request: Request) -> bool:
        decodes = request.prompt_len <= request.num_computed == request.num_tokens - 1
        has_more = request.num_scheduled < self._final_len[request] - 1
        return decodes and has_more and request.num_in_flight == self.decoding.lag

    def _leave(self, request: Request) -> Slot:
        if (first := self._first_spans.pop(request)) < self._num_spans:
            self._on_decoded(request, first, self._num_spans - 1)
        return self.decoding.leave(request)

    def _latest_first(self) -> Iterator[Request]:
        for request in super()._latest_first():
            if slot := self.decoding.slots.get(request):
                self.decoding.calendar.catch_up(slot, self.decoding.step)
            yield request

    def _preempt(self, victim: Request) -> None:
        if victim in self.decoding.slots:
            self._batch.budget += 1
            if self._leave(victim).first_step < self.decoding.step and victim.num_in_flight:
                self._unlisted[0].append(Chunk(victim, victim.num_computed, victim.num_scheduled))
        super()._preempt(victim)

    def _stop(self, request: Request, *, finished: bool) -> None:
        self._visited.pop(request, None)
        super()._stop(request, finished=finished)


class FastForward:
    """Sleeps through a decode run. Every page event still happens, and nobody can see one early or late.

    Only the allocator knows whether a page event will find room, so a run's end cannot be known for sure.
    The engine therefore wakes for each, unless nothing else in the cluster happens before it.
    """

    def __init__(
        self,
        clock: Clock,
        scheduler: BatchingScheduler,
        predictor: Predictor,
        on_change: Callable[[int], None],
    ) -> None:
        """`on_change` is told the offset in the run of each step with a page event."""
        self._clock, self._scheduler = clock, scheduler
        self._predictor, self._on_change = predictor, on_change
        self._asleep: tuple[Span, Alarm] | None = None
        self._running: Span | None = None
        self._first, self._may_take_pages = 0, True

    def now_ps(self) -> int:
        """The time as it would be without fast-forward, whose page events may be made ahead of the clock."""
        if self._running is None:
            return self._clock.now
        return max(self._clock.now, self._running.time_of(self._scheduler.decoding.step - self._first))

    def plan(self, in_flight: Sequence[Span]) -> bool:
        """Lengthen the oldest span in flight to the longest decode run that it may begin, if any."""
        first, last = in_flight[0], in_flight[-1]
        if last.step.chunks or last.step.preempted or last.step.mapping:
            return False
        if (steps := self._scheduler.steps_alike()) == 1:
            return False
        slowdown_ps, most, self._may_take_pages = self._predictor.trend(last.step)
        if most == 1 or not (first is last or _goes_on(first, last, slowdown_ps)):
            return False
        first.slowdown_ps = slowdown_ps
        first.resize(min(steps, most))
        return True

    def run(self, in_flight: Sequence[Span]) -> Process:
        """Sleep until the planned run has ended, and cut its span to the steps that it really had."""
        clock, scheduler, span = self._clock, self._scheduler, in_flight[0]
        decoding = scheduler.decoding
        self._first = first = decoding.step
        self._running = span
        changes, undisturbed = decoding.calendar.steps, span.steps_until(clock.peek())
        while (offset := changes[0] - first) < span.steps:
            if offset >= undisturbed:
                yield self._sleep(span, span.time_of(offset), SCHEDULE)
                if offset >= span.steps:  # it was interrupted
                    break
                undisturbed = span.steps_until(clock.peek())
            if not scheduler.repeat(first + offset, self._may_take_pages):
                span.resize(offset)
                break
            self._on_change(offset)
        if clock.now < span.end_ps:
            yield self._sleep(span, span.end_ps, STEP_END)
        self._asleep, self._running, decoding.step = None, None, first + span.steps - 1
        if (queued := in_flight[-1]) is not span:  # it now stands for the step after the run
            queued.start_ps, queued.first_ps = span.end_ps, span.first_ps + span.steps * span.slowdown_ps
            queued.resize(1)

    def interrupt(self) -> None:
        """End any decode run with the step that is under way."""
        if self._asleep:
            (span, alarm), self._asleep = self._asleep, None
            begun = self._scheduler.decoding.step - self._first + 1
            span.resize(max(begun, span.steps_until(self._clock.now)))
            alarm.hand_over(Alarm(self._clock, span.end_ps, STEP_END + span.replica))

    def _sleep(self, span: Span, until_ps: int, phase: int) -> Alarm:
        self._asleep = span, (alarm := Alarm(self._clock, until_ps, phase + span.replica))
        return alarm


def _goes_on(running: Span, queued: Span, slowdown_ps: int) -> bool:
    """Whether two steps in flight are consecutive steps of one decode run."""
    return (
        not running.step.chunks
        and running.step.decodes.size == queued.step.decodes.size
        and running.bottleneck is queued.bottleneck
        and running.first_ps + slowdown_ps == queued.first_ps
    )
