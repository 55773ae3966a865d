"""Reference counts over pages."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jsim.policies.pages import Pages

# NumPy takes as long to convert a 1 as to subtract it from a prompt's counts.
_ONE = np.array(1, np.int32)


@dataclass(slots=True)
class Rereads:
    """What the running requests share: a page's bytes for each reader of it beyond the first."""

    size_bytes: int = 0


class RefCounts:
    def __init__(self, num_pages: int, rereads: Rereads, page_bytes: int) -> None:
        """Each reference beyond a page's first adds so many bytes to the `rereads`."""
        self._counts = np.zeros(num_pages, np.int32)
        self._count_of = self._counts.data
        self._rereads, self._page_bytes = rereads, page_bytes

    def referenced(self, pages: Pages) -> NDArray[np.bool_]:
        return self._counts[pages].astype(np.bool_)

    def unreferenced(self, pages: Pages) -> Pages:
        return pages[np.logical_not(self._counts[pages])]

    def start(self, pages: Pages) -> None:
        """Count the first reference to pages that had none."""
        self._counts[pages] = _ONE

    def add(self, pages: Pages) -> None:
        counts = self._counts[pages]
        self._rereads.size_bytes += int(np.count_nonzero(counts)) * self._page_bytes
        self._counts[pages] = counts + _ONE

    def drop(self, pages: Pages) -> Pages:
        """Returns those left with no reference."""
        self._counts[pages] = counts = self._counts[pages] - _ONE
        if not (num_shared := int(np.count_nonzero(counts))):
            return pages
        self._rereads.size_bytes -= num_shared * self._page_bytes
        last: Pages = pages[np.logical_not(counts)]
        return last

    def drop_one(self, page: int) -> bool:
        """Returns whether that was its last reference."""
        self._count_of[page] = left = self._count_of[page] - 1
        if left:
            self._rereads.size_bytes -= self._page_bytes
        return not left
