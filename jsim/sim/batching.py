"""Schedulers that make the same steps, and do not list the requests that only decode one by one.

running:   | the batch: past their prompts, and given to the executor as totals | visited as usual |
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request
from jsim.sim.scheduler import Held, Scheduler, SchedulerConfig
from jsim.sim.token_log import TokenLog
from jsim.timing.executor import Step

if TYPE_CHECKING:
    from jsim.cache.offload.connector import Connector


class BatchingScheduler(Scheduler, ABC):
    def __init__(
        self,
        cache: KVCacheManager,
        config: SchedulerConfig,
        on_finish: Callable[[Request], None],
        connector: "Connector | None",
        token_log: TokenLog,
    ) -> None:
        """The `token_log` is told of the batch's tokens, which are in no step's chunks."""
        super().__init__(cache, config, on_finish, connector)
        setup = cache.allocator.setup
        self._token_log, self._lag = token_log, setup.max_concurrent_batches - 1
        self._tokens_each = 1 + setup.num_speculative_tokens
        is_clipped = 0 < setup.long_prefill_token_threshold < self._tokens_each
        is_mixed = self._policy.mixed_batches
        self._max_batch = (
            setup.max_num_batched_tokens // self._tokens_each if is_mixed and not is_clipped else 0
        )
        self._num_spans = 0
        self._members: dict[Request, int] = {}
        """Of the batch, in running order, each with the number of its first span there."""
        self._visited: dict[Request, None] = {}

    def _held_by_running(self) -> Held:
        held = self._held_by_batch()
        return (
            self._with_chunks(held, map(self.running.__getitem__, self._visited)) if self._visited else held
        )

    @abstractmethod
    def _held_by_batch(self) -> Held: ...

    @abstractmethod
    def _last_fitted(self, request: Request) -> Chunk:
        """What `running` would have for a member, if it were kept up to date."""

    def _unlisted_tokens(self) -> int:
        return len(self._members) * self._tokens_each

    def _make_step(self) -> Step:
        step = super()._make_step()
        for chunk in step.chunks:
            self._visited[chunk.request] = None
        return step

    def _fill_batch(self) -> None:
        """From the front of the visited, so that the running order stays."""
        while self._visited and len(self._members) < self._max_batch:
            if not self._can_join(request := next(iter(self._visited))):
                return
            self._join(request)

    def _can_join(self, request: Request) -> bool:
        start = request.num_computed + request.num_in_flight
        return (
            request.prefill_len <= start < self._final_len[request] - 1
            and request.num_in_flight >= self._lag
            and (not self._connector or self._connector.has_offered_all(request))
        )

    def _join(self, request: Request) -> None:
        del self._visited[request]
        self._members[request] = self._num_spans

    def _leave(self, request: Request) -> None:
        if (first := self._members.pop(request)) < self._num_spans:
            self._token_log.add(request, first, self._num_spans - 1)

    def _withdraw(self, request: Request) -> None:
        """A member is not in the step that is being made after all."""
        self._batch.budget += self._tokens_each
        self._leave(request)

    def _preempt(self, victim: Request) -> None:
        if victim in self._members:
            self._withdraw(victim)
        super()._preempt(victim)

    def _sit_out(self, request: Request) -> None:
        if request in self._members:
            members = list(self._members)
            for each in (members := members[members.index(request) :]):
                self.running[each] = self._last_fitted(each)
                self._withdraw(each)
            self._visited = dict.fromkeys(members) | self._visited
        super()._sit_out(request)

    def _stop(self, request: Request, *, finished: bool) -> None:
        self._visited.pop(request, None)
        super()._stop(request, finished=finished)
