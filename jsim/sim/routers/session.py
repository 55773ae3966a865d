"""The session routing of vLLM's production-stack."""

from collections import deque
from random import Random

import numpy as np

from jsim.request import Request
from jsim.sim.routers.arrays import lowest_after
from jsim.sim.routers.base import Router


class Session(Router):
    """All turns of a conversation go to one replica, by a consistent hash and whatever the load.

    Args:
        window_s: A request outside any conversation goes to the replica that got the fewest in this time.
    """

    draws = False

    def __init__(self, *, window_s: float = 60.0) -> None:
        self._window_s, self._last = window_s, -1
        self._recent: deque[tuple[float, int]] = deque()

    def start(self) -> None:
        self._num_recent = np.zeros(self.replicas.count, np.int64)

    def route(self, request: Request) -> int:
        while self._recent and self._recent[0][0] < request.arrival_s - self._window_s:
            self._num_recent[self._recent.popleft()[1]] -= 1
        if request.conversation is None:
            replica = self._last = lowest_after(self._num_recent, self._last)
        else:
            replica = _jump_hash(request.conversation, self.replicas.count)
        self._recent.append((request.arrival_s, replica))
        self._num_recent[replica] += 1
        return replica


def _jump_hash(key: int, count: int) -> int:
    """Lamping and Veach's (2014). It is even, and one more replica moves only the keys that it takes."""
    draw, replica = Random(f"session/{key}").random, 0
    while (jump := int((replica + 1) / (1 - draw()))) < count:
        replica = jump
    return replica
