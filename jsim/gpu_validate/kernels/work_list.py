"""Cutting a step's attention into items of similar size, one for each program of the Triton kernel."""

from typing import NamedTuple

import numpy as np

from jsim.gpu_validate.kernels.batches import Ints, Reads, counting
from jsim.units import ceil_div, round_up

_KEY_STEP = 128


class WorkList(NamedTuple):
    items: Ints
    """Rows of (sequence, first query, queries, first key, stop key, first part or -1), longest first.

    An item that has all the keys of its queries writes their output. Any other writes a *part* for each.
    """
    merges: Ints
    """Rows of (query, first part, the distance between its parts, their number)."""
    parts: int


def work_list(reads: Reads, tile: int, programs: int, fewest_keys: int) -> WorkList:
    """An item has up to `tile` queries. Keys are split until there are about so many `programs`."""
    sequence, number = counting(-(-np.diff(reads.starts) // tile))
    query = reads.starts[sequence] + number * tile
    queries = np.minimum(tile, reads.starts[sequence + 1] - query)

    num_spans = np.bincount(reads.spans[:, 0])
    of_tile, number = counting(num_spans[sequence])
    span = reads.spans[(np.cumsum(num_spans) - num_spans)[sequence[of_tile]] + number]
    start = np.maximum(span[:, 1], reads.first[query[of_tile]])
    keys = np.minimum(span[:, 2], reads.stop[(query + queries - 1)[of_tile]]) - start

    longest = max(fewest_keys, round_up(ceil_div(int(keys.sum()), programs), _KEY_STEP))
    splits = np.maximum(1, -(-keys // longest))
    each = -(-keys // (splits * _KEY_STEP)) * _KEY_STEP
    of_span, number = counting(splits)
    low = start[of_span] + number * each[of_span]
    high = np.minimum(low + each[of_span], (start + keys)[of_span])

    shares = np.bincount(of_tile[of_span])
    parts = np.where(shares > 1, shares * queries, 0)
    first_part = np.cumsum(parts) - parts
    own, number = counting(shares)
    part = np.where(shares[own] > 1, first_part[own] + number * queries[own], -1)
    items = np.column_stack((sequence[own], query[own], queries[own], low, high, part))

    own, number = counting(np.where(shares > 1, queries, 0))
    merges = np.column_stack((query[own] + number, first_part[own] + number, queries[own], shares[own]))
    return WorkList(items[np.argsort(low - high, kind="stable")], merges, int(parts.sum()))
