"""Continuous batching by the rules of vLLM's V1 scheduler (0.35.0), one step at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import Any

from jsim.cache.lookup import Hit
from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request
from jsim.sim.batch import Batch, BatchConfig, Bottleneck
from jsim.sim.scheduling_policies import SchedulingPolicy
from jsim.sim.speculation import Drafts
from jsim.sim.transfers import Transfers
from jsim.timing.executor import Step

Held = tuple[int, int, int, int]
"""The bytes that requests need and their growth in a decode run; their tokens and the growth of those."""


@dataclass(frozen=True, kw_only=True)
class SchedulerConfig(BatchConfig):
    policy: Callable[[], SchedulingPolicy] = SchedulingPolicy
    acceptance_rate: float = 0.7
    seed: int = 0


class Scheduler:
    """`schedule` makes a step, and `update` is told that the oldest step in flight has ended.

    A request's tokens:   | num_computed | num_in_flight | its next chunk |
    """

    def __init__(
        self, cache: KVCacheManager, config: SchedulerConfig, on_finish: Callable[[Request], None]
    ) -> None:
        self.waiting: list[tuple[Any, int, Request]] = []
        """A heap, by the policy's order and then by arrival."""
        self.running: dict[Request, Chunk] = {}
        """In order of admission, each with the tokens that its pages were last fitted to."""
        self.transfers = Transfers(cache)
        self.bottleneck = Bottleneck.ARRIVALS
        """Of the step last scheduled."""
        self.stuck: Request | None = None
        """One that could not run although it had the server to itself, until `rescue`."""
        self.num_cache_resets = 0
        self._cache, self._policy, self._on_finish = cache, config.policy(), on_finish
        self._layers = [pair for pair in zip(cache.entry_bytes, cache.policies, strict=True) if pair[0]]
        self._arrivals = count()
        self._final_len: dict[Request, int] = {}
        self._rescued_at: dict[Request, int] = {}
        self._drafts = Drafts(cache, self._final_len, config.acceptance_rate, config.seed)
        self._batch = Batch(cache, config, self._drafts)

    def add(self, request: Request, max_tokens: int) -> None:
        request.arrival_order = next(self._arrivals)
        self._final_len[request] = request.prompt_len + max_tokens
        self._enqueue(request)

    @property
    def num_waiting(self) -> int:
        return len(self.waiting) + self.transfers.num_loading

    def schedule(self) -> Step:
        self._cache.step += 1
        return self._make_step()

    def _make_step(self) -> Step:
        """Running requests first, then waiting ones unless somebody had to be preempted."""
        self._batch.clear(len(self._final_len))
        if self._policy.mixed_batches:
            self._schedule_running()
            self._schedule_waiting()
        else:
            self._schedule_unmixed()
        if self.waiting and not (self.running or self.transfers.holding):
            self.stuck = self._batch.preempted[-1] if self._batch.preempted else self.waiting[0][-1]
        return self._batch.launch()

    def update(self, step: Step) -> None:
        """Hand out the step's tokens in batch order, and finish the requests that have all of theirs."""
        self._hand_out(step.chunks)

    def _hand_out(self, chunks: Iterable[tuple[Request, int, int]]) -> None:
        for request, start, end in chunks:
            if self._drafts.count:
                end = self._drafts.confirm(request, start, end)
            if end >= request.num_tokens:
                request.num_tokens = end + 1
            if request in self.running:
                request.num_in_flight -= end - request.num_computed
                request.num_computed = end
                if request.images:  # as in vLLM, also those that the step now in flight passes
                    self._batch.encoder_cache.free(request, request.num_scheduled)
                if end > request.num_cacheable:
                    self._cache.confirm(request, end)
            elif request.do_remote_decode:  # it was preempted, and its token is of no use without its pages
                request.num_tokens = request.prefill_len
            else:  # it was preempted while the step was in flight, and keeps only the token
                request.prefill_len = request.num_tokens
            if request.num_tokens == self._final_len[request]:
                self._remove(request)
                self._on_finish(request)

    def rescue(self) -> Request | None:
        """Once no step is in flight, answer for the request that is `stuck`.

        Cached pages may be in its way, so it gets one more try on an empty pool. If that does not bring it
        a single token further it is dropped, and returned.
        """
        request, self.stuck = self.stuck, None
        if request is None or request not in self._final_len:
            return None
        hit, budget = self._cache.lookup(request), self._cache.allocator.setup.max_num_batched_tokens
        is_too_long = self._batch.needs_splitting(request, hit, budget)
        if is_too_long or self._rescued_at.get(request) == request.num_tokens:
            self._remove(request)
            return request
        self._rescued_at[request] = request.num_tokens
        self._cache.reset()
        self.num_cache_resets += 1
        return None

    def held(self) -> Held:
        """For the ledger: what requests hold pages for."""
        held, holding = self._held_by_running(), self.transfers.holding
        return self._with_chunks(held, holding.values()) if holding else held

    def _held_by_running(self) -> Held:
        return self._with_chunks((0, 0, 0, 0), self.running.values())

    def _with_chunks(self, held: Held, chunks: Iterable[Chunk]) -> Held:
        needed, growth, tokens, size = held
        for request, start, end in chunks:
            tokens += end
            for entry_bytes, policy in self._layers:
                needed += entry_bytes * policy.of(request).needs(start, end)
        return needed, growth, tokens, size

    def _schedule_running(self) -> None:
        self._extend(list(self.running))

    def _extend(self, requests: list[Request]) -> None:
        """Give each of these running requests its next chunk, and preempt to make room."""
        for request in requests:
            start = request.num_scheduled
            is_done = start == self._final_len[request] - 1  # its last token is in flight
            if is_done or self._batch.budget <= 0 or request not in self.running:
                continue
            if (end := self._batch.chunk_end(request, start)) == start:
                continue
            while request in self.running and not self._cache.grow(request, end):
                self._preempt(self._policy.victim(self._latest_first()))
            if request in self.running:
                self._add_chunk(request, start, end)

    def _schedule_waiting(self) -> None:
        """Start as many requests as can start. Nobody overtakes the head of the queue.

        Those whose cache has been loaded go before it, as it may be waiting for their memory.
        """
        while self.transfers.loaded and not self._batch.preempted:
            if limit := self._batch.limit_reached(len(self.running)):
                self.bottleneck = limit
                return
            chunk = self.transfers.pop_loaded()
            self.running[chunk.request] = chunk
            self._extend([chunk.request])
        while self.waiting and not self._batch.preempted:
            admission, request = self._check_head(), self.waiting[0][-1]
            if self._cache.whole_prompt and not (
                request.do_remote_prefill or isinstance(admission, Bottleneck)
            ):
                self._cache.whole_prompt.allocate(request)
                admission = self._check_head()  # that may have cost it some of its hit
            if isinstance(admission, Bottleneck):
                self.bottleneck = admission
                return
            heappop(self.waiting)
            self._start(request, *admission)
        self.bottleneck = self._batch.bottleneck()

    def _start(self, request: Request, hit: Hit, end: int) -> None:
        if request.do_remote_prefill:
            self.transfers.begin_load(request, hit)
        else:
            self._cache.admit(request, hit, end)
            self._add_chunk(request, hit.tokens, end)

    def _check_head(self) -> tuple[Hit, int] | Bottleneck:
        admission = self._batch.first_chunk(request := self.waiting[0][-1], len(self.running))
        if isinstance(admission, Bottleneck) or not self.running:
            return admission
        return admission if self._policy.admits(request, self._latest_first()) else Bottleneck.POLICY

    def _schedule_unmixed(self) -> None:
        """A step of prefills or, if there are none, of decodes."""
        prefills: list[Request] = []
        decodes: list[Request] = []
        for request in self.running:
            # It may sit this step out, and what it has left behind is room for others.
            self._cache.grow(request, start := request.num_scheduled)
            self.running[request] = Chunk(request, request.num_computed, start)
            (decodes if Chunk(request, start, start).is_decode else prefills).append(request)
        self._extend(prefills)
        self._schedule_waiting()
        if not self._batch.chunks:
            self._extend(decodes)
            self.bottleneck = Bottleneck.MEMORY if self._batch.preempted else self.bottleneck

    def _add_chunk(self, request: Request, start: int, end: int) -> None:
        self._batch.add(chunk := Chunk(request, start, end))
        self.running[request] = Chunk(request, request.num_computed, end) if request.num_in_flight else chunk

    def _latest_first(self) -> Iterator[Request]:
        return reversed(self.running)

    def _preempt(self, victim: Request) -> None:
        """The victim keeps its outputs, and will compute again whatever it cannot hit."""
        self._batch.preempt(victim)
        self._stop(victim, finished=False)
        victim.num_computed = victim.num_in_flight = 0
        victim.prefill_len = victim.num_tokens
        victim.num_preemptions += 1
        self._enqueue(victim)

    def _enqueue(self, request: Request) -> None:
        heappush(self.waiting, (self._policy.order(request), request.arrival_order, request))
        self._cache.enqueue(request)

    def _stop(self, request: Request, *, finished: bool) -> None:
        del self.running[request]
        if request.images:
            self._batch.encoder_cache.free(request, request.prompt_len)
        if finished and request.do_remote_decode:
            self.transfers.hold(request)
        else:
            self._cache.release(request, finished=finished)

    def _remove(self, request: Request) -> None:
        if request in self.running:
            self._stop(request, finished=True)
        else:
            self.waiting = sorted(entry for entry in self.waiting if entry[-1] is not request)
            self._cache.dequeue(request)
        self._drafts.forget(request)
        del self._final_len[request]
