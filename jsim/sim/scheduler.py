"""Continuous batching by the rules of vLLM's V1 scheduler (0.35.0): first come, first served."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from jsim.cache.cache import Cache, Hit
from jsim.sim.lockstep import Lockstep, Seat
from jsim.step import Chunk, Request, Step
from jsim.units import NEVER


@dataclass(frozen=True)
class Limits:
    """The scheduler's settings, under vLLM's names."""

    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    enable_chunked_prefill: bool
    long_prefill_token_threshold: int
    watermark: float
    reserve_full_isl: bool
    num_speculative_tokens: int = 0


class Scheduler:
    """The running list, in order of admission, is `lockstep` followed by `active`."""

    def __init__(self, cache: Cache, limits: Limits) -> None:
        self.waiting: deque[Request] = deque()
        self.lockstep = Lockstep(cache)
        self.active: dict[Request, Chunk] = {}
        """Running requests that are visited every step, each with its latest chunk."""
        self.num_cache_resets = 0
        self._cache = cache
        self._limits = limits
        self._last_rescue: tuple[Request, int] | None = None

    @property
    def num_running(self) -> int:
        return len(self.lockstep.seats) + len(self.active)

    def schedule(self) -> Step:
        """Running requests first, then waiting ones unless somebody had to be preempted."""
        chunks: list[Chunk] = []
        preempted: list[Request] = []
        longest = self._longest_chunk()
        while not self.lockstep.grow():
            preempted.append(self._preempt_last())
        budget = self._limits.max_num_batched_tokens - len(self.lockstep.seats)

        for request in list(self.active):
            if budget <= 0:
                break
            start = request.num_computed
            end = self._chunk_end(request, start, min(longest, budget))
            while request in self.active and not self._cache.grow(request, end):
                preempted.append(self._preempt_last())
            if request not in self.active:
                break
            self.active[request] = chunk = Chunk(request, start, end)
            chunks.append(chunk)
            budget -= end - start

        while self.waiting and not preempted and (admission := self._next_admission(budget, longest)):
            request, (hit, end) = self.waiting.popleft(), admission
            self._cache.admit(request, hit, end)
            if request.cached_tokens is None:
                request.cached_tokens = hit.tokens
            self.active[request] = chunk = Chunk(request, hit.tokens, end)
            chunks.append(chunk)
            budget -= end - hit.tokens
        images = [image for chunk in chunks if chunk.request.images for image in self._cache.to_encode(chunk)]
        return Step(self.lockstep.totals(), chunks, preempted, images)

    def _chunk_end(self, request: Request, start: int, most: int) -> int:
        """Images for cross-attention are not split, so they alone may overdraw the step's budget."""
        limits, wanted = self._limits, request.num_tokens
        if limits.num_speculative_tokens and start >= request.prefill_len:
            longest = min(limits.max_model_len, self._cache.longest_request) + request.text_start
            wanted = max(wanted, min(wanted + limits.num_speculative_tokens, longest))
        return self._cache.clip(request, start, min(wanted, start + most))

    def _longest_chunk(self) -> int:
        threshold = self._limits.long_prefill_token_threshold
        applies = (
            threshold and self._limits.enable_chunked_prefill and self.num_running + len(self.waiting) > 1
        )
        return threshold if applies else NEVER

    def _next_admission(self, budget: int, longest: int) -> tuple[Hit, int] | None:
        """The hit and first chunk's end of the queue's head, if it can start. Nobody overtakes it."""
        limits, request, num_running = self._limits, self.waiting[0], self.num_running
        if budget <= 0 or num_running >= limits.max_num_seqs:
            return None
        hit = self._cache.lookup(request)
        if self._needs_splitting(request, hit, budget):
            return None
        watermark = limits.watermark if num_running else 0.0
        if limits.reserve_full_isl and not self._cache.can_prefill(request, hit, watermark):
            return None
        end = self._chunk_end(request, hit.tokens, min(longest, budget))
        return (hit, end) if self._cache.can_admit(request, hit, end, watermark) else None

    def _needs_splitting(self, request: Request, hit: Hit, budget: int) -> bool:
        """Whether, without chunked prefill, what the decoder must compute is over the budget."""
        if self._limits.enable_chunked_prefill:
            return False
        return request.num_tokens - max(hit.tokens, request.text_start) > budget

    def _preempt_last(self) -> Request:
        """The victim keeps its outputs, and will compute again whatever it cannot hit."""
        victim = next(reversed(self.active or self.lockstep.seats))
        self._stop(victim, finished=False)
        victim.num_computed, victim.prefill_len = 0, victim.num_tokens
        victim.num_preemptions += 1
        self.waiting.appendleft(victim)
        return victim

    def finish(self, request: Request) -> None:
        self._stop(request, finished=True)

    def _stop(self, request: Request, *, finished: bool) -> None:
        if self.active.pop(request, None) is None:
            self.lockstep.leave(request)
        self._cache.release(request, finished=finished)

    def rescue(self) -> Request | None:
        """Answer an empty step: the queue's head cannot run although it has the server to itself.

        Cached pages may be in its way, so it gets one more try on an empty pool. If that does not bring it
        a single token further it is dropped, and returned.
        """
        request = self.waiting[0]
        hopeless = self._needs_splitting(
            request, self._cache.lookup(request), self._limits.max_num_batched_tokens
        )
        if hopeless or self._last_rescue == (request, request.num_tokens):
            return self.waiting.popleft()
        self._last_rescue = (request, request.num_tokens)
        self._cache.reset()
        self.num_cache_resets += 1
        return None

    def enter_lockstep(self) -> Iterator[Seat]:
        """Move the decoding requests at the front of `active` into the lockstep."""
        while self.active and len(self.lockstep.seats) < self._limits.max_num_batched_tokens:
            request = next(iter(self.active))
            if not request.prompt_len <= request.num_computed == request.num_tokens - 1:
                return
            del self.active[request]
            yield self.lockstep.join(request)

    def coast(self, most: int, on_change: Callable[[int], None]) -> int:
        """Repeat the step just scheduled, which was all lockstep. Returns the steps in all, at most `most`.

        Every page event still happens, and `on_change` is told the offset of each step that had any. The
        stretch stops before a step in which a request cannot grow or a waiting one can start; what that
        step has done already, `schedule` would have done first.
        """
        lockstep, cache = self.lockstep, self._cache
        first, openings = lockstep.step, cache.openings
        stop = min(first + most, lockstep.next_bend())
        budget = self._limits.max_num_batched_tokens - len(lockstep.seats)
        while (step := lockstep.next_change()) < stop:
            lockstep.step = step
            if not lockstep.grow():
                stop = step
                break
            if self.waiting and (cache.openings != openings or not self._limits.reserve_full_isl):
                openings = cache.openings
                if self._next_admission(budget, self._longest_chunk()):
                    stop = step
                    break
            on_change(step - first)
        lockstep.step = first
        return stop - first
