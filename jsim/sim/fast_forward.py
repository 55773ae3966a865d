"""The same steps, at a cost that follows events and not tokens. Turning this off changes no result.

Fast-forward does not schedule the steps of a *decode run*, which differ only in context length:

    steps     | 0 | 1 | 2 | 3 | 4 | 5 |        one event of the clock
    pages             ^       ^     ^ a request finishes, which ends the run
"""

from jsim.cache.manager import KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.request import Request
from jsim.sim.clock import SCHEDULE, STEP_END, Alarm, Clock, Process
from jsim.sim.decode_scheduler import DecodeScheduler
from jsim.sim.span import Span
from jsim.timing.executor import Predictor


class FastForward:
    """Sleeps through a decode run. Every page event still happens, and nobody can see one early or late.

    The engine wakes for those that the calendar cannot defer, unless nothing else in the cluster happens
    before them. Only the allocator knows whether they will find room, so any of them may end the run.
    """

    def __init__(
        self,
        clock: Clock,
        cache: KVCacheManager,
        scheduler: DecodeScheduler,
        predictor: Predictor,
        log: PoolLog,
    ) -> None:
        self._clock, self._cache, self._scheduler = clock, cache, scheduler
        self._calendar, self._predictor, self._log = scheduler.calendar, predictor, log
        self._running: Span | None = None
        self._alarm: Alarm | None = None
        """While the engine sleeps in that span."""
        self._first = 0
        cache.before_use = self._catch_up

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
        may_defer = not scheduler.takes_can_unblock
        while (offset := calendar.next_step(may_defer=may_defer) - first) < span.steps:
            if offset >= undisturbed:
                if not clock.advance(time_ps := span.time_of(offset)):
                    yield from self._sleep(time_ps, SCHEDULE + span.replica)
                    if offset >= span.steps:  # it was interrupted
                        break
                undisturbed = span.steps_until(clock.peek())
            if not scheduler.repeat(first + offset, queued.step.reread_bytes, self._predictor.prices_pages):
                span.resize(offset)
                break
            may_defer = may_defer and not (scheduler.waiting and scheduler.takes_can_unblock)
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
        """The cache is about to be used, perhaps by a router while the engine sleeps."""
        if self._alarm and self._running:
            self._skip_to_now(self._running)
        self._calendar.catch_up()
        if looked_up and self._calendar.publish_for(looked_up):
            self.interrupt()  # or the engine would sleep through that work

    def _skip_to_now(self, span: Span) -> int:
        """Returns how many steps of the run have begun."""
        begun = max(self._cache.step - self._first + 1, span.steps_until(self._clock.now))
        self._calendar.skip_to(self._first + begun - 1)
        return begun

    def _sleep(self, until_ps: int, priority: int) -> Process:
        self._alarm = Alarm(self._clock, until_ps, priority)
        yield self._alarm
        self._alarm = None


def _goes_on(running: Span, queued: Span, slowdown_ps: int) -> bool:
    """Whether two steps in flight are consecutive steps of one decode run."""
    return (
        running.step.decodes.size == queued.step.decodes.size
        and running.bottleneck is queued.bottleneck
        and running.first_ps + slowdown_ps == queued.first_ps
    )
