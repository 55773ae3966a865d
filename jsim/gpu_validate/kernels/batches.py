"""What kernels are told of one step. Its tokens are packed, one sequence after another."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from jsim.gpu_validate.staging import Staging
from jsim.units import ceil_div

Ints = NDArray[np.int64]

CONVOLUTION_TILE = 16


def counting(counts: Ints) -> tuple[Ints, Ints]:
    """For so many items of each owner, each item's owner and number: 2 0 3 -> (0 0 2 2 2), (0 1 0 1 2)."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


class Reads(NamedTuple):
    """Who attends to what. Keys are numbered from the first page in their sequence's row of `table`."""

    table: Tensor
    starts: Ints
    """Each sequence's first query, and then their total."""
    first: Ints
    stop: Ints
    """A query sees the keys from its `first` up to its `stop`. In a sequence neither ever falls."""
    spans: Ints
    """Rows of (sequence, start, stop), in order: the keys that exist. Padded images leave gaps."""


class Writes(NamedTuple):
    """The sequence and the key's number of each new entry."""

    table: Tensor
    sequences: Tensor
    positions: Tensor


class Scan(NamedTuple):
    """One sequence's part in `Scans`. A state is a page's entries in a table."""

    source: Ints | None
    """The state that it starts from; None at a prompt's start."""
    saves: Sequence[tuple[int, Ints]]
    """After so many tokens the state goes to that page. The last is after all of them."""


class Scans(NamedTuple):
    """Recurrences over states in the pool. A sequence is cut into *runs*, each of which ends in a save."""

    table: Tensor
    """A row for each run, and then one for each sequence that has a source."""
    sequences: Tensor
    """Rows of (first token, source's row or -1, first run, end of its runs)."""
    run_ends: Tensor
    decodes: Tensor
    prefills: Tensor
    """The sequences of one token, and the others."""
    tiles: Tensor
    """Rows of (sequence, first token) that cover all tokens by `CONVOLUTION_TILE`."""

    @classmethod
    def of(cls, scans: Sequence[Scan], stage: Staging) -> Self:
        lengths = np.array([scan.saves[-1][0] for scan in scans])
        runs = np.array([len(scan.saves) for scan in scans])
        starts, run_stops = np.cumsum(lengths) - lengths, np.cumsum(runs)
        resumes = np.array([scan.source is not None for scan in scans])
        sources = np.where(resumes, run_stops[-1] + np.cumsum(resumes) - 1, -1)
        ends, pages = zip(*(save for scan in scans for save in scan.saves), strict=True)
        owners, tiles = counting(np.array([ceil_div(each, CONVOLUTION_TILE) for each in lengths.tolist()]))
        return cls(
            stage.put(np.array([*pages, *(scan.source for scan in scans if scan.source is not None)])),
            stage.put(np.column_stack((starts, sources, run_stops - runs, run_stops))),
            stage.put(np.repeat(starts, runs) + ends),
            stage.put(np.flatnonzero(lengths == 1)),
            stage.put(np.flatnonzero(lengths > 1)),
            stage.put(np.column_stack((owners, starts[owners] + tiles * CONVOLUTION_TILE))),
        )
