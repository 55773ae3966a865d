"""A step in the making: how many tokens each request may have in it, and whether a waiting one fits."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import TYPE_CHECKING

from jsim.cache.loads import Loads
from jsim.cache.lookup import Hit
from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Image, Request
from jsim.sim.encoder_cache import EncoderCache, ImageLimits
from jsim.sim.speculation import Drafts
from jsim.timing.executor import Decodes, Step
from jsim.units import NEVER

if TYPE_CHECKING:
    from jsim.cache.offload.connector import Connector


@dataclass(frozen=True, kw_only=True)
class BatchConfig:
    """Under vLLM's names. The settings that allocators know too are in `Setup`."""

    enable_chunked_prefill: bool = True
    watermark: float = 0.0
    reserve_full_isl: bool = True
    count_hits: bool = True
    images: ImageLimits = field(default_factory=ImageLimits)
    model: int = 0
    """Its number among those that the replica serves."""


class Bottleneck(StrEnum):
    """Why a step did no more. The values are stored in results."""

    MEMORY = "memory"
    TOKEN_BUDGET = "token_budget"
    SEQUENCE_CAP = "sequence_cap"
    CHECKPOINT = "checkpoint"
    POLICY = "scheduling_policy"
    TRANSFER = "transfer"
    ARRIVALS = "arrivals"

    __hash__ = str.__hash__  # an enum's own is written in Python, and each step needs two


_REREAD_BITS = 5
_ARRIVALS = Bottleneck.ARRIVALS  # most steps', and slow to look up in an enum


class Batch:
    """A scheduler has one, which it `clear`s for each step."""

    def __init__(
        self, cache: KVCacheManager, config: BatchConfig, drafts: Drafts, connector: "Connector | None"
    ) -> None:
        self._connector, self._loads = connector, Loads(cache)
        self._cache, self._setup, self._config, self._drafts = cache, cache.allocator.setup, config, drafts
        self._threshold = config.enable_chunked_prefill and self._setup.long_prefill_token_threshold
        self._counts_images = self._setup.rules.count_image_tokens
        self.decodes = Decodes(0, 0, [0] * len(cache.policies), [0] * len(cache.policies))
        self.encoder_cache = EncoderCache(config.images, is_used=cache.allocator.has_encoder_cache)
        self.head_hit = Hit(0, (), ())
        """Of the waiting request that was last looked up."""
        self.clear(num_requests=0)

    def clear(self, num_requests: int, unlisted_tokens: int = 0) -> None:
        """`num_requests` are in the server. One that is alone there has no threshold on its chunks."""
        self.budget = self._setup.max_num_batched_tokens - unlisted_tokens
        self.chunks: dict[Request, Chunk] = {}
        self.preempted: list[Request] = []
        self._longest_chunk = self._threshold if self._threshold and num_requests > 1 else NEVER

    def add(self, chunk: Chunk) -> None:
        self.chunks[chunk.request] = chunk
        self.budget -= chunk.end - self._first_counted(chunk.request, chunk.start)
        if chunk.request.images:
            self.encoder_cache.hold(chunk)

    def preempt(self, victim: Request) -> None:
        """Any tokens that it had here return to the budget."""
        self.preempted.append(victim)
        if chunk := self.chunks.pop(victim, None):
            self.budget += chunk.end - self._first_counted(victim, chunk.start)

    def _first_counted(self, request: Request, start: int) -> int:
        """The position from which a chunk counts against the budget."""
        return start if self._counts_images else max(start, request.text_start)

    def chunk_end(self, request: Request, start: int, hit: Hit | None = None) -> int:
        """Images for cross-attention are not split, so they alone may overdraw the budget."""
        is_prefill, most = start < request.prefill_len, min(self._longest_chunk, self.budget)
        wanted = request.num_tokens if is_prefill else self._drafts.decode_end(request, start)
        end = self._cache.clip(request, start, min(wanted, self._first_counted(request, start) + most), hit)
        return self.encoder_cache.clip(request, start, end) if request.images else end

    def limit_reached(self, num_running: int) -> Bottleneck | None:
        """Why no request at all can start."""
        if self.budget <= 0:
            return Bottleneck.TOKEN_BUDGET
        return Bottleneck.SEQUENCE_CAP if num_running >= self._setup.max_num_seqs else None

    def first_chunk(
        self, request: Request, running: Collection[Request], for_parked: Sequence[int]
    ) -> tuple[Hit, int] | Bottleneck:
        """A waiting request's hit and the end of its first chunk or its load; or why it cannot start.

        `for_parked` are the pages that the parked requests have yet to take. It changes nothing.
        """
        if limit := self.limit_reached(len(running)):
            return limit
        self.head_hit = hit = self._cache.lookup(request)
        watermark = self._config.watermark if running else 0.0
        if request.do_remote_prefill:
            end = request.num_tokens
            return (hit, end) if self._loads.fits(request, hit, end, watermark) else Bottleneck.MEMORY
        if self._connector:
            if not (in_both := self._connector.lookup(request, hit)):
                return Bottleneck.TRANSFER
            if (hit := in_both).with_tier:
                prefilling = (each for each in running if each.num_scheduled < each.prefill_len)
                promised = chain([for_parked], map(self._loads.remaining, prefilling))
                return self._first_load(request, hit, watermark, promised)
        return self._first_computed(request, hit, watermark)

    def _first_load(
        self, request: Request, hit: Hit, watermark: float, promised: Iterable[Sequence[int]]
    ) -> tuple[Hit, int] | Bottleneck:
        """One that loads cannot be preempted, so it must leave room for the prefills that have begun."""
        loads, end = self._loads, hit.with_tier
        if self._config.reserve_full_isl and not loads.prompt_fits(request, hit, end, watermark):
            return Bottleneck.MEMORY
        if not loads.fits(request, hit, end, watermark, promised):
            return Bottleneck.MEMORY
        return Bottleneck.CHECKPOINT if self._cache.must_wait(hit) else (hit, end)

    def _first_computed(self, request: Request, hit: Hit, watermark: float) -> tuple[Hit, int] | Bottleneck:
        config, cache = self._config, self._cache
        if config.reserve_full_isl and not cache.can_prefill(request, hit, watermark, config.count_hits):
            return Bottleneck.MEMORY
        if cache.whole_prompt and not cache.whole_prompt.fits(request, watermark):
            return Bottleneck.MEMORY
        end = self.chunk_end(request, hit.tokens, hit)
        least_end = request.num_tokens if cache.trims_prefills else hit.tokens + 1
        if end < least_end or self.needs_splitting(request, hit.tokens, self.budget):
            return Bottleneck.TOKEN_BUDGET
        # Room for a whole prompt is room for its first chunk, unless a window caps what that check asks.
        has_room = config.reserve_full_isl and config.count_hits and cache.reads_all
        if (cache.whole_prompt or not has_room) and not cache.can_admit(request, hit, end, watermark):
            return Bottleneck.MEMORY
        return Bottleneck.CHECKPOINT if cache.must_wait(hit) else (hit, end)

    def chunk_after_load(self, request: Request, num_running: int) -> int | Bottleneck:
        """The end of its first chunk, or why it stays parked. It changes nothing."""
        config, start = self._config, request.num_computed
        if (end := self.chunk_end(request, start)) == start or self.needs_splitting(
            request, start, self.budget
        ):
            return Bottleneck.TOKEN_BUDGET
        if not self._connector:  # a remote prefill has the room already
            return end
        watermark = config.watermark if num_running else 0.0
        has_room = self._loads.can_resume(request, end, watermark, whole_prompt=config.reserve_full_isl)
        return end if has_room else Bottleneck.MEMORY

    def needs_splitting(self, request: Request, start: int, budget: int) -> bool:
        """Whether, without chunked prefill, what the decoder must compute is over the budget."""
        if self._config.enable_chunked_prefill:
            return False
        return request.num_tokens - max(start, request.text_start) > budget

    def bottleneck(self) -> Bottleneck:
        """Of a step that has held no waiting request back."""
        if self.preempted:
            return Bottleneck.MEMORY
        if self.budget <= 0:
            return Bottleneck.TOKEN_BUDGET
        for request, start, end in self.chunks.values():
            if end < request.num_tokens:  # a prefill was stopped short of its end
                is_longest = end - start >= self._longest_chunk
                return Bottleneck.TOKEN_BUDGET if is_longest else Bottleneck.CHECKPOINT
        return _ARRIVALS

    def launch(self) -> Step:
        """Its tokens are now in flight. An empty step leaves any driver calls to the next."""
        if not (self.chunks or self.decodes.size):
            return Step(self.decodes, (), self.preempted, model=self._config.model)
        cache, drafts, chunks, images = self._cache, self._drafts, tuple(self.chunks.values()), []
        for chunk in chunks:
            request, end = chunk.request, drafts.verify(chunk) if drafts.count else chunk.end
            request.num_in_flight = end - request.num_computed
            if request.images:
                images += cache.to_encode(chunk)
        return self.step_of(self.decodes, chunks, self.preempted, images)

    def step_of(
        self,
        decodes: Decodes,
        chunks: Sequence[Chunk] = (),
        preempted: Sequence[Request] = (),
        images: Sequence[Image] = (),
    ) -> Step:
        """With the pages and driver calls that have been asked for since the last."""
        mapping, pages = self._cache.allocator.drain(), self._cache.end_step()
        if mapping:  # it may have mapped ahead
            self._cache.was_used = True
        return Step(
            decodes, chunks, preempted, images, mapping, pages, self.reread_bytes(), True, self._config.model
        )

    def reread_bytes(self) -> int:
        """To a few leading bits, so that a decode run outlasts a window's leaving a shared page."""
        if not (exact := self._cache.rereads.size_bytes):
            return 0
        dropped = max(0, exact.bit_length() - _REREAD_BITS)
        return exact >> dropped << dropped
