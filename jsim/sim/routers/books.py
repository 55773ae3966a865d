"""A router's own counts of what it has sent to each replica. They are never out of date."""

import numpy as np

from jsim.request import Request
from jsim.sim.routers.arrays import Counts
from jsim.sim.routers.feed import Listener
from jsim.sim.routers.index import PrefixIndex
from jsim.sim.routers.prompts import Path, PromptSets, path_of
from jsim.units import ceil_div


class RequestsInFlight(Listener):
    def __init__(self, num_replicas: int) -> None:
        self.counts: Counts = np.zeros(num_replicas, np.int64)

    def routed(self, request: Request, replica: int) -> None:
        self.counts[replica] += 1

    def finished(self, request: Request, replica: int) -> None:
        self.counts[replica] -= 1


class PrefillTokens(Listener):
    """A prompt counts whole until its first token, less the hit that the index gave it."""

    def __init__(self, num_replicas: int, index: PrefixIndex | None) -> None:
        self.counts: Counts = np.zeros(num_replicas, np.int64)
        self._index = index
        self._booked: dict[Request, int] = {}

    def routed(self, request: Request, replica: int) -> None:
        self._booked[request] = request.prompt_len - (self._index.hit(request, replica) if self._index else 0)
        self.counts[replica] += self._booked[request]

    def prefilled(self, request: Request, replica: int) -> None:
        self.counts[replica] -= self._booked.pop(request)


class BlocksInFlight(Listener):
    """Of the prompts of the requests in flight. Shared blocks count once, and outputs not at all."""

    def __init__(self, num_replicas: int, block_size: int) -> None:
        self._sets, self._block_size = PromptSets(num_replicas), block_size

    def with_request(self, request: Request) -> Counts:
        """What each replica would have if the request went there."""
        path, blocks = self._prompt(request)
        return self._sets.blocks + blocks - self._sets.holders.matches(path, len(self._sets.blocks))

    def routed(self, request: Request, replica: int) -> None:
        self._sets.add(replica, *self._prompt(request))

    def finished(self, request: Request, replica: int) -> None:
        self._sets.remove(replica, *self._prompt(request))

    def _prompt(self, request: Request) -> tuple[Path, int]:
        tokens = request.prompt_len
        return path_of(request, tokens, self._block_size), ceil_div(tokens, self._block_size)
