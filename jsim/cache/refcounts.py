"""Reference counts over pages."""

import numpy as np
from numpy.typing import NDArray

from jsim.policies.pages import Pages

# NumPy takes as long to convert a 1 as to subtract it from a prompt's counts.
_ZERO, _ONE = np.array(0, np.int32), np.array(1, np.int32)


class RefCounts:
    def __init__(self, num_pages: int) -> None:
        self._counts = np.zeros(num_pages, np.int32)
        self._count_of = self._counts.data
        self.surplus = 0
        """References beyond the first, summed over pages."""

    def referenced(self, pages: Pages) -> NDArray[np.bool_]:
        return self._counts[pages].astype(np.bool_)

    def unreferenced(self, pages: Pages) -> Pages:
        return pages[np.logical_not(self._counts[pages])]

    def start(self, pages: Pages) -> None:
        """Count the first reference to pages that had none."""
        self._counts[pages] = _ONE

    def add(self, pages: Pages) -> None:
        counts = self._counts[pages]
        self.surplus += int(np.count_nonzero(counts))
        self._counts[pages] = counts + _ONE

    def drop(self, pages: Pages) -> Pages:
        """Returns those left with no reference."""
        if not self.surplus:
            self._counts[pages] = _ZERO
            return pages
        counts = self._counts[pages]
        counts -= _ONE
        self._counts[pages] = counts
        last: Pages = pages[np.logical_not(counts)]
        self.surplus -= len(pages) - len(last)
        return last

    def drop_one(self, page: int) -> bool:
        """Returns whether that was its last reference."""
        self._count_of[page] = left = self._count_of[page] - 1
        if left:
            self.surplus -= 1
        return not left
