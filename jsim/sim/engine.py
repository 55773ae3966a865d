"""One replica: schedule, execute, update."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from jsim.cache.calendar import Calendar
from jsim.cache.decode_pages import DecodePages
from jsim.cache.manager import KVCacheManager
from jsim.errors import InputError
from jsim.policies.eviction import Orders
from jsim.request import Request
from jsim.sim.admission import Refusal
from jsim.sim.clock import SCHEDULE, STEP_END, Alarm, Clock, Process
from jsim.sim.decode_scheduler import DecodeScheduler
from jsim.sim.draft_scheduler import DraftScheduler
from jsim.sim.fast_forward import FastForward
from jsim.sim.foresight import CacheForesight, future_of
from jsim.sim.meter import Meters
from jsim.sim.record import Watcher
from jsim.sim.scheduler import Scheduler, SchedulerConfig
from jsim.sim.span import Span
from jsim.sim.span_log import SpanLog
from jsim.timing.executor import Executor, Predictor, Step


class Engine:
    """A SimPy process. Under asynchronous scheduling it keeps two steps in flight, and else one.

    Only a `Predictor` is given decodes as totals. Any other executor is shown every step in full, to the same
    effect.
    """

    start_load: Callable[[Request, int, int], object]
    """Set by whoever sends it remote prefills. It is told of one that has its pages, of the bytes that those
    lack, and of the time from which they can be loaded."""

    def __init__(
        self,
        clock: Clock,
        replica: int,
        cache: KVCacheManager,
        config: SchedulerConfig,
        executor: Executor,
        meters: Meters,
        watchers: Sequence[Watcher],
        on_end: Callable[[Request, Refusal | None], None],
    ) -> None:
        self.replica, self.cache, self.log = replica, cache, SpanLog(cache, executor, meters)
        self._clock, self._executor, self._watchers, self._on_end = clock, executor, watchers, on_end
        self._depth = cache.allocator.setup.max_concurrent_batches
        self._in_flight: deque[Span] = deque()
        self._work_arrived = clock.event()
        self._fast_forward: FastForward | None = None
        self._policy, self._is_queue_stale = config.policy(), False
        self.scheduler = self._new_scheduler(replace(config, policy=lambda: self._policy))
        self._future = future_of(cache)
        self._join_plugins(config)
        clock.process(self._run())

    def _new_scheduler(self, config: SchedulerConfig) -> Scheduler:
        cache, executor, log = self.cache, self._executor, self.log
        if not isinstance(executor, Predictor):
            return Scheduler(cache, config, self._finish)
        pages = DecodePages(cache, log.pool)
        if cache.allocator.setup.num_speculative_tokens:
            return DraftScheduler(cache, config, self._finish, log.tokens, pages)
        calendar = Calendar(cache, pages, may_defer=not executor.prices_pages)
        scheduler = DecodeScheduler(cache, config, self._finish, log.tokens, calendar)
        self._fast_forward = FastForward(self._clock, cache, scheduler, executor, log.pool)
        return scheduler

    def _join_plugins(self, config: SchedulerConfig) -> None:
        cache, clock, future = self.cache, self._clock, self._future
        now_ps = self._fast_forward.now_ps if self._fast_forward else lambda: clock.now
        self._policy.join_replica(now_ps, lambda request: request.tokens_before(cache.lookup(request).tokens))
        if future and self.replica:
            raise InputError(
                "evict=belady cannot know which replica a later request will reach. Give --replicas 1, with "
                "one replica's share of the load, and no --prefill-replicas."
            )
        if isinstance(orders := cache.allocator.setup.rules.evict, Orders):
            orders.join(
                now_ps, CacheForesight(cache, future, config.enable_chunked_prefill) if future else None
            )

    @property
    def load(self) -> tuple[int, int]:
        """How many requests run, and how many wait."""
        return len(self.scheduler.running), self.scheduler.num_waiting

    def usage(self) -> tuple[int, ...]:
        """Its allocator's, as of now."""
        self.cache.catch_up()
        return self.cache.allocator.usage()

    def add(self, request: Request, max_tokens: int) -> None:
        if self._future:
            self._future.arrive(request)
        self.scheduler.add(request, max_tokens)
        self._is_queue_stale = True
        self.wake()

    def loaded(self, request: Request) -> None:
        self.scheduler.transfers.loaded.append(request)
        self.wake()

    def sent(self, request: Request) -> None:
        """The pages that it has held since it finished are no longer wanted."""
        self.scheduler.transfers.sent.append(request)
        self.wake()

    def wake(self) -> None:
        """Have the engine schedule as soon as any step under way has ended."""
        if not self._work_arrived.triggered:
            self._work_arrived.succeed()
        if self._fast_forward:
            self._fast_forward.interrupt()

    def _run(self) -> Process:
        clock, scheduler, in_flight = self._clock, self.scheduler, self._in_flight
        transfers = scheduler.transfers
        while True:
            if clock.peek() == clock.now:  # all else that happens at this instant goes first
                yield Alarm(clock, clock.now, SCHEDULE + self.replica)
            if transfers.sent:
                transfers.release_sent()
            if in_flight or scheduler.running or scheduler.num_waiting:
                self._schedule()
            if in_flight:
                self.log.begin(span := in_flight[0], scheduler)
                if self._fast_forward and self._fast_forward.plan(span, in_flight[-1]):
                    yield from self._fast_forward.run(span, in_flight[-1])
                elif not clock.advance(span.end_ps):
                    yield Alarm(clock, span.end_ps, STEP_END + self.replica)
                self._update(in_flight.popleft())
            elif not (scheduler.running or scheduler.stuck or transfers.loaded):
                self._work_arrived = clock.event()
                self.log.begin_idle(clock.now, scheduler)
                yield self._work_arrived
                self.log.end_idle(clock.now)
            if scheduler.stuck and not in_flight and (dropped := scheduler.rescue()):
                self._end(dropped, Refusal.STUCK)

    def _schedule(self) -> None:
        """Launch steps until the queue is full, or there is nothing more to launch."""
        scheduler, in_flight, loads = self.scheduler, self._in_flight, self.scheduler.transfers.begun
        while len(in_flight) < self._depth:
            step = self._reorder_and_schedule() if self._policy.reorders else scheduler.schedule()
            start_ps = in_flight[-1].end_ps if in_flight else self._clock.now
            while loads:  # as in vLLM, they begin with the step
                self.start_load(*loads.pop(0), start_ps)
            if not (step.decodes.size or step.chunks):
                return
            if self._depth > 1 and not in_flight:
                step = replace(step, is_queued=False)
            time_ps = self._executor.execute(step)
            in_flight.append(
                Span(self.replica, step, scheduler.bottleneck, start_ps, start_ps + time_ps, time_ps)
            )

    def _reorder_and_schedule(self) -> Step:
        """Steps that only decode leave the queue as it is, so that fast-forward may skip them."""
        waiting, order = self.scheduler.waiting, self._policy.order
        if self._is_queue_stale:
            waiting[:] = sorted((order(request), number, request) for _, number, request in waiting)
        step = self.scheduler.schedule()
        self._is_queue_stale = bool(step.preempted) or not all(chunk.is_decode for chunk in step.chunks)
        return step

    def _update(self, span: Span) -> None:
        """The span has ended. Account for it, and hand out its tokens."""
        for watcher in self._watchers:
            watcher.ran(span)
        self.log.end(span)
        self.scheduler.update(span.step)

    def _finish(self, request: Request) -> None:
        request.finish_ps = self._clock.now
        self._end(request, None)

    def _end(self, request: Request, refusal: Refusal | None) -> None:
        self._is_queue_stale = True
        if self._future:
            self._future.end(request, self._clock.now)
        self._on_end(request, refusal)
