"""The batch under speculative decoding, in which each request advances by its own luck.

No two steps are alike, so none is skipped. But a decode needs none of the checks that a prefill does.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from jsim.cache.decode_pages import DecodePages
from jsim.cache.manager import KVCacheManager
from jsim.cache.offload.connector import Connector
from jsim.policies.full import FullAttention
from jsim.policies.kinds import policies_for
from jsim.policies.layer import LayerPolicy
from jsim.request import Chunk, Request
from jsim.sim.batching import BatchingScheduler
from jsim.sim.scheduler import Held, SchedulerConfig
from jsim.sim.token_log import TokenLog
from jsim.timing.executor import Decodes, Step


class DraftScheduler(BatchingScheduler):
    def __init__(
        self,
        cache: KVCacheManager,
        config: SchedulerConfig,
        on_finish: Callable[[Request], None],
        connector: Connector | None,
        token_log: TokenLog,
        pages: DecodePages,
    ) -> None:
        super().__init__(cache, config, on_finish, connector, token_log)
        self._pages, self._reading = pages, policies_for(cache.allocator.setup.groups)
        self._held: Held = (0, 0, 0, 0)
        self._accepted: Iterable[tuple[Request, int, int]] = ()
        """The batch's chunks in the latest step, less the tokens that will be rejected."""
        self._unlisted: deque[Iterable[tuple[Request, int, int]]] = deque()
        """The same, for each step in flight."""
        self._launched: tuple[list[Request], list[int], list[int]] = [], [], []
        """The batch in the latest step, with the starts and ends of what its pages were fitted to."""
        self._ending: list[Chunk] = []
        """What those hold whose last step is the latest."""

    def schedule(self) -> Step:
        self._cache.step += 1
        for chunk in self._ending:
            if chunk.request in self._members:
                self._leave(chunk.request)
                self.running[chunk.request], self._visited[chunk.request] = chunk, None
        self._fill_batch()
        if (step := self._make_step()).chunks or step.decodes.size:
            self._unlisted.append(self._accepted)
            self._num_spans += 1
        return step

    def update(self, step: Step) -> None:
        self._hand_out(self._unlisted.popleft())
        self._hand_out(step.chunks)

    def _held_by_batch(self) -> Held:
        return self._held if self._members else (0, 0, 0, 0)  # the last may have finished since

    def _can_join(self, request: Request) -> bool:
        last_start = self._final_len[request] - 2
        has_length = self._drafts.decode_end(request, last_start) == last_start + self._tokens_each
        return has_length and super()._can_join(request)

    def _stop(self, request: Request, *, finished: bool) -> None:
        if request in self._members:
            self._leave(request)
        super()._stop(request, finished=finished)

    def _schedule_running(self) -> None:
        if self._grow_batch():
            self._extend(list(self._visited))
        self._launch_batch()

    def _grow_batch(self) -> bool:
        """Returns False if some have to sit the step out."""
        holdings, tokens_each = self._cache.holdings, self._tokens_each
        for request in list(self._members):
            if holding := holdings.get(request):
                end = request.num_computed + request.num_in_flight + tokens_each
                if (
                    end <= holding.room
                    and request.num_computed < holding.free_at
                    and request.num_tokens < holding.publish_at
                ):
                    request.num_cacheable = request.num_tokens
                    continue
                while request in holdings and not self._pages.grow(request, holding, end):
                    if not self._make_room():
                        self._sit_out(request)
                        return False
        return True

    def _last_fitted(self, request: Request) -> Chunk:
        requests, computed, ends = self._launched
        if self._members[request] == self._num_spans:
            return self.running[request]
        return Chunk(request, computed[place := requests.index(request)], ends[place])

    def _launch_batch(self) -> None:
        requests, each = list(self._members), self._tokens_each
        computed = [request.num_computed for request in requests]
        starts = [request.num_computed + request.num_in_flight for request in requests]
        ends, accepted, self._ending = [start + each for start in starts], [], []
        for request, first, start, end in zip(requests, computed, starts, ends, strict=True):
            accepted.append(upto := self._drafts.accept(request, start, end))
            request.num_in_flight = upto - first
            if upto == self._final_len[request] - 1:
                self._ending.append(Chunk(request, first, end))
        self._accepted, self._launched = (
            zip(requests, starts, accepted, strict=True),
            (requests, computed, ends),
        )

        needed = sum(
            size * _total("needs", policy, requests, computed, ends)
            for size, policy in self._cache.pooled_layers
        )
        self._held = needed, 0, sum(ends), 0
        self._batch.decodes = decodes = self._decodes(requests, starts, ends)
        decodes.drafted = each - 1
        decodes.guesses = self._decodes(requests, starts, [start + 1 for start in starts])

    def _decodes(self, requests: Sequence[Request], starts: Sequence[int], ends: Sequence[int]) -> Decodes:
        reads = [_total("reads", policy, requests, starts, ends) for policy in self._reading]
        longest = None
        if requests and (
            self._batch.chunks or self.waiting or self.transfers.parked
        ):  # only beside a chunk does it matter
            place = min(range(len(ends)), key=lambda n: (-ends[n], requests[n].id))
            longest = Chunk(requests[place], starts[place], ends[place])
        return Decodes(len(requests), sum(ends), reads, (), longest)


def _total(
    what: str, kind: LayerPolicy, requests: Sequence[Request], starts: Sequence[int], ends: Sequence[int]
) -> int:
    """The entries that one layer `reads` or `needs` for these chunks."""
    if type(kind) is FullAttention:
        return sum(ends)
    return sum(map(getattr(type(kind), what), map(kind.of, requests), starts, ends))
