"""From a request's block ids to its segments."""

from collections.abc import Hashable, Sequence

from jsim.traces.trace import Segment


class PrefixTree:
    """Names what prompts share with those seen before.

    An id counts only after the same ids, so it makes no difference whether a publisher chained its hashes.
    The blocks that a prompt is first to have form one segment, or lengthen the one whose end they follow:

        a b c       0 0 0
        a b c d e   0 0 0 0 0
        a b x y     0 0 1 1
    """

    def __init__(self, block_size: int) -> None:
        self._block_size = block_size
        self._blocks: list[list[Hashable]] = []
        self._branches: dict[tuple[int, int, Hashable], int] = {}  # (segment, depth, next id) -> segment

    def add(self, ids: Sequence[Hashable], num_tokens: int) -> list[Segment]:
        path: list[Segment] = []
        segment, depth = -1, 0
        while depth < len(ids):
            segment = self._branches.setdefault((segment, depth, ids[depth]), len(self._blocks))
            if segment == len(self._blocks):
                self._blocks.append([])
            depth += _follow(self._blocks[segment], ids[depth:])
            path.append((segment, min(depth * self._block_size, num_tokens)))
        return path


def _follow(blocks: list[Hashable], ids: Sequence[Hashable]) -> int:
    """How many of `ids` lie in the segment. Ids that run past its end are appended to it."""
    for count, (block, wanted) in enumerate(zip(blocks, ids, strict=False)):
        if block != wanted:
            return count
    blocks += ids[len(blocks) :]
    return len(ids)
