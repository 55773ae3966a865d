"""A replica's accounts of the spans that it has run."""

from jsim.cache.manager import KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.sim.batch import Bottleneck
from jsim.sim.ledger import Ledger
from jsim.sim.meter import Meters
from jsim.sim.scheduler import Scheduler
from jsim.sim.span import Span
from jsim.sim.token_log import TokenLog
from jsim.timing.executor import Executor

_SPANS_AT_ONCE = 64


class SpanLog:
    """It counts spans some at a time, as Python is faster at one job for many than at many jobs for one."""

    def __init__(self, cache: KVCacheManager, executor: Executor, meters: Meters) -> None:
        self.pool, self.tokens = PoolLog(cache), TokenLog()
        self.ledger, self.meter, self._meters = Ledger(cache, self.pool), meters.add(executor), meters
        self.num_steps = self.last_step_ps = 0
        """As of the latest `count`, like the ledger."""
        self._uncounted: list[Span] = []
        self._num_spans = 0
        self._stall: tuple[Bottleneck, int] | None = None
        """Why no step runs although requests wait, and since when."""

    def begin(self, span: Span, scheduler: Scheduler) -> None:
        """Note the server as it is while the span runs."""
        step = span.step
        num_decodes = step.num_decodes if step.chunks else step.decodes.size
        span.load, span.held = (len(scheduler.running), scheduler.num_waiting, num_decodes), scheduler.held()
        span.pool_step, span.is_measured = self.pool.note(), self._meters.is_measuring()

    def end(self, span: Span) -> None:
        """Before the requests are given the span's tokens."""
        if span.step.chunks:
            self._note_chunks(span)
        self._uncounted.append(span)
        self._num_spans += 1
        if not self._num_spans % _SPANS_AT_ONCE:
            self.count()

    def begin_idle(self, now_ps: int, scheduler: Scheduler) -> None:
        """No step runs. Requests may yet wait: for their cache, or for memory that transfers hold."""
        self.ledger.note_idle(now_ps, scheduler.held(), scheduler.num_waiting)
        if scheduler.num_waiting and self._meters.is_on:
            self._stall = scheduler.bottleneck if scheduler.waiting else Bottleneck.TRANSFER, now_ps

    def end_idle(self, now_ps: int) -> None:
        if self._stall:
            (cause, start_ps), self._stall = self._stall, None
            self.meter.count_idle(cause, now_ps - start_ps)

    def _note_chunks(self, span: Span) -> None:
        self.meter.count_chunks(span)
        for request, _, end in span.step.chunks:
            if end >= request.num_tokens:
                self.tokens.add(request, self._num_spans, self._num_spans)
                if request.first_token_ps is None:
                    request.first_token_ps = span.end_ps

    def count(self) -> None:
        """Bring the accounts up to the last span that has ended. No other may have begun."""
        if spans := self._uncounted:
            self._uncounted, self.last_step_ps = [], spans[-1].end_ps
            self.num_steps += sum([span.steps for span in spans])
            self.meter.count([span for span in spans if span.is_measured])
            self.ledger.count(spans)
            self.tokens.count(spans)
