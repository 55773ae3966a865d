"""The tier's memory. A block is an id, as a page is, and host memory is taken not to fragment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jsim.allocators.base import MAX_PAGES
from jsim.cache.index import group_of
from jsim.cache.offload.layout import HostGroup
from jsim.errors import InputError
from jsim.policies.pages import NO_KEY, Keys, Pages, prefix_lengths
from jsim.units import format_bytes

_ZERO, _ONE = np.array(0, np.int32), np.array(1, np.int32)


class HostUsage(NamedTuple):
    """Bytes, summing to the tier."""

    storing: int
    loading: int
    cached: int
    padding: int
    free: int


class HostBlocks:
    """A block with a key is *idle* unless a copy has locked it. Only an idle one is evicted."""

    def __init__(self, size_bytes: int, groups: Sequence[HostGroup], num_groups: int) -> None:
        """`num_groups` counts the page groups without blocks too, as keys do."""
        sizes = [group.size_bytes for group in groups]
        _check_size(size_bytes, min(sizes), max(sizes))
        self.size_bytes = self.free_bytes = size_bytes
        self.num_groups, self._num_free = num_groups, size_bytes // min(sizes)
        self.keys: Keys = np.zeros(self._num_free, np.int64)
        self.bytes_of = np.zeros(self._num_free, np.int64)
        self.locks = np.zeros(self._num_free, np.int32)
        self.is_storing = np.zeros(self._num_free, np.bool_)
        self.num_skipped = np.zeros(self._num_free, np.int32)
        """The pages at a block's start that hold nothing, as a window had left them behind."""
        self.locked_bytes = 0
        self._storing_bytes = self._loading_bytes = self._padding_bytes = 0
        self._free_ids = np.arange(self._num_free, dtype=np.int64)
        self._only_size = sizes[0] if len(set(sizes)) == 1 else 0
        self._paddings = np.zeros(num_groups, np.int64)
        self._paddings[[group.number for group in groups]] = [group.padding_bytes for group in groups]
        self._has_padding = bool(self._paddings.any())

    def total_bytes(self, ids: Pages) -> int:
        return len(ids) * self._only_size or int(self.bytes_of[ids].sum())

    def enough_for(self, amount: int, ids: Pages) -> Pages:
        """The fewest leading ones that come to so many bytes, or else all."""
        if self._only_size:
            return ids[: -(-amount // self._only_size)]
        return ids[: self.bytes_of[ids].cumsum().searchsorted(amount) + 1]

    def places(self, ids: Pages) -> NDArray[np.int64]:
        """Numbers that rise with a block's position in its request, and then with its group."""
        keys = self.keys[ids]
        return prefix_lengths(keys) * self.num_groups + group_of(keys, self.num_groups)

    def begin_store(self, group: HostGroup, count: int) -> Pages:
        """So many free blocks, which are locked until `end_store`. The caller gives them their keys."""
        self._num_free -= count
        ids = self._free_ids[self._num_free : self._num_free + count].copy()
        self.bytes_of[ids], self.locks[ids], self.is_storing[ids] = group.size_bytes, _ONE, True
        self.free_bytes -= count * group.size_bytes
        self.locked_bytes += count * group.size_bytes
        self._padding_bytes += count * group.padding_bytes
        self._storing_bytes += count * (group.size_bytes - group.padding_bytes)
        return ids

    def end_store(self, ids: Pages) -> None:
        self.locks[ids], self.is_storing[ids] = _ZERO, False
        self.locked_bytes -= (size := self.total_bytes(ids))
        self._storing_bytes -= size - self._padding_of(ids)

    def lock(self, ids: Pages) -> None:
        self.locks[ids] = (locks := self.locks[ids]) + _ONE
        self._count_locked(ids, locks, 1)

    def unlock(self, ids: Pages) -> None:
        self.locks[ids] = locks = self.locks[ids] - _ONE
        self._count_locked(ids, locks, -1)

    def free(self, ids: Pages) -> int:
        """Idle blocks. Returns their bytes."""
        self.free_bytes += (size := self.total_bytes(ids))
        self._padding_bytes -= self._padding_of(ids)
        self.keys[ids] = NO_KEY
        self._free_ids[self._num_free : self._num_free + len(ids)] = ids
        self._num_free += len(ids)
        return size

    def usage(self) -> HostUsage:
        storing, loading, padding = self._storing_bytes, self._loading_bytes, self._padding_bytes
        cached = self.size_bytes - self.free_bytes - storing - loading - padding
        return HostUsage(storing, loading, cached, padding, self.free_bytes)

    def _count_locked(self, ids: Pages, other_locks: NDArray[np.int32], sign: int) -> None:
        if np.count_nonzero(other_locks):
            ids = ids[np.logical_not(other_locks)]
        self.locked_bytes += sign * (size := self.total_bytes(ids))
        self._loading_bytes += sign * (size - self._padding_of(ids))

    def _padding_of(self, ids: Pages) -> int:
        if not self._has_padding:
            return 0
        return int(self._paddings[group_of(self.keys[ids], self.num_groups)].sum())


def _check_size(size_bytes: int, smallest: int, largest: int) -> None:
    size = format_bytes(size_bytes)
    if size_bytes < largest:
        raise InputError(
            f"an offload tier of {size} cannot hold one block, which is {format_bytes(largest)}. Raise "
            "--kv-offloading-size, where a bare number is GiB."
        )
    if size_bytes // smallest > MAX_PAGES:
        raise InputError(
            f"an offload tier of {size} is {size_bytes // smallest:,} blocks; the limit is {MAX_PAGES:,}. "
            "Lower --kv-offloading-size, where a bare number is GiB, or raise --kv-offloading-block-size."
        )
