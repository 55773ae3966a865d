"""Pages that running requests have let go of, and that a later one is likely to resume from.

They are of use only with the pages that those requests still hold. So they stay cached and are evicted last
while any of the requests runs, and then they age with the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from jsim.allocators.base import Allocator
from jsim.cache.group import Group
from jsim.policies.eviction import longest_first
from jsim.policies.likely import Likely, Span
from jsim.policies.pages import NO_KEY, NO_PAGES, Pages, prefix_lengths
from jsim.request import Request

_T = TypeVar("_T")
_Claim = tuple[int, Span]
"""On the pages for resuming within a span, by the segment in which that ends."""
_Keyed = tuple[int, int]
"""A page and its key. As in the index, it counts only while the page still carries the key."""


class ProtectedPages:
    """Those of one page group, under `retention=likely`."""

    def __init__(self, allocator: Allocator, number: int, group: Group, retention: Likely) -> None:
        self._allocator = allocator
        self._number = number
        self._group = group
        self._retention = retention
        self.branches = retention.branches
        self._claims_of: dict[Request, list[_Claim]] = {}
        self._claimants: Counter[_Claim] = Counter()
        self._claimed: dict[_Claim, set[_Keyed]] = defaultdict(set)
        self._num_claims: Counter[_Keyed] = Counter()

    def begin(self, request: Request) -> None:
        claims = [(request.segment_of(span.last), span) for span in self._retention.awaited(request)]
        self._claims_of[request] = claims
        self._claimants.update(claims)

    def note_freed(self, request: Request, pages: Pages) -> None:
        """Of pages just freed, demote those that a conversation has outgrown, and protect the awaited."""
        if self._retention.continues(request):
            keys = self._group.keys[pages]
            if len(outgrown := pages[(keys != NO_KEY) & (prefix_lengths(keys) <= request.hit_tokens)]):
                self._allocator.demote(self._in_group(outgrown))
        self._protect(self._claims_of[request], pages)

    def withdraw(self, request: Request) -> Pages:
        """Drop a stopping request's claims. Returns the cached pages that no claim is left on."""
        claims = _count_down(self._claimants, self._claims_of[request])
        lapsed = _count_down(self._num_claims, [each for c in claims for each in self._claimed.pop(c, ())])
        if not lapsed:
            return NO_PAGES
        group, (pages, keys) = self._group, np.array(lapsed, np.int64).T
        pages = group.holders.unreferenced(np.unique(pages[group.keys[pages] == keys]))
        return pages[longest_first(group.keys[pages])]

    def end(self, request: Request, pages: Pages) -> None:
        """It has withdrawn, and given back these. Others may still await some of them."""
        self._protect([claim for claim in self._claims_of.pop(request) if claim in self._claimants], pages)

    def _protect(self, claims: Sequence[_Claim], pages: Pages) -> None:
        if not (claims and (keys := self._group.keys[pages]).any()):
            return
        for claim in claims:
            if (awaited := claim[1].takes(self._group.policy, prefix_lengths(keys))).any():
                keyed = set(zip(pages[awaited].tolist(), keys[awaited].tolist(), strict=True))
                self._num_claims.update(keyed - self._claimed[claim])
                self._claimed[claim] |= keyed
                self._allocator.protect(self._in_group(pages[awaited]))

    def _in_group(self, pages: Pages) -> list[Pages]:
        return [
            pages if number == self._number else NO_PAGES for number in range(len(self._allocator.layout))
        ]


def _count_down(counts: Counter[_T], items: Iterable[_T]) -> list[_T]:
    """Returns the items that reach zero."""
    gone = []
    for item in items:
        counts[item] -= 1
        if not counts[item]:
            del counts[item]
            gone.append(item)
    return gone
