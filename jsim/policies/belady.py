"""Belady's rule (IBM Systems Journal 5(2), 1966): evict what is next used furthest from now. An oracle."""

from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.policies.eviction import EvictionOrder, EvictionSetup, Lru, longest_first
from jsim.policies.future import Future
from jsim.policies.pages import NO_PAGES, Keys, Pages, join, prefix_lengths
from jsim.request import Request, common_prefix
from jsim.units import NEVER

# A page's claim is the rank of the first request that will hit it, or one of these.
_NO_MEMBER, _UNWANTED, _UNRANKED = -1, NEVER - 1, NEVER
_STALE = -1


class Belady(EvictionOrder):
    """An oracle that knows the requests to come, and evicts the page whose next use is furthest away.

    An awaited request *claims* the pages that it would hit now, unless a sooner one has.

    The cache itself says which those are. So a window's page or a state is claimed only by a request that
    would resume there, and a second copy of a page by none. Unclaimed pages go first, and then the claim of
    the latest request, from its end backwards. Pages are ranked only once no unclaimed one is left.
    """

    oracle = knows_one_model = True

    def __init__(self, num_pages: int, setup: EvictionSetup) -> None:
        super().__init__(num_pages, setup)
        self._claim_on = np.full(num_pages, _NO_MEMBER, np.int64)
        self._keys: Keys = np.zeros(num_pages, np.int64)
        self._unwanted = Lru(num_pages, setup)
        # A page in one of these lists counts only while `_claim_on` agrees.
        self._unranked: dict[Request, list[Pages]] = {}
        """By a request whose prefix they hold."""
        self._claims: dict[Request, tuple[int, Pages]] = {}
        """Each with its claimant's rank."""
        self._by_time: list[Request] = []
        self._sorted_at = _STALE
        """The future's `changes` when `_by_time` was sorted, unless a claim has changed since."""
        self._latest: Request | None = None
        self._doomed = NO_PAGES
        """What is left of the latest request's claim."""

    @property
    def _future(self) -> Future:
        return self.foresight.future

    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        if len(pages):
            self.size += len(pages)
            self._keys[pages] = keys
            self._rank_later(pages.copy(), request)

    def _rank_later(self, pages: Pages, request: Request) -> None:
        self._claim_on[pages] = _UNRANKED
        self._unranked.setdefault(request, []).append(pages)

    def remove(self, pages: Pages) -> None:
        self._unwanted.remove(pages[self._claim_on[pages] == _UNWANTED])
        self._leave(pages)
        self._sorted_at = _STALE

    def _leave(self, pages: Pages) -> Pages:
        self._claim_on[pages] = _NO_MEMBER
        self.size -= len(pages)
        return pages

    def begin(self, request: Request) -> None:
        self._future.admit(request)
        self._drop_claim(request)

    def end(self, request: Request, *, finished: bool) -> None:
        if not finished:
            self._future.preempt(request)
            again = copy(request)  # as the scheduler will put it back in the queue
            again.num_preemptions += 1
            self._claim(request, self.foresight.would_hit(again, len(self._keys))[0])

    def pop(self, count: int) -> Pages:
        victims = []
        while count:
            if self._has_unwanted():
                victims.append(self._leave(self._unwanted.pop(min(count, self._unwanted.size)).copy()))
            else:
                victims.append(self._cut(count))
            count -= len(victims[-1])
        return join(victims)

    def pop_bytes(self, amount: int, page_bytes: NDArray[np.int64]) -> Pages:
        victims = []
        while amount > 0 and self.size:
            if self._has_unwanted():
                victims.append(self._leave(self._unwanted.pop_bytes(amount, page_bytes).copy()))
            else:
                some = self._doomed[: amount // page_bytes.item(self._doomed[0]) + 1]
                victims.append(self._cut(1 + int(page_bytes[some[:-1]].cumsum().searchsorted(amount))))
            amount -= int(page_bytes[victims[-1]].sum())
        return join(victims)

    def _has_unwanted(self) -> bool:
        """If not, `_doomed` has pages."""
        if not self._unwanted.size:
            self._rank()
        if not self._unwanted.size and self._sorted_at != self._future.changes:
            self._review_claims()
        while not (self._unwanted.size or len(self._doomed)):
            self._latest = self._by_time.pop()
            self._doomed = self._claimed_by(self._latest)
        return self._unwanted.size > 0

    def _review_claims(self) -> None:
        """Without its last window or state, the rest of a claim that was cut may be of no use."""
        future, broken = self._future, self._latest if self.foresight.forgets else None
        for request in [each for each in self._claims if each is broken or not future.is_awaited(each)]:
            self._drop_claim(request)
        self._rank()
        self._by_time, self._sorted_at = sorted(self._claims, key=future.when), future.changes
        self._latest, self._doomed = None, NO_PAGES

    def _cut(self, count: int) -> Pages:
        pages, self._doomed = self._doomed[:count], self._doomed[count:]
        if self._latest and not len(self._doomed):
            del self._claims[self._latest]
        return self._leave(pages)

    def _rank(self) -> None:
        offered = []
        while self._unranked:
            owner = next(iter(self._unranked))
            if len(pages := self._still_unranked(join(self._unranked.pop(owner)))):
                self._offer(pages, owner)
                offered.append(pages)
        for pages in offered:
            pages = self._still_unranked(pages)
            self._claim_on[pages] = _UNWANTED
            self._unwanted.push(pages[longest_first(self._keys[pages])])

    def _still_unranked(self, pages: Pages) -> Pages:
        return np.unique(pages[self._claim_on[pages] == _UNRANKED])

    def _offer(self, pages: Pages, owner: Request) -> None:
        """To the awaited requests that share them, the soonest first."""
        foresight, lengths = self.foresight, prefix_lengths(self._keys[pages])
        for request in self._future.sharers(owner, int(lengths.min()), parting=foresight.forgets):
            hit, junction = foresight.would_hit(request, len(self._keys))
            if junction:  # it cannot resume from these, but they show it where to save a state or a window
                shown = lengths <= min(junction, common_prefix(request.segments, owner.segments))
                hit = np.concatenate((hit, pages[shown & foresight.keep_all(self._keys[pages])]))
            if foresight.forgets:
                self._drop_outgrown(request, hit)
            self._claim(request, hit)
            if (self._claim_on[pages] != _UNRANKED).all():
                return

    def _claim(self, request: Request, pages: Pages) -> None:
        rank = self._future.rank[request]
        if len(pages := np.unique(pages[self._claim_on[pages] > rank])):
            self._unwanted.remove(pages[self._claim_on[pages] == _UNWANTED])
            pages = np.concatenate((self._claimed_by(request), pages))
            self._claim_on[pages] = rank
            self._claims[request] = rank, pages[longest_first(self._keys[pages])]
            self._sorted_at = _STALE

    def _claimed_by(self, request: Request) -> Pages:
        rank, pages = self._claims.get(request, (_NO_MEMBER, NO_PAGES))
        claimed: Pages = pages[self._claim_on[pages] == rank]
        return claimed

    def _drop_outgrown(self, request: Request, hit: Pages) -> None:
        """A window or a state that it claimed while the prefix was shorter."""
        pages = self._claimed_by(request)
        pages = pages[~self.foresight.keep_all(self._keys[pages])]
        if len(pages) and len(outgrown := pages[~np.isin(pages, hit, kind="table")]):
            self._rank_later(outgrown, request)
            self._sorted_at = _STALE

    def _drop_claim(self, request: Request) -> None:
        if len(pages := self._claimed_by(request)):
            self._rank_later(pages, request)
        self._claims.pop(request, None)

    def report(self) -> dict[str, Any]:
        return {"oracle": True}
