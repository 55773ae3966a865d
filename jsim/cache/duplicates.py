"""Further pages with the same content.

Requests that compute the same prefix each keep their own page. As in vLLM a hit gets the oldest that
survives, so the others wait in line: a linked list for each slot, with the links in arrays.
"""

import numpy as np
from numpy.typing import NDArray

from jsim.policies.pages import Pages

Links = NDArray[np.int64]

NO_LINK = 0


class Duplicates:
    def __init__(self, num_pages: int) -> None:
        self._pages: Pages = np.zeros(1, np.int64)
        self._next: Links = np.zeros(1, np.int64)
        self._count = 1
        self._link_of = np.zeros(num_pages, np.int64)

    def append(self, tails: Links, pages: Pages) -> Links:
        """Put each page behind its tail, which may be `NO_LINK`. Returns the new tails."""
        links = np.arange(self._count, self._count + len(pages))
        self._count += len(pages)
        if self._count > len(self._pages):
            self._pages, self._next = (_grown(each, 2 * self._count) for each in (self._pages, self._next))
        self._pages[links] = pages
        self._next[tails] = self._link_of[pages] = links
        return links

    def pop(self, heads: Links) -> tuple[Pages, NDArray[np.bool_], Links]:
        """The first page of each line; whether it has not joined a line again since; and the new heads."""
        pages = self._pages[heads]
        return pages, self._link_of[pages] == heads, self._next[heads]


def _grown(links: Links, size: int) -> Links:
    grown = np.zeros(size, np.int64)
    grown[: len(links)] = links
    return grown
