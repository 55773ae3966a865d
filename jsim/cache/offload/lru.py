"""`lru`, as vLLM's connector has it."""

import numpy as np
from numpy.typing import NDArray

from jsim.cache.index import group_of
from jsim.cache.offload.blocks import HostBlocks
from jsim.cache.offload.lines import Lines, first_of
from jsim.cache.offload.policy import Marks, TierPolicy
from jsim.policies.pages import Pages, prefix_lengths
from jsim.request import Request


class TierLru(TierPolicy):
    """The blocks of the request that finished longest ago go first, from its end backwards.

    A request draws a rising stamp when it first comes across a block, and again when it finishes. A block has
    the latest stamp of those that used it. So a request that is under way ages from its start.
    """

    def __init__(self, blocks: HostBlocks) -> None:
        super().__init__(blocks)
        self._lines = Lines(blocks, self._places)

    def noted(self, request: Request, ids: Pages) -> None:
        stamp = self._lines.open(request)
        if len(ids):
            self._lines.add(request, ids[self._lines.stamp_of[ids] < stamp])

    def inserted(self, request: Request, ids: Pages) -> None:
        self._lines.add(request, ids)

    def closed(self, request: Request, ids: Pages, marks: Marks) -> None:
        self._lines.close(request, ids)
        self._lines.push(ids)

    def evict(self, amount: int) -> Pages:
        self._lines.remove(victims := first_of(self._lines.idle(), amount, self.blocks))
        return victims

    def _places(self, ids: Pages) -> NDArray[np.int64]:
        """Of one position, an unfinished request's first group goes first."""
        keys, num_groups = self.blocks.keys[ids], self.blocks.num_groups
        return prefix_lengths(keys) * num_groups - group_of(keys, num_groups)
