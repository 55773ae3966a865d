"""One replica: schedule, execute, update."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING

from jsim.allocators.model_share import whole_of
from jsim.cache.manager import KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.request import Request
from jsim.sim.admission import Refusal
from jsim.sim.clock import SCHEDULE, STEP_END, Alarm, Clock, Process
from jsim.sim.foresight import future_of, join_orders
from jsim.sim.meter import Meters
from jsim.sim.record import Watcher
from jsim.sim.rescue import Rescue
from jsim.sim.scheduler import SchedulerConfig
from jsim.sim.served_model import ServedModel
from jsim.sim.span import Span
from jsim.sim.span_log import SpanLog
from jsim.timing.executor import Executor

if TYPE_CHECKING:
    from jsim.sim.offloading import Offloading


class Engine:
    """A SimPy process. Under asynchronous scheduling a model keeps two steps in flight, and else one.

    Several models launch their steps in turn, and the GPU runs them in that order.
    """

    start_load: Callable[[Request, int, int], object]
    """Set by whoever sends it remote prefills. It is told of one that has its pages, of the bytes that those
    lack, and of the time from which they can be loaded."""

    def __init__(
        self,
        clock: Clock,
        replica: int,
        caches: Sequence[KVCacheManager],
        configs: Sequence[SchedulerConfig],
        executor: Executor,
        offloading: "Offloading | None",
        meters: Meters,
        watchers: Sequence[Watcher],
        on_end: Callable[[Request, Refusal | None], None],
    ) -> None:
        """There is a cache and a config for each served model."""
        self.replica, self.allocator = replica, whole_of(caches[0].allocator)
        self._clock, self._executor, self._watchers, self._on_end = clock, executor, watchers, on_end
        tier = offloading.new_tier(self.allocator) if offloading else None
        pool_log = PoolLog(caches)
        self.models = [
            ServedModel(clock, cache, config, executor, tier, pool_log, self._finish)
            for cache, config in zip(caches, configs, strict=True)
        ]
        self.offloader = None
        if tier and offloading:
            from jsim.sim.offloading import Offloader
            from jsim.sim.tier_foresight import join_tier_policy

            self.offloader = Offloader(
                clock, replica, tier, self.models, offloading, watchers, self._copy_ended
            )
            join_tier_policy(tier, self.models, replica, configs[0].enable_chunked_prefill)
        self.log = SpanLog(self.models, pool_log, executor, meters)
        sharing = [[each] for each in self.models] if self.allocator.separates_models else [self.models]
        self.rescues = list(map(Rescue, sharing))
        for models in sharing:
            for own in models:
                own.scheduler.rivalry.rivals = [each.scheduler.rivalry for each in models if each is not own]
        self._depth = self.allocator.setup.max_concurrent_batches
        self._in_flight: deque[Span] = deque()
        self._turns = deque(self.models)
        """The one that launched a step last is last."""
        self._has_sent = False
        self._work_arrived, self._arrivals = clock.event(), count()
        self._future = future_of(caches[0])
        join_orders(self.models, replica, configs[0].enable_chunked_prefill)
        clock.process(self._run())

    @property
    def load(self) -> tuple[int, int]:
        """How many requests run, and how many wait."""
        running = sum([len(model.scheduler.running) for model in self.models])
        return running, sum([model.scheduler.num_requests for model in self.models]) - running

    def usage(self) -> tuple[int, ...]:
        """Its allocator's, as of now."""
        for model in self.models:
            model.cache.catch_up()
        return self.allocator.usage()

    def add(self, request: Request, max_tokens: int) -> None:
        if self._future:
            self._future.arrive(request)
        request.arrival_order = next(self._arrivals)
        self.models[request.model].scheduler.add(request, max_tokens)
        self._make_queues_stale()
        self.wake()

    def loaded(self, request: Request) -> None:
        self.models[request.model].scheduler.transfers.end_load(request)
        self.wake()

    def sent(self, request: Request) -> None:
        """The pages that it has held since it finished are no longer wanted."""
        self.models[request.model].scheduler.transfers.sent.append(request)
        self._has_sent = True
        self.wake()

    def wake(self) -> None:
        """Have the engine schedule as soon as any step under way has ended."""
        if not self._work_arrived.triggered:
            self._work_arrived.succeed()
        for model in self.models:
            if model.fast_forward:
                model.fast_forward.interrupt()

    def _copy_ended(self) -> None:
        if self.load[1]:  # running requests wait for none
            self.wake()

    def _run(self) -> Process:
        clock, in_flight, model = self._clock, self._in_flight, self.models[0]
        is_always_alone = len(self.models) == 1 and not self.offloader
        while True:
            if clock.peek() == clock.now:  # all else that happens at this instant goes first
                yield Alarm(clock, clock.now, SCHEDULE + self.replica)
            self._schedule(model)
            stuck = [rescue for rescue in self.rescues if rescue.is_needed()]
            if in_flight:
                self.log.begin(span := in_flight[0])
                updated, model = model, self.models[span.step.model]
                is_alone = is_always_alone or (model is updated and self._is_alone(model))
                if is_alone and (skip := model.fast_forward) and skip.plan(span, in_flight[-1]):
                    yield from skip.run(span, in_flight[-1])
                elif not clock.advance(span.end_ps):
                    yield Alarm(clock, span.end_ps, STEP_END + self.replica)
                self._update(model, in_flight.popleft())
            elif not (stuck or any(map(_can_go_on, self.models))):
                self._work_arrived = clock.event()
                self.log.begin_idle(clock.now)
                yield self._work_arrived
                self.log.end_idle(clock.now)
            for rescue in stuck:
                if dropped := rescue.rescue():
                    self._end(dropped, Refusal.STUCK)

    def _schedule(self, updated: ServedModel) -> None:
        """Launch steps until each model's queue is full, or it has nothing more to launch."""
        if self._has_sent:
            self._release_sent()
        # An empty step too is a row of the pool's log, and makes offers.
        is_due = bool(self._in_flight or updated.scheduler.num_requests or self.offloader)
        if len(self.models) > 1:
            self._take_turns(updated, is_due)
        else:
            while is_due:
                is_due = self._launch(updated) and updated.num_in_flight < self._depth

    def _take_turns(self, updated: ServedModel, is_due: bool) -> None:
        """One with a step in flight knows no more than when it last scheduled, unless it is `updated`."""
        due = deque(
            model
            for model in self._turns
            if (is_due if model is updated else model.scheduler.num_requests and not model.num_in_flight)
        )
        for model in due if len(due) > 1 else ():  # each looks at the others' first in line
            model.reorder()
        while due:
            if self._launch(model := due.popleft()):
                self._turns.remove(model)
                self._turns.append(model)
                if model.num_in_flight < self._depth:
                    due.append(model)

    def _release_sent(self) -> None:
        self._has_sent = False
        for model in self._turns:
            if (transfers := model.scheduler.transfers).sent:
                transfers.release_sent()
                model.scheduler.rivalry.note_release()

    def _launch(self, model: ServedModel) -> bool:
        """Returns False if its step is empty."""
        in_flight, offloader, scheduler = self._in_flight, self.offloader, model.scheduler
        if offloader:
            offloader.before_scheduling(model)
        step = model.schedule()
        start_ps = end_ps = in_flight[-1].end_ps if in_flight else self._clock.now
        while scheduler.transfers.begun:  # as in vLLM, loads begin with the step
            self.start_load(*scheduler.transfers.begun.pop(0), start_ps)
        stall_ps, time_ps = offloader.before_step(model, step, start_ps) if offloader else 0, 0
        if step.decodes.size or step.chunks:
            if not in_flight and self._depth > 1:
                step.is_queued = False
            end_ps += stall_ps + (time_ps := self._executor.execute(step))
            in_flight.append(
                Span(self.replica, step, scheduler.bottleneck, start_ps, end_ps, end_ps - start_ps, stall_ps)
            )
            model.num_in_flight += 1
        if offloader:
            offloader.after_step(model, end_ps, time_ps, stall_ps if time_ps else 0)
        return time_ps > 0

    def _is_alone(self, model: ServedModel) -> bool:
        """Whether nothing else that is under way on the replica could bear on its steps unannounced."""
        if self.offloader and not self.offloader.allows_skipping(model):
            return False
        return not any(
            each.scheduler.num_requests or each.num_in_flight for each in self.models if each is not model
        )

    def _update(self, model: ServedModel, span: Span) -> None:
        """The span has ended. Account for it, and hand out its tokens."""
        for watcher in self._watchers:
            watcher.ran(span)
        self.log.end(span)
        if self.offloader:
            self.offloader.step_ps = span.end_ps - span.time_of(span.steps - 1)
        model.num_in_flight -= 1
        model.scheduler.update(span.step)

    def _make_queues_stale(self) -> None:
        for model in self.models:
            model.is_queue_stale = True

    def _finish(self, request: Request) -> None:
        request.finish_ps = self._clock.now
        self._end(request, None)

    def _end(self, request: Request, refusal: Refusal | None) -> None:
        self._make_queues_stale()
        if self._future:
            self._future.end(request, self._clock.now)
        self._on_end(request, refusal)


def _can_go_on(model: ServedModel) -> bool:
    """After an empty step: whether the next may be otherwise, although nothing has happened."""
    return bool(model.scheduler.running) or (model.has_passed_over_loaded and not model.connector)
