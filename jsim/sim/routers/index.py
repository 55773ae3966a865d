"""The contract of a prefix index."""

from abc import abstractmethod
from collections.abc import Callable
from random import Random

import numpy as np

from jsim.request import Request
from jsim.sim.routers.arrays import Counts, Scores, highest
from jsim.sim.routers.feed import Listener
from jsim.units import NEVER


def weighted(on_gpu: Counts | int, with_host: Counts | int, cpu_weight: float) -> Counts:
    """The GPU's hit, and a share of what the host adds to it."""
    return np.asarray(on_gpu + np.rint(cpu_weight * np.maximum(0, with_host - on_gpu)), np.int64)


class PrefixIndex(Listener):
    """How much of a prompt a router takes to be cached on each replica: in tokens, of whole blocks.

    Those that are only in a replica's host tier count for the share that the index was made with.
    """

    def __init__(self, num_replicas: int, random: Random, block_size: int, max_tokens: int = NEVER) -> None:
        self._num_replicas, self._random = num_replicas, random
        self._block_size, self._max_tokens = block_size, max_tokens

    def indexed_tokens(self, request: Request) -> int:
        """The most that it could find of this prompt."""
        return min(request.prompt_len, self._max_tokens) // self._block_size * self._block_size

    @abstractmethod
    def hits(self, request: Request) -> Counts: ...

    @abstractmethod
    def hit(self, request: Request, replica: int) -> int: ...

    def best(self, request: Request, score: Callable[[Counts], Scores | Counts]) -> int:
        """The replica with the highest `score(hits)`, and of equals any. It can be faster than `hits`.

        A replica's score must depend on no other's hit, and must not fall as its own grows.
        """
        return highest(score(self.hits(request)), self._random)
