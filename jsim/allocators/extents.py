"""Contiguous ranges of a pool, handed out whole."""

from bisect import bisect
from collections.abc import Iterator


class FreeRanges:
    """First fit, with neighbours merged. Sizes and offsets are in pages."""

    def __init__(self, size: int) -> None:
        self.gaps = [range(size)]

    def rounded(self, size: int) -> int:
        """What a range of that size takes up."""
        return size

    def find(self, size: int) -> int | None:
        """Where a range of a rounded size would go."""
        return next((gap.start for gap in self.gaps if len(gap) >= size), None)

    def usable(self, size: int) -> int:
        """The pages in gaps that such a range would fit."""
        return sum(len(gap) for gap in self.gaps if len(gap) >= size)

    def take(self, taken: range) -> None:
        place = bisect(self.gaps, taken.start, key=lambda gap: gap.start) - 1
        gap = self.gaps[place]
        self.gaps[place : place + 1] = filter(
            None, (range(gap.start, taken.start), range(taken.stop, gap.stop))
        )

    def put(self, freed: range) -> None:
        gaps, start, stop = self.gaps, freed.start, freed.stop
        first = last = bisect(gaps, start, key=lambda gap: gap.start)
        if first and gaps[first - 1].stop == start:
            first, start = first - 1, gaps[first - 1].start
        if last < len(gaps) and gaps[last].start == stop:
            last, stop = last + 1, gaps[last].stop
        gaps[first:last] = [range(start, stop)]


class Buddies(FreeRanges):
    """A range is a power of two, aligned to its size, split off the smallest free block that has it."""

    def rounded(self, size: int) -> int:
        return 1 << (size - 1).bit_length()

    def find(self, size: int) -> int | None:
        best = min((block for block in self._blocks() if len(block) >= size), key=len, default=None)
        return None if best is None else best.start

    def usable(self, size: int) -> int:
        return sum(len(block) for block in self._blocks() if len(block) >= size)

    def _blocks(self) -> Iterator[range]:
        for gap in self.gaps:
            start = gap.start
            while start < gap.stop:
                largest = 1 << (gap.stop - start).bit_length() - 1
                size = min(largest, start & -start or largest)
                yield range(start, start + size)
                start += size
