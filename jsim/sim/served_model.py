"""One model's part of a replica: its cache, and the fastest scheduler that its executor allows."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from jsim.cache.calendar import Calendar
from jsim.cache.decode_pages import DecodePages
from jsim.cache.manager import KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.request import Request
from jsim.sim.clock import Clock
from jsim.sim.decode_scheduler import DecodeScheduler
from jsim.sim.fast_forward import FastForward
from jsim.sim.scheduler import Scheduler, SchedulerConfig
from jsim.sim.token_log import TokenLog
from jsim.timing.executor import Executor, Predictor, Step

if TYPE_CHECKING:
    from jsim.cache.offload.tier import OffloadTier


class ServedModel:
    """Only a `Predictor` is given decodes as totals. Any other executor is shown every step in full, to the
    same effect."""

    def __init__(
        self,
        clock: Clock,
        cache: KVCacheManager,
        config: SchedulerConfig,
        executor: Executor,
        tier: "OffloadTier | None",
        pool_log: PoolLog,
        on_finish: Callable[[Request], None],
    ) -> None:
        self.cache, self.tokens = cache, TokenLog()
        self.connector = None
        if tier:
            from jsim.cache.offload.connector import Connector

            self.connector = Connector(cache, tier)
        self.num_in_flight = 0
        self.num_pending = 0
        """Its offloading copies that have yet to end, and any reason that those give to schedule again."""
        self.last_victim: Request | None = None
        """Of the step last scheduled."""
        self.fast_forward: FastForward | None = None
        self.is_queue_stale = False
        self._clock, self._policy = clock, config.policy()
        parts = cache, replace(config, policy=lambda: self._policy), on_finish, self.connector
        if not isinstance(executor, Predictor):
            self.scheduler = Scheduler(*parts)
        elif cache.allocator.setup.num_speculative_tokens:
            from jsim.sim.draft_scheduler import DraftScheduler

            self.scheduler = DraftScheduler(*parts, self.tokens, DecodePages(cache, pool_log))
        else:
            calendar = Calendar(cache, DecodePages(cache, pool_log), may_defer=not executor.prices_pages)
            self.scheduler = scheduler = DecodeScheduler(*parts, self.tokens, calendar)
            self.fast_forward = FastForward(clock, cache, scheduler, executor, pool_log)
        self._policy.join_replica(self.now_ps, lambda each: each.tokens_before(cache.lookup(each).tokens))

    @property
    def has_passed_over_loaded(self) -> bool:
        """A step that preempts starts none of the requests that are loaded, but the next may."""
        return bool(self.last_victim and self.scheduler.transfers.loaded)

    def now_ps(self) -> int:
        return self.fast_forward.now_ps() if self.fast_forward else self._clock.now

    def reorder(self) -> None:
        if self._policy.reorders and self.is_queue_stale:
            self.scheduler.queue.reorder()

    def schedule(self) -> Step:
        """Steps that only decode leave the queue as it is, so that fast-forward may skip them."""
        if reorders := self._policy.reorders:
            self.reorder()
        step = self.scheduler.schedule()
        self.last_victim = step.preempted[-1] if step.preempted else None
        if reorders:
            self.is_queue_stale = bool(step.preempted) or not all(chunk.is_decode for chunk in step.chunks)
        return step
