"""The index that replicas' events keep: a block is in it from when it is computed until it is evicted."""

from collections.abc import Callable, Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

from jsim.request import Request
from jsim.sim.routers.arrays import Counts, Scores, highest
from jsim.sim.routers.index import PrefixIndex, weighted
from jsim.sim.routers.prompts import Holders, Path, path_of
from jsim.sim.served_model import ServedModel


class PreciseIndex(PrefixIndex):
    """An event for each block would cost more than the rest of the simulation.

    So it keeps only what each replica has ever computed. That bounds a hit from above, and the replica's own
    cache is asked what is left of it, wherever the answer could change the choice. A block in
    a host tier is in the index from when its store ends.
    """

    def __init__(
        self, replicas: Sequence[Sequence[ServedModel]], random: Random, block_size: int, cpu_weight: float
    ) -> None:
        super().__init__(len(replicas), random, block_size)
        self._replicas, self._cpu_weight, self._computed = replicas, cpu_weight, Holders()
        # Each replica's last answer is kept until it computes something, for a prefix that all have seen.
        self._asked_segment, self._asked_blocks, self._answer = np.zeros((3, len(replicas)), np.int64)
        self._may_shrink = np.zeros(len(replicas), bool)
        """No answer can grow until then. It can shrink only if it has idle pages, and others decode."""

    def computed(self, request: Request, replica: int, tokens: int) -> None:
        self._asked_blocks[replica] = 0
        for segment, end in path_of(request, tokens, self._block_size):
            holders = self._computed.setdefault(segment, {})
            holders[replica] = max(end, holders.get(replica, 0))

    def hits(self, request: Request) -> Counts:
        tokens, is_open = self._bounds(path := self._path(request))
        for replica in np.flatnonzero(is_open).tolist():
            tokens[replica] = self._look_up(request, path, replica)
        return tokens

    def hit(self, request: Request, replica: int) -> int:
        return self._look_up(request, self._path(request), replica)

    def best(self, request: Request, score: Callable[[Counts], Scores | Counts]) -> int:
        tokens, is_open = self._bounds(path := self._path(request))
        while is_open[replica := highest(score(tokens), self._random)]:
            if (found := self._look_up(request, path, replica)) >= tokens[replica]:
                break
            tokens[replica], is_open[replica] = found, False
        return replica

    def _path(self, request: Request) -> Path:
        """A hit leaves a token to compute."""
        return path_of(request, request.prompt_len - 1, self._block_size)

    def _bounds(self, path: Path) -> tuple[Counts, NDArray[np.bool_]]:
        """The most tokens that each replica can have, and whether it may have fewer."""
        blocks = self._computed.matches(path, self._num_replicas)
        is_open = blocks > 0
        if (asked := np.flatnonzero(is_open & (blocks == self._asked_blocks))).size:
            segments, ends = np.array(path).T
            asked = asked[segments[ends.searchsorted(blocks[asked])] == self._asked_segment[asked]]
            blocks[asked], is_open[asked] = self._answer[asked], self._may_shrink[asked]
        return blocks * self._block_size, is_open

    def _look_up(self, request: Request, path: Path, replica: int) -> int:
        """A cache also has the pages of steps that are still under way, which the bound leaves out."""
        if not (bound := self._computed.match(path, replica)):
            return 0
        model, size = self._replicas[replica][request.model], self._block_size
        hit = model.cache.lookup(request)
        found = min(bound, hit.tokens // size)
        if model.connector:  # whose copies change the answer between steps, so that none is kept
            if found == bound or not self._cpu_weight:
                return found * size
            with_host = min(bound, model.connector.stored_tokens(request, hit) // size)
            return int(weighted(found * size, with_host * size, self._cpu_weight))
        self._asked_segment[replica] = request.segment_of(bound * size)
        self._asked_blocks[replica], self._answer[replica] = bound, found
        is_busy = any(each.cache.holdings for each in self._replicas[replica])
        self._may_shrink[replica] = is_busy and any(map(len, hit.idle))
        return found * size
