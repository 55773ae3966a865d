"""Which prefixes the tier holds, and what it does with the blocks that a request offers it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jsim.allocators.base import Allocator
from jsim.cache.index import ABSENT, Mask, PrefixIndex
from jsim.cache.offload.blocks import HostBlocks
from jsim.cache.offload.layout import BlockSize, HostGroup, host_groups
from jsim.cache.offload.lru import TierLru
from jsim.cache.offload.policy import INSERTED, MISSED, NOTED, REUSED, Marks, TierPolicy
from jsim.policies.pages import NO_PAGES, Pages, join
from jsim.request import Request

_NO_MARKS: Marks = np.zeros(0, np.uint8)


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
    """`find` changes nothing. A `store` or a `load` locks its blocks until it is ended."""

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
        self._note(request, wanted, found)
        self._lock(join(found))
        return found

    def end_load(self, request: Request, ids: Pages) -> None:
        self.policy.unlocked(request, self.blocks.unlock(ids))

    def store(self, request: Request, offer: Sequence[Blocks]) -> list[Taken]:
        """Take the blocks that are absent, at the cost of any idle ones outside the offer."""
        found = [self._ids(request, blocks) for blocks in offer]
        missing = [
            Blocks(group, numbers[ids == ABSENT]) for (group, numbers), ids in zip(offer, found, strict=True)
        ]
        if self.policy.heeds_misses:
            self._tell_misses(request, missing)
        self._note(request, offer, found)
        counts = [len(numbers) for _, numbers in missing]
        if _total_bytes(missing, counts) > self.blocks.free_bytes:
            counts = self._make_room(request, missing, join(found))
        taken = [
            Taken(numbers[:count], self._insert(request, group, numbers[:count]), numbers[count:])
            for (group, numbers), count in zip(missing, counts, strict=True)
        ]
        if any(counts):
            self.policy.inserted(request, join([each.ids for each in taken]))
        return taken

    def end_store(self, request: Request, ids: Pages) -> None:
        self.blocks.end_store(ids)
        self.policy.unlocked(request, ids)

    def close(self, request: Request) -> None:
        """It has finished, and made its last offer."""
        found, marked = [], []
        for number, marks in self._marks.pop(request, {}).items():
            ids = self.find(request, self.groups[number], 0, len(marks), up_to_gap=False)
            counts = np.logical_and(marks, ids != ABSENT)
            found.append(ids[counts])
            marked.append(marks[counts])
            self._indexes[number].forget_private(request)
        ids, marks = join(found), np.concatenate((_NO_MARKS, *marked))
        backwards = np.argsort(-self.blocks.places(ids)) if len(found) > 1 else slice(None, None, -1)
        self.policy.closed(request, ids[backwards], marks[backwards])

    def _ids(self, request: Request, blocks: Blocks) -> Pages:
        group, numbers = blocks
        start = numbers.item(0)
        ids = self.find(request, group, start, numbers.item(-1) + 1, up_to_gap=False)
        return ids.copy() if len(ids) == len(numbers) else ids[numbers - start]

    def _marks_of(self, request: Request, group: HostGroup) -> Marks:
        by_group, count = self._marks[request], request.num_tokens // group.block_size
        if len(marks := by_group.get(group.number, _NO_MARKS)) < count:
            marks = by_group[group.number] = np.concatenate((marks, np.zeros(count - len(marks), np.uint8)))
        return marks

    def _tell_misses(self, request: Request, missing: Sequence[Blocks]) -> None:
        keys = []
        for group, numbers in missing:
            marks = self._marks_of(request, group)
            if len(new := numbers[np.logical_not(marks[numbers] & MISSED)]):
                marks[new] |= MISSED
                keys.append(self._indexes[group.number].keys_of(request, new))
        self.policy.missed(request, join(keys))

    def _note(self, request: Request, offer: Sequence[Blocks], found: Sequence[Pages]) -> None:
        """All but those that are being stored."""
        first_met = []
        for (group, numbers), ids in zip(offer, found, strict=True):
            marks, is_there = self._marks_of(request, group), ids != ABSENT
            if num_there := np.count_nonzero(is_there):
                is_ready: Mask = is_there & ~self.blocks.is_storing[ids]
                before = marks[ready := numbers[is_ready]]
                if len(ready):
                    marks[ready] = before | NOTED | REUSED * np.logical_not(before & INSERTED)
                    first_met.append(ids[is_ready][np.logical_not(before & NOTED)])
            if num_there < len(ids):
                marks[numbers[~is_there] if num_there else numbers] |= NOTED
                first_met.append(NO_PAGES)
        if first_met:
            self.policy.noted(request, join(first_met))

    def _make_room(self, request: Request, missing: Sequence[Blocks], offered: Pages) -> list[int]:
        """Returns how many of each group's there is then room for."""
        blocks, counts = self.blocks, [len(numbers) for _, numbers in missing]
        if len(offered := offered[offered != ABSENT]):
            self._lock(offered := offered[np.logical_not(blocks.locks[offered])])
        wanted = _total_bytes(missing, counts)
        if wanted > (room := blocks.size_bytes - blocks.locked_bytes):
            counts = _earliest_within(missing, room)
            self.refused_bytes += wanted - (wanted := _total_bytes(missing, counts))
        if wanted > blocks.free_bytes:
            victims = self.policy.evict(wanted - blocks.free_bytes)
            self.evicted_bytes += blocks.total_bytes(victims)
            blocks.free(victims)
        if len(offered):
            self.end_load(request, offered)
        return counts

    def _lock(self, ids: Pages) -> None:
        self.policy.locked(self.blocks.lock(ids))

    def _insert(self, request: Request, group: HostGroup, numbers: Pages) -> Pages:
        if not len(numbers):
            return NO_PAGES
        ids, start = self.blocks.begin_store(group, len(numbers)), numbers.item(0)
        self._marks_of(request, group)[numbers] |= INSERTED
        by_number, chosen = ids, None
        if (span := numbers.item(-1) + 1 - start) > len(numbers):
            by_number = np.full(span, ABSENT)
            by_number[numbers - start] = ids
            chosen = by_number != ABSENT
        self._indexes[group.number].publish(request, start, by_number, chosen)
        return ids


def _total_bytes(offer: Sequence[Blocks], counts: Sequence[int]) -> int:
    return sum([group.size_bytes * count for (group, _), count in zip(offer, counts, strict=True)])


def _earliest_within(offer: Sequence[Blocks], room: int) -> list[int]:
    """How many of each group's fit, if they are taken by position so that the groups stay level."""
    ends = np.concatenate([(numbers + 1) * group.block_size for group, numbers in offer])
    owners = np.repeat(np.arange(len(offer)), [len(numbers) for _, numbers in offer])
    owners = owners[np.argsort(ends, kind="stable")]
    fitting = np.array([group.size_bytes for group, _ in offer])[owners].cumsum() <= room
    return list(map(int, np.bincount(owners[fitting], minlength=len(offer))))
