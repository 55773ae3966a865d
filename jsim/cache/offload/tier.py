"""Which prefixes the tier holds, and what it does with the blocks that a request offers it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from jsim.allocators.base import Allocator
from jsim.cache.index import ABSENT, PrefixIndex
from jsim.cache.offload.blocks import HostBlocks
from jsim.cache.offload.layout import BlockSize, HostGroup, host_groups
from jsim.cache.offload.lru import TierLru
from jsim.cache.offload.policy import INSERTED, MISSED, NOTED, REUSED, Marks, TierPolicy
from jsim.policies.pages import NO_PAGES, Pages, join
from jsim.request import Request

_NO_MARKS: Marks = np.zeros(0, np.uint8)
_NOTED_AND_REUSED, _NOTED_AND_INSERTED = NOTED | REUSED, NOTED | INSERTED


@dataclass(frozen=True, kw_only=True)
class TierConfig:
    size_bytes: int
    """Over all of the replica's `gpus`."""
    gpus: int = 1
    block_size: BlockSize = None
    policy: Callable[[HostBlocks], TierPolicy] = TierLru
    prompt_only: bool = True
    alignment_bytes: int = 4096
    """Of a block."""


class Blocks(NamedTuple):
    """Some of a request's in one group."""

    group: HostGroup
    numbers: Pages
    """In order, and at least one. Block `n` ends after `(n + 1) * block_size` tokens."""


class Taken(NamedTuple):
    """What became of the blocks that were offered in one group."""

    numbers: Pages
    """Those that are now being stored."""
    ids: Pages
    refused: Pages


class OffloadTier:
    """`find` changes nothing. A `store` or a `load` locks its `blocks`, until its caller ends it there."""

    def __init__(self, allocator: Allocator, config: TierConfig) -> None:
        """The allocator is the whole one, as all served models share the tier."""
        groups = host_groups(allocator, config.block_size, config.gpus, config.alignment_bytes)
        self.config, self.groups = config, {group.number: group for group in groups}
        self.blocks = blocks = HostBlocks(config.size_bytes, groups, len(allocator.layout))
        self.policy = config.policy(blocks)
        self.evicted_bytes = self.refused_bytes = 0
        self._indexes = {
            number: PrefixIndex(
                blocks.keys,
                group.block_size,
                number,
                blocks.num_groups,
                of_states=allocator.layout[number].policy.in_place,
            )
            for number, group in self.groups.items()
        }
        self._marks: defaultdict[Request, dict[int, Marks]] = defaultdict(dict)
        """By group, with an entry for each block from the request's start."""

    def find(self, request: Request, group: HostGroup, start: int, stop: int, *, up_to_gap: bool) -> Pages:
        """The ids of those blocks, or `ABSENT`. Some may still be being stored."""
        return self._indexes[group.number].find(request, stop, up_to_gap=up_to_gap, start=start)

    def load(self, request: Request, wanted: Sequence[Blocks]) -> list[Pages]:
        """Returns their ids."""
        found = [self._ids(request, blocks) for blocks in wanted]
        self.policy.noted(request, join(list(map(partial(self._reuse, request), wanted, found))))
        self.blocks.lock(join(found))
        return found

    def store(self, request: Request, offer: Sequence[Blocks]) -> list[Taken]:
        """Take the blocks that are absent, at the cost of any idle ones outside the offer."""
        missing, there, first_met = self._compare(request, offer)
        counts = [len(numbers) for _, numbers in missing]
        if self.policy.heeds_misses:
            self._tell_misses(request, missing)
        if first_met or any(counts):
            self.policy.noted(request, join(first_met))
        if _total_bytes(missing, counts) > self.blocks.free_bytes:
            counts = self._make_room(missing, counts, join(there))
        taken = list(map(partial(self._insert, request), missing, counts))
        if any(counts):
            self.policy.inserted(request, join([each.ids for each in taken]))
        return taken

    def close(self, request: Request) -> None:
        """It has finished, and made its last offer."""
        found, marked = [], []
        for number, marks in self._marks.pop(request, {}).items():
            ids = self.find(request, self.groups[number], 0, len(marks), up_to_gap=False)
            found.append(ids[counts := np.logical_and(marks, ids != ABSENT)])
            marked.append(marks[counts])
            self._indexes[number].forget_private(request)
        ids, marks = join(found), marked[0] if len(marked) == 1 else np.concatenate((_NO_MARKS, *marked))
        backwards = (
            np.argsort(-self.blocks.places(ids), kind="stable") if len(found) > 1 else slice(None, None, -1)
        )
        self.policy.closed(request, ids[backwards], marks[backwards])

    def _ids(self, request: Request, blocks: Blocks) -> Pages:
        group, numbers = blocks
        start = numbers.item(0)
        ids = self.find(request, group, start, numbers.item(-1) + 1, up_to_gap=False)
        return ids.copy() if len(ids) == len(numbers) else ids[numbers - start]

    def _marks_of(self, request: Request, group: HostGroup) -> Marks:
        by_group, count = self._marks[request], request.num_tokens // group.block_size
        if len(marks := by_group.get(group.number, _NO_MARKS)) < count:
            longer = np.zeros(count, np.uint8)
            longer[: len(marks)] = marks
            marks = by_group[group.number] = longer
        return marks

    def _tell_misses(self, request: Request, missing: Sequence[Blocks]) -> None:
        keys = []
        for group, numbers in missing:
            marks = self._marks_of(request, group)
            if len(new := numbers[np.logical_not(marks[numbers] & MISSED)]):
                marks[new] |= MISSED
                keys.append(self._indexes[group.number].keys_of(request, new))
        self.policy.missed(request, join(keys))

    def _compare(
        self, request: Request, offer: Sequence[Blocks]
    ) -> tuple[list[Blocks], list[Pages], list[Pages]]:
        """Each group's missing blocks; the ids of the others; and what `_reuse` says of the ready ones."""
        missing, there, first_met = [], [], []
        for blocks in offer:
            is_there = (ids := self._ids(request, blocks)) != ABSENT
            if not np.count_nonzero(is_there):
                missing.append(blocks)
                continue
            group, numbers = blocks
            missing.append(Blocks(group, numbers[~is_there]))
            there.append(ids := ids[is_there])
            if np.count_nonzero(is_ready := ~self.blocks.is_storing[ids]):
                first_met.append(
                    self._reuse(request, Blocks(group, numbers[is_there][is_ready]), ids[is_ready])
                )
        return missing, there, first_met

    def _reuse(self, request: Request, blocks: Blocks, ids: Pages) -> Pages:
        """Mark blocks that are in the tier. Returns the ids of those that the request had not come across."""
        marks, places = self._marks_of(request, blocks.group), _as_index(blocks.numbers)
        if not np.count_nonzero(before := marks[places]):
            marks[places] = _NOTED_AND_REUSED
            return ids
        first_met: Pages = ids[np.logical_not(before & NOTED)]
        marks[places] = before | NOTED | REUSED * np.logical_not(before & INSERTED)
        return first_met

    def _make_room(self, missing: Sequence[Blocks], counts: list[int], offered: Pages) -> list[int]:
        """Returns how many of each group's there is then room for."""
        blocks, wanted = self.blocks, _total_bytes(missing, counts)
        if len(offered):
            blocks.lock(offered)
        if wanted > (room := blocks.size_bytes - blocks.locked_bytes):
            counts = _earliest_within(missing, room)
            self.refused_bytes += wanted - (wanted := _total_bytes(missing, counts))
        if wanted > blocks.free_bytes:
            self.evicted_bytes += blocks.free(self.policy.evict(wanted - blocks.free_bytes))
        if len(offered):
            blocks.unlock(offered)
        return counts

    def _insert(self, request: Request, missing: Blocks, count: int) -> Taken:
        """So many of the first."""
        group, marks = missing.group, self._marks_of(request, missing.group)
        numbers, refused = missing.numbers[:count], missing.numbers[count:]
        if len(refused):
            marks[refused] |= NOTED
        if not count:
            return Taken(numbers, NO_PAGES, refused)
        marks[_as_index(numbers)] |= _NOTED_AND_INSERTED
        by_number = ids = self.blocks.begin_store(group, count)
        start, chosen = numbers.item(0), None
        if (span := numbers.item(-1) + 1 - start) > count:
            by_number = np.full(span, ABSENT)
            by_number[numbers - start] = ids
            chosen = by_number != ABSENT
        self._indexes[group.number].publish(request, start, by_number, chosen)
        return Taken(numbers, ids, refused)


def _as_index(numbers: Pages) -> slice | Pages:
    """A slice is faster, if they have no gaps."""
    start, stop = numbers.item(0), numbers.item(-1) + 1
    return slice(start, stop) if stop - start == len(numbers) else numbers


def _total_bytes(offer: Sequence[Blocks], counts: Sequence[int]) -> int:
    return sum([group.size_bytes * count for (group, _), count in zip(offer, counts, strict=True)])


def _earliest_within(offer: Sequence[Blocks], room: int) -> list[int]:
    """How many of each group's fit, if they are taken by position so that the groups stay level."""
    ends = np.concatenate([(numbers + 1) * group.block_size for group, numbers in offer])
    owners = np.repeat(np.arange(len(offer)), [len(numbers) for _, numbers in offer])
    owners = owners[np.argsort(ends, kind="stable")]
    fitting = np.array([group.size_bytes for group, _ in offer])[owners].cumsum() <= room
    return list(map(int, np.bincount(owners[fitting], minlength=len(offer))))
