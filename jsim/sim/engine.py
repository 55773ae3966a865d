"""One replica: schedule, execute, update."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from jsim.cache.calendar import Calendar
from jsim.cache.decode_pages import DecodePages
from jsim.cache.manager import KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.errors import InputError
from jsim.policies.eviction import Orders
from jsim.request import Request
from jsim.sim.admission import Refusal
from jsim.sim.clock import SCHEDULE, STEP_END, Alarm, Clock, Process
from jsim.sim.decode_scheduler import DecodeScheduler
from jsim.sim.draft_scheduler import DraftScheduler
from jsim.sim.fast_forward import FastForward
from jsim.sim.foresight import CacheForesight, future_of
from jsim.sim.ledger import Ledger
from jsim.sim.meter import Meters
from jsim.sim.record import Watcher
from jsim.sim.scheduler import Scheduler, SchedulerConfig
from jsim.sim.span import Span
from jsim.sim.token_log import TokenLog
from jsim.timing.executor import Executor, Predictor, Step

_SPANS_AT_ONCE = 64


class Engine:
    """A SimPy process. Under asynchronous scheduling it keeps two steps in flight, and else one.

    Only a `Predictor` is given decodes as totals. Any other executor is shown every step in full, to the same
    effect.
    """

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
        self.replica, self.cache, log = replica, cache, PoolLog(cache)
        self.ledger, self.token_log = Ledger(cache, log), TokenLog()
        self.num_steps = self.last_step_ps = 0
        self._clock, self._executor = clock, executor
        self._meters, self._on_end = meters, on_end
        self._step_watchers = [each for each in watchers if type(each).ran is not Watcher.ran]
        self._spans: list[Span] = []
        """Those that have ended, and that the accounts have yet to count."""
        self._num_settled, self._pool_log = 0, log
        self._depth = cache.allocator.setup.max_concurrent_batches
        self._in_flight: deque[Span] = deque()
        self._work_arrived = clock.event()
        self._fast_forward: FastForward | None = None
        self._policy, self._is_queue_stale = config.policy(), False
        config = replace(config, policy=lambda: self._policy)
        self.scheduler: Scheduler
        if not isinstance(executor, Predictor):
            self.scheduler = Scheduler(cache, config, self._finish)
        elif cache.allocator.setup.num_speculative_tokens:
            self.scheduler = DraftScheduler(
                cache, config, self._finish, self.token_log, DecodePages(cache, log)
            )
        else:
            calendar = Calendar(cache, log, may_put_off=not executor.prices_pages)
            self.scheduler = DecodeScheduler(cache, config, self._finish, self.token_log, calendar)
            self._fast_forward = FastForward(clock, cache, self.scheduler, executor, log)
        self._future = future_of(cache)
        self._join_plugins(config)
        clock.process(self._run())

    def _join_plugins(self, config: SchedulerConfig) -> None:
        cache, clock, future = self.cache, self._clock, self._future
        now_ps = self._fast_forward.now_ps if self._fast_forward else lambda: clock.now
        self._policy.join_replica(now_ps, lambda request: request.tokens_before(cache.lookup(request).tokens))
        if future and self.replica:
            raise InputError(
                "evict=belady cannot know which replica a later request will reach. Give --replicas 1, with "
                "one replica's share of the load."
            )
        if isinstance(orders := cache.allocator.setup.rules.evict, Orders):
            orders.join(
                now_ps, CacheForesight(cache, future, config.enable_chunked_prefill) if future else None
            )

    @property
    def load(self) -> tuple[int, int]:
        """How many requests run, and how many wait."""
        return len(self.scheduler.running), len(self.scheduler.waiting)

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

    def wake(self) -> None:
        """Have the engine schedule as soon as any step under way has ended."""
        if not self._work_arrived.triggered:
            self._work_arrived.succeed()
        if self._fast_forward:
            self._fast_forward.interrupt()

    def _run(self) -> Process:
        clock, scheduler, in_flight, fast_forward = (
            self._clock,
            self.scheduler,
            self._in_flight,
            self._fast_forward,
        )
        while True:
            if clock.peek() == clock.now:  # all else that happens at this instant goes first
                yield Alarm(clock, clock.now, SCHEDULE + self.replica)
            if not (in_flight or scheduler.waiting or scheduler.running):
                self.ledger.note_idle(clock.now)
                self._work_arrived = clock.event()
                yield self._work_arrived
                continue
            self._schedule()
            if in_flight:
                self._begin(span := in_flight[0])
                if fast_forward and fast_forward.plan(span, in_flight[-1]):
                    yield from fast_forward.run(span, in_flight[-1])
                elif not clock.advance(span.end_ps):
                    yield Alarm(clock, span.end_ps, STEP_END + self.replica)
                self._update(in_flight.popleft())
            if scheduler.stuck and not in_flight and (dropped := scheduler.rescue()):
                self._end(dropped, Refusal.STUCK)

    def _schedule(self) -> None:
        """Launch steps until the queue is full, or there is nothing more to launch."""
        scheduler, in_flight = self.scheduler, self._in_flight
        while len(in_flight) < self._depth:
            step = self._reorder_and_schedule() if self._policy.reorders else scheduler.schedule()
            if not (step.decodes.size or step.chunks):
                return
            if in_flight:
                start_ps = in_flight[-1].end_ps
            else:
                start_ps, step.is_queued = self._clock.now, self._depth == 1
            time_ps = self._executor.execute(step)
            in_flight.append(
                Span(self.replica, step, scheduler.bottleneck, start_ps, start_ps + time_ps, time_ps)
            )

    def _begin(self, span: Span) -> None:
        """Note what the accounts need of the server as it is while the span runs."""
        scheduler, step = self.scheduler, span.step
        num_decodes = step.num_decodes if step.chunks else step.decodes.size
        span.load, span.held = (len(scheduler.running), len(scheduler.waiting), num_decodes), scheduler.held()
        span.pool_step, span.is_measured = self._pool_log.note(), self._meters.is_measuring()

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
        self._spans.append(span)
        if len(self._spans) == _SPANS_AT_ONCE:
            self.settle_accounts()
        for watcher in self._step_watchers:
            watcher.ran(span)
        if span.step.chunks:
            self._count_chunks(span)
        self.scheduler.update(span.step)

    def _count_chunks(self, span: Span) -> None:
        """Before their requests are given the span's tokens."""
        if span.is_measured:
            self._meters.measured.count_chunks(span)
        number = self._num_settled + len(self._spans) - 1
        for request, _, end in span.step.chunks:
            if end >= request.num_tokens:
                self.token_log.add(request, number, number)
                if request.first_token_ps is None:
                    request.first_token_ps = span.end_ps

    def settle_accounts(self) -> None:
        """Count the spans that have ended. Python is much faster at one job for many than at many for one."""
        if spans := self._spans:
            self._spans, self.last_step_ps = [], spans[-1].end_ps
            self._num_settled += len(spans)
            self.num_steps += sum([span.steps for span in spans])
            self._meters.measured.count([span for span in spans if span.is_measured])
            self.ledger.count(spans)
            self.token_log.count(spans)

    def _finish(self, request: Request) -> None:
        request.finish_ps = self._clock.now
        self._end(request, None)

    def _end(self, request: Request, refusal: Refusal | None) -> None:
        self._is_queue_stale = True
        if self._future:
            self._future.end(request, self._clock.now)
        self._on_end(request, refusal)
