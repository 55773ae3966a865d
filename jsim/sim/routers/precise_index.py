"""The index that replicas' events keep: a block is in it from when it is computed until it is evicted."""

from collections.abc import Callable, Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

from jsim.cache.manager import KVCacheManager
from jsim.request import Request
from jsim.sim.routers.arrays import Counts, Scores, highest
from jsim.sim.routers.index import PrefixIndex
from jsim.sim.routers.prompts import Holders, Path, path_of


class PreciseIndex(PrefixIndex):
    """An event for each block would cost more than the rest of the simulation.

    So it keeps only what each replica has ever computed. That bounds a hit from above, and the replica's own
    cache is asked what is left of it, wherever the answer could change the choice.
    """

    def __init__(self, caches: Sequence[Sequence[KVCacheManager]], random: Random, block_size: int) -> None:
        super().__init__(len(caches), random, block_size)
        self._caches, self._computed = caches, Holders()
        # Each replica's last answer is kept until it computes something, for a prefix that all have seen.
        self._asked_segment, self._asked_blocks, self._answer = np.zeros((3, len(caches)), np.int64)
        self._may_shrink = np.zeros(len(caches), bool)
        """No answer can grow until then. It can shrink only if it has idle pages, and others decode."""

    def computed(self, request: Request, replica: int, tokens: int) -> None:
        self._asked_blocks[replica] = 0
        for segment, end in path_of(request, tokens, self._block_size):
            holders = self._computed.setdefault(segment, {})
            holders[replica] = max(end, holders.get(replica, 0))

    def hits(self, request: Request) -> Counts:
        blocks, is_open = self._bounds(path := self._path(request))
        for replica in np.flatnonzero(is_open).tolist():
            blocks[replica] = self._look_up(request, path, replica)
        return blocks * self._block_size

    def hit(self, request: Request, replica: int) -> int:
        return self._look_up(request, self._path(request), replica) * self._block_size

    def best(self, request: Request, score: Callable[[Counts], Scores | Counts]) -> int:
        blocks, is_open = self._bounds(path := self._path(request))
        while is_open[replica := highest(score(blocks * self._block_size), self._random)]:
            if (found := self._look_up(request, path, replica)) >= blocks[replica]:
                break
            blocks[replica], is_open[replica] = found, False
        return replica

    def _path(self, request: Request) -> Path:
        """A hit leaves a token to compute."""
        return path_of(request, request.prompt_len - 1, self._block_size)

    def _bounds(self, path: Path) -> tuple[Counts, NDArray[np.bool_]]:
        """The most blocks that each replica can have, and whether it may have fewer."""
        blocks = self._computed.matches(path, self._num_replicas)
        is_open = blocks > 0
        if (asked := np.flatnonzero(is_open & (blocks == self._asked_blocks))).size:
            segments, ends = np.array(path).T
            asked = asked[segments[ends.searchsorted(blocks[asked])] == self._asked_segment[asked]]
            blocks[asked], is_open[asked] = self._answer[asked], self._may_shrink[asked]
        return blocks, is_open

    def _look_up(self, request: Request, path: Path, replica: int) -> int:
        """A cache also has the pages of steps that are still under way, which the bound leaves out."""
        if not (bound := self._computed.match(path, replica)):
            return 0
        hit = self._caches[replica][request.model].lookup(request)
        self._asked_segment[replica] = request.segment_of(bound * self._block_size)
        self._asked_blocks[replica] = bound
        self._answer[replica] = found = min(bound, hit.tokens // self._block_size)
        self._may_shrink[replica] = any(each.holdings for each in self._caches[replica]) and any(
            map(len, hit.idle)
        )
        return found
