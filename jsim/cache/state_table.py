"""One request's state in one page group, and its checkpoints."""

import numpy as np

from jsim.cache.group import Group
from jsim.cache.table import Table
from jsim.policies.pages import NO_PAGES, Pages
from jsim.step import Request


class StateTable(Table):
    """The request works in `working`. Its slots are held for one step each: the checkpoint that it resumes
    from, which that step copies in, and those that the step saves. Then they are left to the cache."""

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        super().__init__(group, request, hit_tokens, hit_pages)
        self.working: Pages = NO_PAGES
        self._hit_tokens = hit_tokens
        self._saving: list[int] = []

    def shortfall(self, upto: int) -> int:
        return super().shortfall(upto) + 1 - len(self.working)

    def extend(self, pages: Pages) -> int:
        if not len(self.working):
            self.working, pages = pages[:1].copy(), pages[1:]
        return super().extend(pages)

    def publish(self, upto: int) -> int:
        start, next_upto = self.public, super().publish(upto)
        self._saving += self.pages[start : self.public].tolist()
        self._group.unready.update(self._saving)
        return next_upto

    def _mark_saved(self) -> None:
        self._group.unready.difference_update(self._saving)
        self._saving.clear()

    def shed(self) -> Pages:
        if self._request.num_computed == self._hit_tokens:
            return NO_PAGES
        self._mark_saved()
        return super().shed()

    def next_shed(self) -> int:
        return max(self._hit_tokens + 1, super().next_shed())

    def release(self) -> Pages:
        self._mark_saved()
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
