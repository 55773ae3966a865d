"""The SimPy model: a server that runs steps for its clients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import NamedTuple, Protocol

import simpy

from jsim.cache.cache import Cache
from jsim.sim.clients import NO_ARRIVAL, Clients, Process
from jsim.sim.door import Door, Refusal
from jsim.sim.ledger import Accounts, Ledger
from jsim.sim.lockstep import Seat
from jsim.sim.prefill_first import PrefillFirst
from jsim.sim.requests import make_requests
from jsim.sim.scheduler import Bottleneck, Limits, Scheduler
from jsim.sim.speculation import Acceptance
from jsim.step import Executor, LostHits, Predictor, Request, Step
from jsim.traces.trace import Trace
from jsim.units import NEVER, PS_PER_S, ceil_div, lesser


@dataclass(frozen=True)
class Record:
    """What happened. Lists are in trace order; a time is NaN where the event did not occur."""

    arrival_s: list[float]
    ttft_s: list[float]
    e2e_s: list[float]
    cached_tokens: list[int]
    lost_hits: list[LostHits]
    preemptions: list[int]
    refusals: dict[int, Refusal]
    makespan_s: float
    num_steps: int
    mean_decode_batch: float
    peak_running: int
    decode_step_s: float | None
    """The mean of the steps that only decode, if there are any."""
    bottlenecks: dict[Bottleneck, float]
    """Shares of the time. That with no request in the server counts as `ARRIVALS`."""
    num_cache_resets: int
    accounts: Accounts | None
    """None if no step ran."""


class Span(NamedTuple):
    """A step, and any that repeated it: each takes `slowdown_ps` longer than the one before."""

    step: Step
    start_ps: int
    steps: int
    first_ps: int
    slowdown_ps: int


class Watcher(Protocol):
    """Is told what happens, and changes nothing."""

    def arrived(self, request: Request, now_ps: int) -> None: ...

    def ran(self, span: Span) -> None:
        """Before the requests are given the step's tokens."""

    def left(self, request: Request, now_ps: int, *, rejected: bool) -> None: ...


class Engine:
    """The only part that knows output lengths and future arrivals. It uses them to end stretches.

    With a `Predictor`, a run of steps that differ only in context length is priced at once. With any other
    executor every step is scheduled and executed in full, to the same effect. So it is with speculative
    decoding, in which no two steps are alike.
    """

    def __init__(
        self,
        trace: Trace,
        cache: Cache,
        limits: Limits,
        executor: Executor,
        acceptance: Acceptance | None = None,
        on_done: Callable[[int], None] = lambda now_ps: None,
        watcher: Watcher | None = None,
    ) -> None:
        self.scheduler = (PrefillFirst if limits.prefill_first else Scheduler)(cache, limits)
        self._ledger = Ledger(cache)
        self._executor = executor
        self._predictor = executor if isinstance(executor, Predictor) and not acceptance else None
        self._acceptance = acceptance
        self._on_done, self._watcher = on_done, watcher

        self._env = simpy.Environment(initial_time=0)
        self._now_ps = 0
        self._clients = Clients(self._env, trace, limits.max_concurrency, self._receive)
        self._finishes: list[tuple[int, Seat]] = []  # a heap, by the first step that the request is not in

        self._requests = make_requests(trace, cache)
        self._final_len: list[int] = (
            trace.output_len + [each.prompt_len for each in self._requests]
        ).tolist()
        door = Door(cache, limits.enable_chunked_prefill)
        self._at_door = list(map(door.refusal, self._requests, self._final_len))

        self._ttft_s = [math.nan] * len(trace)
        self._e2e_s = [math.nan] * len(trace)
        self._refusals: dict[int, Refusal] = {}
        self._last_step_ps = self._decode_steps = self._decodes = self._peak_running = 0
        self._pure_steps = self._pure_ps = 0
        self._limited_ps = dict.fromkeys(Bottleneck, 0)

    def run(self) -> Record:
        self._env.run(self._env.process(self._server()))
        num_steps = self.scheduler.lockstep.step
        return Record(
            arrival_s=[time / PS_PER_S for time in self._clients.arrival_ps],
            ttft_s=self._ttft_s,
            e2e_s=self._e2e_s,
            cached_tokens=[each.tokens_before(each.cached_tokens or 0) for each in self._requests],
            lost_hits=[each.lost_hits for each in self._requests],
            preemptions=[each.num_preemptions for each in self._requests],
            refusals=self._refusals,
            makespan_s=self._last_step_ps / PS_PER_S,
            num_steps=num_steps,
            mean_decode_batch=self._decodes / max(1, self._decode_steps),
            peak_running=self._peak_running,
            decode_step_s=self._pure_ps / self._pure_steps / PS_PER_S if self._pure_steps else None,
            bottlenecks={cause: ps / max(1, self._now_ps) for cause, ps in self._limited_ps.items()},
            num_cache_resets=self.scheduler.num_cache_resets,
            accounts=self._ledger.close() if num_steps else None,
        )

    def _receive(self, row: int) -> None:
        if self._watcher:
            self._watcher.arrived(self._requests[row], self._clients.arrival_ps[row])
        if refusal := self._at_door[row]:
            self._retire(self._requests[row], int(self._env.now), refusal)
        else:
            self.scheduler.waiting.append(self._requests[row])

    def _server(self) -> Process:
        """SimPy is run up to the engine's clock only when it has an arrival to deliver by then."""
        scheduler, clients, env = self.scheduler, self._clients, self._env
        while True:
            while clients.next_arrival_ps <= self._now_ps:  # who arrives as a step begins can be in it
                yield env.timeout(self._now_ps - env.now)
            if not (scheduler.waiting or scheduler.num_running):
                if clients.next_arrival_ps == NO_ARRIVAL:
                    return
                self._ledger.idle(gap_ps := clients.next_arrival_ps - self._now_ps)
                self._limited_ps[Bottleneck.ARRIVALS] += gap_ps
                self._now_ps += gap_ps
                continue
            step = scheduler.schedule()
            if step.chunks or step.lockstep.size:
                count = self._execute(step)
                if clients.next_arrival_ps <= self._now_ps:
                    yield env.timeout(self._now_ps - env.now)
                self._complete(step, count)
            elif dropped := scheduler.rescue():
                self._retire(dropped, self._now_ps, Refusal.STUCK)

    def _execute(self, step: Step) -> int:
        """Run the step, and any that are sure to repeat it. Returns their number."""
        scheduler = self.scheduler
        self._ledger.note(0)
        first_ps, slowdown_ps, count = self._executor.execute(step), 0, 1
        if self._predictor and not (scheduler.active or step.preempted or step.mapping):
            slowdown_ps, steps, through_pages = self._predictor.trend(step)
            most = lesser(steps, self._next_finish() - scheduler.lockstep.step)
            gap_ps = self._clients.next_arrival_ps - self._now_ps
            if gap_ps < stretch_ps(most, first_ps, slowdown_ps):
                most = steps_to_cover(gap_ps, first_ps, slowdown_ps)
            count = scheduler.coast(most, self._ledger.note, through_pages)

        decodes = step.lockstep.size
        duration_ps = stretch_ps(count, first_ps, slowdown_ps) if count > 1 else first_ps
        for chunk in step.chunks:
            decodes += chunk.is_decode
        if decodes:
            self._decode_steps += count
            self._decodes += count * decodes
        if decodes == step.lockstep.size + len(step.chunks):
            self._pure_steps += count
            self._pure_ps += duration_ps
        load = (scheduler.num_running, len(scheduler.waiting), decodes)
        if load[0] > self._peak_running:
            self._peak_running = load[0]
        self._ledger.close_span(count, first_ps, slowdown_ps, step.lockstep, scheduler.active.values(), load)
        if self._watcher:
            self._watcher.ran(Span(step, self._now_ps, count, first_ps, slowdown_ps))
        self._limited_ps[scheduler.bottleneck] += duration_ps
        self._now_ps += duration_ps
        return count

    def _complete(self, step: Step, count: int) -> None:
        """Hand out the step's tokens and finish those who have all of theirs, in batch order."""
        scheduler = self.scheduler
        scheduler.lockstep.step += count
        self._last_step_ps = self._now_ps
        while self._finishes and self._finishes[0][0] <= scheduler.lockstep.step:
            if (seat := heappop(self._finishes)[1]).is_taken:
                self._finish(seat.request)
        for request, _, end in step.chunks:
            if self._acceptance and end > request.num_tokens:
                accepted = self._acceptance.draw(request, end - request.num_tokens)
                end = request.num_tokens = lesser(
                    request.num_tokens + accepted, self._final_len[request.id] - 1
                )
            request.num_computed = end
            if end == request.num_tokens:
                request.num_tokens += 1
                if end == request.prompt_len:
                    self._ttft_s[request.id] = self._age_s(request)
                if request.num_tokens == self._final_len[request.id]:
                    self._finish(request)
        if self._predictor and scheduler.active:
            for seat in scheduler.enter_lockstep():
                heappush(self._finishes, (seat.origin + self._final_len[seat.request.id] - 1, seat))

    def _next_finish(self) -> int:
        finishes = self._finishes
        while finishes and not finishes[0][1].is_taken:
            heappop(finishes)
        return finishes[0][0] if finishes else NEVER

    def _age_s(self, request: Request) -> float:
        return (self._now_ps - self._clients.arrival_ps[request.id]) / PS_PER_S

    def _finish(self, request: Request) -> None:
        self.scheduler.finish(request)
        self._e2e_s[request.id] = self._age_s(request)
        self._retire(request, self._now_ps)

    def _retire(self, request: Request, now_ps: int, refusal: Refusal | None = None) -> None:
        if refusal:
            self._refusals[request.id] = refusal
        if self._acceptance:
            self._acceptance.forget(request)
        if self._watcher:
            self._watcher.left(request, now_ps, rejected=bool(refusal))
        self._clients.answer(request.id, now_ps)
        self._on_done(now_ps)


def stretch_ps(count: int, first_ps: int, slowdown_ps: int) -> int:
    return count * first_ps + slowdown_ps * count * (count - 1) // 2


def steps_to_cover(duration_ps: int, first_ps: int, slowdown_ps: int) -> int:
    """The fewest steps whose `stretch_ps` is at least `duration_ps`."""
    if not slowdown_ps:
        return ceil_div(duration_ps, first_ps)
    linear = 2 * first_ps - slowdown_ps
    count = (math.isqrt(linear * linear + 8 * slowdown_ps * duration_ps) - linear) // (2 * slowdown_ps)
    return count + (stretch_ps(count, first_ps, slowdown_ps) < duration_ps)
