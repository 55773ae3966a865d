"""One request's state in one page group, and its checkpoints."""

import numpy as np

from jsim.cache.group import Group
from jsim.cache.table import Table
from jsim.policies.pages import NO_PAGES, Pages
from jsim.step import Request
from jsim.units import NEVER


class StateTable(Table):
    """The request works in `working`. Its slots are held for one step each: the checkpoint that it resumes
    from, which that step copies in, and those that the step saves. Then they are left to the cache."""

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        super().__init__(group, request, hit_tokens, hit_pages)
        self.working: Pages = NO_PAGES
        self._hit_tokens = hit_tokens

    def shortfall(self, upto: int) -> int:
        return super().shortfall(upto) + 1 - len(self.working)

    def extend(self, pages: Pages) -> int:
        if not len(self.working):
            self.working, pages = pages[:1].copy(), pages[1:]
        return super().extend(pages)

    def publish(self, upto: int) -> int:
        """Nothing, yet: unlike keys and values, a state is not ready for others within its own step."""
        return NEVER

    def shed(self) -> Pages:
        if self._request.num_computed == self._hit_tokens:
            return NO_PAGES
        super().publish(self._request.num_computed)
        return super().shed()

    def next_shed(self) -> int:
        return max(self._hit_tokens + 1, super().next_shed())

    def release(self) -> Pages:
        super().publish(self._request.num_computed)
        return np.concatenate((self.working, super().release()))

    def stale(self) -> Pages:
        """The latest checkpoint, if it has been left to the cache and is still there."""
        slot = self.end - 1
        if (
            slot < 0
            or slot >= self.first
            or not self._group.index.holds(self._request, slot, self.pages[slot])
        ):
            return NO_PAGES
        return self._group.holders.unreferenced(self.pages[slot : self.end])
