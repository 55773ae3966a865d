"""No overlap: live pages never share a byte, unless they are the same prefix."""

from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from jsim.policies.pages import prefix_length
from jsim.sim.invariants.stepper import Stepper
from jsim.timing.executor import Step


class _Piece(NamedTuple):
    """Of a page. Requests that share a prefix hold equal ones."""

    start: int
    stop: int
    group: int
    page: int
    content: object

    @property
    def name(self) -> str:
        return f"page {self.page} of group {self.group}"


class OverlapAudit(Stepper):
    def inspect(self, step: Step) -> None:
        pieces = set()
        for request, group, end, page in self.held():
            end = end or prefix_length(self.allocator.keys.item(page))  # a working state may be a checkpoint
            content = self.token(request, end - 1) if end else request
            for offset, length in self.extents(group, page):
                pieces.add(_Piece(offset, offset + length, group, page, content))
        for one, following in pairwise(sorted(pieces, key=itemgetter(0, 1))):
            if following.start < one.stop:
                raise AssertionError(f"{following.name} overlaps {one.name}")
