"""What the tier tells the policy that chooses its victims."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from jsim.cache.offload.blocks import HostBlocks
from jsim.policies.pages import Keys, Pages
from jsim.request import Request

Marks = NDArray[np.uint8]
"""For each of some blocks, the sum of what one request has done with it. They outlast a preemption."""

NOTED, MISSED, INSERTED, REUSED = (np.uint8(1 << bit) for bit in range(4))
"""It has offered or loaded the block; found it absent; stored it; and found it there without storing it."""


class TierPolicy(ABC):
    """An offer calls `missed`, `noted`, `evict` and `inserted`, in that order, and a load calls `noted`.

    Arrays go group by group, and within a group from the start of the request.
    """

    heeds_misses = False
    """Whether to call `missed`."""

    def __init__(self, blocks: HostBlocks) -> None:
        self.blocks = blocks

    def missed(self, request: Request, keys: Keys) -> None:
        """The request finds these absent, each for the first time."""

    @abstractmethod
    def noted(self, request: Request, ids: Pages) -> None:
        """It has come across some blocks for the first time. These, perhaps none, are in the tier."""

    @abstractmethod
    def evict(self, amount: int) -> Pages:
        """Idle blocks that come to at least so many bytes, which there are. They still have their keys."""

    @abstractmethod
    def inserted(self, request: Request, ids: Pages) -> None:
        """These have their keys, and are locked until they have been stored."""

    @abstractmethod
    def closed(self, request: Request, ids: Pages, marks: Marks) -> None:
        """It has finished. These are the blocks in the tier that it noted, from its end backwards."""

    def enqueue(self, request: Request) -> None:
        """A request has arrived or been preempted, and waits."""

    def begin(self, request: Request) -> None:
        """It has been given pages."""

    def end(self, request: Request, *, finished: bool) -> None:
        """It has given them up, or has been dropped from the queue."""
