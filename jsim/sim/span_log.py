"""A replica's accounts of the spans that it has run."""

from collections.abc import Sequence
from operator import add

from jsim.cache.pool_log import PoolLog
from jsim.sim.batch import Bottleneck
from jsim.sim.ledger import Ledger
from jsim.sim.meter import Meters
from jsim.sim.scheduler import Census
from jsim.sim.served_model import ServedModel
from jsim.sim.span import Span
from jsim.sim.token_log import TokenLog
from jsim.timing.executor import Executor

_SPANS_AT_ONCE = 64


class SpanLog:
    """It counts spans some at a time, as Python is faster at one job for many than at many jobs for one."""

    def __init__(
        self, models: Sequence[ServedModel], pool: PoolLog, executor: Executor, meters: Meters
    ) -> None:
        self._models, self._pool, self._meters = models, pool, meters
        self.ledger, self.meter = Ledger(models[0].cache, pool), meters.add(executor)
        self.num_steps = self.last_step_ps = 0
        """As of the latest `count`, like the ledger."""
        self.model_ps = [0] * len(models)
        """For each model, the measured time that its steps took."""
        self._uncounted: list[Span] = []
        self._stall: tuple[Bottleneck, int] | None = None
        """Why no step runs although requests wait, and since when."""

    def begin(self, span: Span) -> None:
        """Note the server as it is while the span runs."""
        step = span.step
        span.census = self._census()
        span.num_decodes = step.num_decodes if step.chunks else step.decodes.size
        span.pool_step, span.is_measured = self._pool.note(), self._meters.is_measuring()

    def _census(self) -> Census:
        """A span grows only if its model has the replica to itself."""
        census = self._models[0].scheduler.census()
        for model in self._models[1:]:
            census = tuple(map(add, census, model.scheduler.census()))
        return census

    def end(self, span: Span) -> None:
        """Before the requests are given the span's tokens."""
        tokens = self._models[span.step.model].tokens
        if span.step.chunks:
            self._note_chunks(span, tokens)
        tokens.num_spans += 1
        self._uncounted.append(span)
        if len(self._uncounted) == _SPANS_AT_ONCE:
            self.count()

    def begin_idle(self, now_ps: int) -> None:
        """No step runs. Requests may yet wait: for their cache, or for memory that transfers hold.

        A load from the offload tier is to blame even then, as its request could run once it had ended.
        """
        *held, _, waiting = self._census()
        self.ledger.note_idle(now_ps, (*held, 0, waiting))
        if waiting and self._meters.is_on:
            queues = [model.scheduler for model in self._models if model.scheduler.waiting]
            is_loading = any(model.connector and model.scheduler.transfers.parked for model in self._models)
            self._stall = queues[0].bottleneck if queues and not is_loading else Bottleneck.TRANSFER, now_ps

    def end_idle(self, now_ps: int) -> None:
        if self._stall:
            (cause, start_ps), self._stall = self._stall, None
            self.meter.count_idle(cause, now_ps - start_ps)

    def _note_chunks(self, span: Span, tokens: TokenLog) -> None:
        self.meter.count_chunks(span)
        for request, _, end in span.step.chunks:
            if end >= request.num_tokens:
                tokens.add(request, tokens.num_spans, tokens.num_spans)
                if request.first_token_ps is None:
                    request.first_token_ps = span.end_ps

    def count(self) -> None:
        """Bring the accounts up to the last span that has ended. No other may have begun."""
        if spans := self._uncounted:
            self._uncounted, self.last_step_ps = [], spans[-1].end_ps
            self.num_steps += sum([span.steps for span in spans])
            self.meter.count([span for span in spans if span.is_measured])
            self.ledger.count(spans)
            for number, model in enumerate(self._models):
                model.tokens.count(own := [span for span in spans if span.step.model == number])
                self.model_ps[number] += sum(
                    [span.end_ps - span.start_ps - span.stall_ps for span in own if span.is_measured]
                )
