"""Requests that hold pages on a replica and are in no batch, because their cache is on its way."""

from collections import deque

from jsim.cache.lookup import Hit
from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request


class Transfers:
    """The scheduler begins each, and the cluster says when it has ended. None is ever preempted.

    sending     runs | `hold`       ... `sent` | `release_sent`
    loading    waits | `begin_load` ... `loaded` | runs
    """

    def __init__(self, cache: KVCacheManager) -> None:
        self._cache = cache
        self.holding: dict[Request, Chunk] = {}
        """Each with its last token, for which it has its pages."""
        self.num_loading = 0
        """With those that are `loaded`. As in vLLM, they count as waiting."""
        self.begun: list[tuple[Request, int]] = []
        """Loads that the engine has yet to start, each with its bytes."""
        self.loaded: deque[Request] = deque()
        self.sent: list[Request] = []

    def hold(self, request: Request) -> None:
        """Keep of a finished request what its last token read, as its reader will compute that again."""
        end = request.num_computed
        request.num_computed -= 1
        self._cache.free_skipped(request)
        request.num_computed, self.holding[request] = end, Chunk(request, end - 1, end)

    def release_sent(self) -> None:
        for request in self.sent:
            del self.holding[request]
            self._cache.release(request, finished=True)
        self.sent.clear()

    def begin_load(self, request: Request, hit: Hit) -> None:
        """It loads only once. After a preemption it computes its prompt where it is."""
        self.begun.append((request, self._cache.begin_load(request, hit)))
        request.do_remote_prefill = False
        self.holding[request] = Chunk(request, request.num_computed, request.num_tokens)
        self.num_loading += 1

    def pop_loaded(self) -> Chunk:
        self.num_loading -= 1
        return self.holding.pop(self.loaded.popleft())
