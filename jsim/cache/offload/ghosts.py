"""A ghost list: the keys of blocks that were evicted, and no data."""

import numpy as np
from numpy.typing import NDArray

from jsim.policies.pages import NO_KEY, NO_PAGES, Keys, Pages, content_of, join

_SCAN = 2048
_FEW = 4


class Ghosts:
    """A log of keys, from the oldest. One that is removed leaves a gap, until the log is full."""

    def __init__(self) -> None:
        self.size_bytes = 0
        """Of the blocks that it stands for."""
        self._keys: Keys = NO_PAGES
        self._sizes: NDArray[np.int64] = NO_PAGES
        self._head = self._tail = 0
        self._places: dict[int, Pages] = {}
        """By content: where in the log its keys are, or were."""

    def push(self, keys: Keys, sizes: NDArray[np.int64]) -> None:
        """Keys that it does not have."""
        if not (count := len(keys)):
            return
        if self._tail + count > len(self._keys):
            self._make_room(count)
        start, self._tail = self._tail, self._tail + count
        self._keys[start : self._tail], self._sizes[start : self._tail] = keys, sizes
        self.size_bytes += int(sizes.sum())
        for content, which in _by_content(keys):
            self._places[content] = np.concatenate((self._places.get(content, NO_PAGES), which + start))

    def may_have(self, keys: Keys) -> bool:
        """Whether it has had any of their contents."""
        return bool(self.size_bytes and len(keys)) and not self._places.keys().isdisjoint(_contents(keys))

    def take(self, keys: Keys) -> NDArray[np.int64]:
        """Remove those that it has. Returns the bytes of each key's block, or 0 if it was not here."""
        sizes = np.zeros(len(keys), np.int64)
        if self.size_bytes and len(keys):
            known = [self._places[each] for each in _contents(keys) if each in self._places]
            places = join(known)
            if len(places := places[self._keys[places] != NO_KEY]):
                _, which, found = np.intersect1d(keys, self._keys[places], True, return_indices=True)
                sizes[which] = self._sizes[places[found]]
                self._remove(places[found])
        return sizes

    def cut_to(self, size_bytes: int) -> None:
        """Drop the oldest."""
        while (excess := self.size_bytes - size_bytes) > 0:
            freed = self._sizes[self._head : min(self._tail, self._head + _SCAN)].cumsum()
            stop = self._head + min(len(freed), int(freed.searchsorted(excess)) + 1)
            self._remove(slice(self._head, stop))
            self._head = stop

    def _remove(self, places: Pages | slice) -> None:
        self.size_bytes -= int(self._sizes[places].sum())
        self._keys[places], self._sizes[places] = NO_KEY, 0

    def _make_room(self, count: int) -> None:
        live = self._keys != NO_KEY
        keys, sizes = self._keys[live], self._sizes[live]
        self._keys, self._sizes = np.zeros((2, 2 * (len(keys) + count)), np.int64)
        self._head = self._tail = self.size_bytes = 0
        self._places.clear()
        self.push(keys, sizes)


def _starts(contents: NDArray[np.int64]) -> list[int]:
    """Of the runs of equal ones."""
    return [0, *((contents[1:] != contents[:-1]).nonzero()[0] + 1).tolist()]


def _contents(keys: Keys) -> set[int]:
    contents = content_of(keys)
    return set(map(contents.item, _starts(contents)))


def _by_content(keys: Keys) -> list[tuple[int, Pages]]:
    """Runs of keys of one content, each with their indices. Groups that take turns are sorted first."""
    starts, order = _starts(contents := content_of(keys)), np.arange(len(keys))
    if len(starts) > _FEW:
        starts = _starts(contents := contents[(order := contents.argsort(kind="stable"))])
    stops = [*starts[1:], len(keys)]
    return [(contents.item(start), order[start:stop]) for start, stop in zip(starts, stops, strict=True)]
