"""Speculative decoding: how many tokens a draft proposes, and how many of them the target accepts."""

from collections.abc import Mapping
from random import Random

from jsim.cache.manager import KVCacheManager
from jsim.request import Chunk, Request


class Drafts:
    """Each draft token is accepted with one probability, until the first is not.

    A request draws from a stream of its own, so it has the same luck under every allocator. The draw is made
    as the step is launched, so that a second step in flight starts where the first really ends.
    """

    def __init__(
        self, cache: KVCacheManager, final_len: Mapping[Request, int], acceptance_rate: float, seed: int
    ) -> None:
        self.count = cache.allocator.setup.num_speculative_tokens
        self._longest = min(cache.allocator.setup.max_model_len, cache.longest_request)
        self._final_len, self._rate, self._seed = final_len, acceptance_rate, seed
        self._streams: dict[Request, Random] = {}
        self._accepted_ends: dict[tuple[Request, int], int] = {}

    def decode_end(self, request: Request, start: int) -> int:
        """A decode's own token, and as many of the draft's as the request has length for."""
        return max(start + 1, min(start + 1 + self.count, self._longest + request.text_start))

    def verify(self, chunk: Chunk) -> int:
        """Where a chunk that is being launched ends, less the tokens that will be rejected."""
        request, start, end = chunk
        if start < request.prefill_len:
            return end
        self._accepted_ends[request, start] = accepted = self.accept(request, start, end)
        return accepted

    def accept(self, request: Request, start: int, end: int) -> int:
        """Draw how far a decode gets."""
        if request not in self._streams:
            self._streams[request] = Random(f"{self._seed}/{request.id}")
        draw, accepted, last = self._streams[request].random, start + 1, self._final_len[request] - 1
        while accepted < end and draw() < self._rate:
            accepted += 1
        return accepted if accepted < last else last

    def confirm(self, request: Request, start: int, end: int) -> int:
        """What `verify` answered for a chunk that has now run."""
        return self._accepted_ends.pop((request, start), end)

    def forget(self, request: Request) -> None:
        self._streams.pop(request, None)
