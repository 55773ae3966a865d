"""`allocate_first`: a request is given pages for its whole prompt, and only then is its hit looked for.

Group by group and from the first slot on, it shares each page that is cached at that moment and takes one for
each that is not. So a window takes pages for tokens that the hit then skips, and early misses can evict what
would have been hit:

    window layers   . . . . . . # # # .      # cached   . taken, by evicting the oldest of any group
    full layers     # # # # # # # # # .

What lasts of this is the evictions. The pages all go back, and the request is then admitted as any other.
"""

from collections.abc import Sequence

import numpy as np

from jsim.allocators.base import Allocator
from jsim.cache.group import Group
from jsim.cache.index import ABSENT
from jsim.cache.lookup import Hit, Lookup
from jsim.policies.layer import leading_run
from jsim.policies.pages import NO_KEY, NO_PAGES, Pages, join
from jsim.policies.state import CopiedState
from jsim.request import Request


class WholePrompt:
    def __init__(self, allocator: Allocator, groups: Sequence[Group], lookup: Lookup) -> None:
        self._allocator, self._groups, self._lookup = allocator, groups, lookup

    def fits(self, request: Request, watermark: float) -> bool:
        """Whether there is room for all of it, should nothing be cached."""
        counts = [_num_slots(group, request) for group in self._groups]
        return self._allocator.fits(request, counts, self._lookup.miss.idle, watermark)

    def allocate(self, request: Request) -> None:
        held = [self._fill(request, number) for number in range(len(self._groups))]
        if not self._lookup.find(request).tokens:  # its new pages take the place of the cached ones
            for group, pages in zip(self._groups, held, strict=True):
                if not group.policy.reads_all:
                    group.keys[pages] = NO_KEY
        self._allocator.last_use.step = None
        self._allocator.give_back(request, [pages[::-1] for pages in held])

    def with_shared(self, request: Request, miss: Hit, upto: int) -> Hit:
        """Without a hit a request still shares the cached pages of full attention, and writes them again."""
        pages = [
            group.index.find(request, upto // group.block_size, up_to_gap=True)
            if group.prefix_caching and group.policy.reads_all
            else NO_PAGES
            for group in self._groups
        ]
        idle = [group.holders.unreferenced(some) for group, some in zip(self._groups, pages, strict=True)]
        return miss._replace(pages=pages, idle=idle)

    def _fill(self, request: Request, number: int) -> Pages:
        """Pin or take a page for each of a group's slots, a run at a time, and return those."""
        group, allocator, held = self._groups[number], self._allocator, []
        is_mine = [other is group for other in self._groups]
        slots = _cached(group, request)
        while len(slots):
            is_cached = (slots != ABSENT) & (group.keys[slots] != NO_KEY)
            if count := leading_run(is_cached):
                held.append(idle := group.holders.unreferenced(slots[:count]))
                allocator.pin([idle if mine else NO_PAGES for mine in is_mine])
            else:
                count = leading_run(~is_cached)
                # An earlier group may have cut a large page that this one was counting on.
                if taken := allocator.take(request, [count * mine for mine in is_mine]):
                    held.append(taken[number].copy())
            slots = slots[count:]
        return join(held)


def _num_slots(group: Group, request: Request) -> int:
    if not group.prefix_caching:
        return 0
    return group.policy.of(request).first_pages(0, request.num_tokens, group.block_size)


def _cached(group: Group, request: Request) -> Pages:
    """The page that is cached for each of the request's slots, or `ABSENT`."""
    policy, size = group.policy.of(request), group.block_size
    slots = np.full(_num_slots(group, request), ABSENT)
    if isinstance(policy, CopiedState):
        length = 0
        for slot in range(policy.num_checkpoints(0, request.num_tokens)):
            length = policy.next_checkpoint(length)
            found, page = group.points.longest(request, length, length)
            slots[slot] = page if found else ABSENT
    elif len(slots) and not policy.in_place:
        pages = group.index.find(request, request.num_tokens // size, up_to_gap=False)
        pages = pages[policy.resume_slots(0, size).stop :][: len(slots)]
        slots[: len(pages)] = pages
    return slots
