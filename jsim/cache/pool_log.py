"""What the pool held in each step, for the ledger.

A row is logged when pages change hands. Pages that decodes take in bulk get one row for many steps, and the
steps between are interpolated:

    step      3   4   5   6   7
    takes         1       2   1        4 in one call
    held     10  11  11  13  14        only the first and the last are logged
"""

from collections.abc import Sequence
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from jsim.cache.manager import KVCacheManager

Ints = NDArray[np.int64]


class PoolLog:
    """It counts the steps of all the pool's caches, and each time that the server was idle as one more."""

    def __init__(self, caches: Sequence[KVCacheManager]) -> None:
        """One for each served model."""
        self._caches, self._usage = caches, caches[0].allocator.usage
        self._struct = Struct(f"{4 + len(self._usage())}q")
        self._pack = self._struct.pack
        self._rows = bytearray()
        """Each has a step, the takes in bulk so far, `slot_bytes`, the bytes reread and the `usage`."""
        self._counts: list[int] = []
        self._idles_before: list[int] = []
        """For each step in those, what makes it the log's number."""
        self._num_idles = self._num_taken = self._noted_step = 0
        self.note()  # takes are counted from the first row

    @property
    def size_bytes(self) -> int:
        return len(self._rows) + len(self._idles_before) * self._struct.size

    def note(self) -> int:
        """Log the pool as it is from the latest step on. Returns the log's number for that."""
        step, was_used = self._num_idles, False
        for cache in self._caches:
            step += cache.step
            if cache.was_used:
                cache.was_used, was_used = False, True
        if was_used:
            self._noted_step = step
            self._add_row()
        return step

    def note_idle(self) -> int:
        """The same, for the time until the next step."""
        self._num_idles += 1
        self._caches[0].was_used = True
        return self.note()

    def _add_row(self) -> None:
        slot_bytes = reread_bytes = 0
        for cache in self._caches:
            slot_bytes += cache.slot_bytes
            reread_bytes += cache.rereads.size_bytes
        self._rows += self._pack(self._noted_step, self._num_taken, slot_bytes, reread_bytes, *self._usage())

    def expect_takes(self, counts: list[int]) -> None:
        """Of those about to be made in bulk: a step of the cache's and how many it had, over and over."""
        self._counts += counts
        self._idles_before += [self._num_idles] * (len(counts) // 2)

    def note_takes(self, count: int) -> None:
        """So many of them have been made, each with the same effect."""
        self._num_taken += count
        self._add_row()

    def drain(self, steps: Ints) -> tuple[Ints, NDArray[np.float64]]:
        """These steps and all in which the pool changed, in order; and a column of the pool for each.

        The log keeps only its last row. No take may be due.
        """
        rows = np.frombuffer(self._rows, np.int64).reshape(-1, self._struct.size // 8).T
        # A router's look at the pool leaves a row that says nothing new, and may precede takes that are due.
        rows = rows[:, np.append(True, np.diff(rows[1:]).any(axis=0))]
        noted_steps, noted_takes, pools = rows[0], rows[1], rows[2:].astype(float)
        take_steps, counts = np.array(self._counts, np.int64).reshape(-1, 2).T
        take_steps += np.array(self._idles_before, np.int64)
        steps = np.sort(np.concatenate((steps, noted_steps, take_steps)), kind="stable")
        steps = steps[np.append(True, steps[1:] != steps[:-1])]

        takes = np.append(noted_takes[0], counts).cumsum()[take_steps.searchsorted(steps, "right")]
        by_step, by_takes = noted_steps.searchsorted(steps, "right"), noted_takes.searchsorted(takes, "right")
        row = np.minimum(by_step, by_takes) - 1
        each_take = np.diff(pools, append=0) / np.maximum(1, np.diff(noted_takes, append=0))
        columns = pools[:, row] + each_take[:, row] * (takes - noted_takes[row])

        self._rows = self._rows[-self._struct.size :]
        self._counts, self._idles_before = [], []
        return steps, columns
