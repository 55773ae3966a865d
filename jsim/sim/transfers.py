"""Requests that hold pages on a replica and are in no batch, because their cache is on its way."""

from collections.abc import Sequence
from heapq import heappop, heappush
from operator import add, sub
from typing import Any

from jsim.cache.loads import Loads
from jsim.cache.lookup import Hit
from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request

Entry = tuple[Any, int, Request]
"""A request in a heap: by its policy's order, and then by what settles a tie."""


class Totals:
    """Of a row of numbers for each request. Hundreds may be parked, and every step asks."""

    def __init__(self, width: int) -> None:
        self.sums = [0] * width
        self._rows: dict[Request, Sequence[int]] = {}

    def set(self, request: Request, row: Sequence[int]) -> None:
        self.drop(request)
        self._rows[request], self.sums = row, list(map(add, self.sums, row))

    def drop(self, request: Request) -> None:
        if row := self._rows.pop(request, None):
            self.sums = list(map(sub, self.sums, row))


class Transfers:
    """The scheduler begins each, and is told when it has ended.

    sending     runs | `hold` ... `sent` | `release_sent`
    loading    waits | `park` ... `end_load` | `loaded` | runs
    """

    def __init__(self, cache: KVCacheManager) -> None:
        self._cache, self._loads = cache, Loads(cache)
        self.holding: dict[Request, Chunk] = {}
        """Each with the tokens for which it has its pages."""
        self.held = Totals(2)
        """The bytes that those need, and their tokens."""
        self.parked: dict[Request, Entry] = {}
        """Those that load, or are `loaded`. As in vLLM, they count as waiting."""
        self.remaining = Totals(len(cache.groups))
        """The pages of each group that those have yet to take for their prompts."""
        self.loaded: list[Entry] = []
        """A heap."""
        self.begun: list[tuple[Request, int]] = []
        """Loads from a prefill replica that the engine has yet to start, each with its bytes."""
        self.sent: list[Request] = []

    def hold(self, request: Request) -> None:
        """Keep of a finished request what its last token read, as its reader will compute that again."""
        end = request.num_computed
        request.num_computed -= 1
        self._cache.free_skipped(request)
        request.num_computed, self.holding[request] = end, Chunk(request, end - 1, end)
        self.recount(request)

    def recount(self, request: Request) -> None:
        """One that is `holding` is new here, or its tokens or its tables have changed."""
        chunk = self.holding[request]
        self.held.set(request, (self._cache.needed_bytes(chunk), chunk.end))
        if request in self.parked:
            self.remaining.set(request, self._loads.remaining(request))

    def release_sent(self) -> None:
        for request in self.sent:
            del self.holding[request]
            self.held.drop(request)
            self._cache.release(request, finished=True)
        self.sent.clear()

    def begin_remote_load(self, request: Request, hit: Hit) -> None:
        """It has room for its last token too. After a preemption it computes its prompt where it is."""
        request.cached_tokens = hit.tokens
        num_shared, tables = self._loads.begin(request, hit, request.num_tokens), self._cache.tables(request)
        size_bytes = sum(table.loaded_bytes(own) for table, own in zip(tables, num_shared, strict=True))
        self.begun.append((request, size_bytes))
        request.do_remote_prefill = False

    def park(self, entry: Entry, upto: int) -> None:
        """A request has pages for so many tokens, which are being loaded."""
        self.parked[request := entry[-1]] = entry
        self.holding[request] = Chunk(request, request.num_computed, upto)
        self.recount(request)

    def end_load(self, request: Request) -> None:
        heappush(self.loaded, self.parked[request])

    def unpark_first(self) -> Chunk:
        return self._unpark(heappop(self.loaded)[-1])

    def unpark_last(self) -> Chunk:
        self.loaded.sort()
        return self._unpark(self.loaded.pop()[-1])

    def _unpark(self, request: Request) -> Chunk:
        del self.parked[request]
        self.held.drop(request)
        self.remaining.drop(request)
        return self.holding.pop(request)
