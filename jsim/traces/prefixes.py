"""From a request's block ids to its segments."""

from collections.abc import Hashable, MutableSequence, Sequence
from itertools import chain
from operator import eq, indexOf
from typing import Any

from jsim.request import Segment

Ids = MutableSequence[Any]
"""A list, or to save memory an `array`. One tree takes one of the two."""


class PrefixTree:
    """Names what prompts share with those seen before.

    An id counts only after the same ids, so it makes no difference whether a publisher chained its hashes.
    The blocks that a prompt is first to have form one segment, or lengthen the one whose end they follow:

        a b c       0 0 0
        a b c d e   0 0 0 0 0
        a b x y     0 0 1 1
    """

    def __init__(self) -> None:
        self._blocks: list[Ids] = []
        self._branches: dict[tuple[Hashable, int, Hashable], int] = {}  # (segment, depth, next id) -> segment

    def add(self, ids: Ids, block_size: int, num_tokens: int, scope: Hashable = None) -> list[Segment]:
        """Ids mean the same only within one scope."""
        return [(segment, min(depth * block_size, num_tokens)) for segment, depth in self.walk(ids, scope)]

    def walk(self, ids: Ids, scope: Hashable = None) -> list[Segment]:
        """As `add`, with the ends counted in ids."""
        path: list[Segment] = []
        parent, depth = scope, 0
        while rest := ids[depth:]:
            parent = segment = self._branches.setdefault((parent, depth, rest[0]), len(self._blocks))
            if segment == len(self._blocks):
                self._blocks.append(rest)
                depth = len(ids)
            else:
                depth += _follow(self._blocks[segment], rest)
            path.append((segment, depth))
        return path


def _follow(blocks: Ids, ids: Ids) -> int:
    """How many of `ids` lie in the segment. Ids that run past its end are appended to it."""
    common = indexOf(chain(map(eq, blocks, ids), [False]), False)
    if common < len(blocks):
        return common
    blocks += ids[common:]
    return len(ids)


def clipped(segments: Sequence[Segment], num_tokens: int) -> list[Segment]:
    """Those of the first so many tokens."""
    path = [each for each in segments if each[1] < num_tokens]
    return path + [(segment, num_tokens) for segment, _ in segments[len(path) : len(path) + 1]]
