"""Continuous batching by the rules of vLLM's V1 scheduler (0.35.0), one step at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request
from jsim.sim.batch import Batch, BatchConfig, Bottleneck
from jsim.sim.request_queue import RequestQueue
from jsim.sim.scheduling_policies import Fcfs, SchedulingPolicy
from jsim.sim.speculation import Drafts
from jsim.timing.executor import Step

if TYPE_CHECKING:
    from jsim.cache.offload.connector import Connector

Held = tuple[int, int, int, int]
"""The bytes that requests need and their growth in a decode run; their tokens and the growth of those."""
Census = tuple[int, ...]
"""The same with the tokens as the bytes that they fill; and then how many requests run, and how many wait."""


@dataclass(frozen=True, kw_only=True)
class SchedulerConfig(BatchConfig):
    policy: Callable[[], SchedulingPolicy] = Fcfs
    acceptance_rate: float = 0.7
    seed: int = 0


class Scheduler:
    """`schedule` makes a step, and `update` is told that the oldest step in flight has ended.

    A request's tokens:   | num_computed | num_in_flight | its next chunk |
    """

    def __init__(
        self,
        cache: KVCacheManager,
        config: SchedulerConfig,
        on_finish: Callable[[Request], None],
        connector: "Connector | None",
    ) -> None:
        self.running: dict[Request, Chunk] = {}
        """In order of admission, each with the tokens that its pages were last fitted to."""
        self.num_requests = 0
        """Running or not."""
        self.bottleneck = Bottleneck.ARRIVALS
        """Of the step last scheduled."""
        self._cache, self._connector = cache, connector
        self._policy, self._on_finish = config.policy(), on_finish
        self._final_len: dict[Request, int] = {}
        self._drafts = Drafts(cache, self._final_len, config.acceptance_rate, config.seed)
        self._batch = Batch(cache, config, self._drafts, connector)
        self.queue = queue = RequestQueue(
            cache, connector, self._policy, self._batch, self.running, self._latest_first
        )
        self.waiting, self.transfers, self.rivalry = queue.waiting, queue.transfers, queue.rivalry

    def add(self, request: Request, max_tokens: int) -> None:
        self._final_len[request] = request.prompt_len + max_tokens
        self.num_requests += 1
        self.queue.add(request)

    def schedule(self) -> Step:
        self._cache.step += 1
        return self._make_step()

    def _make_step(self) -> Step:
        """Running requests first, then waiting ones unless somebody had to be preempted."""
        self._batch.clear(self.num_requests, self._unlisted_tokens())
        self.rivalry.without_room = None
        if self.rivalry.owes_victim:
            self._preempt(self._policy.victim(self._latest_first()))
        if self._policy.mixed_batches:
            self._schedule_running()
            self._schedule_waiting()
        else:
            self._schedule_unmixed()
        return self._batch.launch()

    def _unlisted_tokens(self) -> int:
        """Those of running requests that will be in no chunk of the step."""
        return 0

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
                if request in self.transfers.parked:
                    self.transfers.recount(request)
            if request.num_tokens == self._final_len[request]:
                self.remove(request)
                self._on_finish(request)

    def census(self) -> Census:
        """For the ledger: its requests, and what they hold pages for."""
        needed, growth, tokens, size = self._held_by_running()
        if self.transfers.holding:
            more_needed, more_tokens = self.transfers.held.sums
            needed, tokens = needed + more_needed, tokens + more_tokens
        token_bytes, running = self._cache.token_bytes, len(self.running)
        return needed, growth, tokens * token_bytes, size * token_bytes, running, self.num_requests - running

    def _held_by_running(self) -> Held:
        return self._with_chunks((0, 0, 0, 0), self.running.values())

    def _with_chunks(self, held: Held, chunks: Iterable[Chunk]) -> Held:
        needed, growth, tokens, size = held
        for chunk in chunks:
            needed, tokens = needed + self._cache.needed_bytes(chunk), tokens + chunk.end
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
                if not self._make_room():
                    self._sit_out(request)
                    return
            if request in self.running:
                self._add_chunk(Chunk(request, start, end))

    def _make_room(self) -> bool:
        """Preempt a request, unless the victim is another model's or, as vLLM has it under offloading, is in
        a step in flight."""
        if self.rivalry.rivals and self.rivalry.ask_for_victim():
            return False
        victim = self._policy.victim(self._latest_first())
        if self._connector and victim.num_in_flight:
            return False
        self._preempt(victim)
        return True

    def _sit_out(self, request: Request) -> None:
        """It could not grow, so neither it nor any after it is in this step. It has freed what it could."""
        self.running[request] = Chunk(request, request.num_computed, request.num_scheduled)
        self.rivalry.without_room = request

    def _schedule_waiting(self) -> None:
        held_back = None if self._batch.preempted else self.queue.start(self._add_chunk)
        self.bottleneck = held_back or self._batch.bottleneck()
        if self.rivalry.without_room:
            self.bottleneck = Bottleneck.MEMORY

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

    def _add_chunk(self, chunk: Chunk) -> None:
        self._batch.add(chunk)
        request = chunk.request
        self.running[request] = (
            Chunk(request, request.num_computed, chunk.end) if request.num_in_flight else chunk
        )

    def _latest_first(self) -> Iterator[Request]:
        return reversed(self.running)

    def _preempt(self, victim: Request) -> None:
        """The victim keeps its outputs, and will compute again whatever it cannot hit."""
        self._batch.preempt(victim)
        self._stop(victim, finished=False)
        victim.num_preemptions += 1
        self._requeue(victim)

    def unpark(self) -> Request:
        """The last of those that are loaded gives up its pages, and waits again."""
        request = self.transfers.unpark_last().request
        self._release(request, finished=False)
        if not request.num_preemptions:
            request.cached_tokens, request.loaded_tokens = None, 0
        self._requeue(request)
        return request

    def _requeue(self, request: Request) -> None:
        request.num_computed = request.num_in_flight = 0
        request.prefill_len = request.num_tokens
        self.queue.add(request, is_victim=True)

    def _stop(self, request: Request, *, finished: bool) -> None:
        del self.running[request]
        if request.images:
            self._batch.encoder_cache.free(request, request.prompt_len)
        self._release(request, finished=finished)

    def _release(self, request: Request, *, finished: bool) -> None:
        if self.rivalry.rivals:
            self.rivalry.note_release()
        if self._connector:
            self._connector.stop(request, finished=finished)
        if finished and request.do_remote_decode:
            self.transfers.hold(request)
            return
        if finished and self._connector:  # as vLLM does before it tells a connector of the pages
            self._cache.free_skipped(request)
        self._cache.release(request, finished=finished)

    def remove(self, request: Request) -> None:
        """One that has finished, or that waits and is dropped."""
        if request in self.running:
            self._stop(request, finished=True)
        else:
            self.queue.remove(request)
        self._drafts.forget(request)
        self.rivalry.forget(request)
        del self._final_len[request]
        self.num_requests -= 1

    def is_too_long(self, request: Request) -> bool:
        """Whether no step could hold what a waiting request has to compute at once."""
        budget = self._cache.allocator.setup.max_num_batched_tokens
        return self._batch.needs_splitting(request, self._cache.lookup(request).tokens, budget)
