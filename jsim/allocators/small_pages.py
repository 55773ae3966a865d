"""The lower of Jenga's two levels: one layer group's small pages inside its large pages.

Small page `i` of large page `p` has the id `p + i * num_large`. A large page has one owner at a time, so
the groups can share these ids, and a group whose small page is a whole large page needs no arithmetic.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jsim.allocators.pool import Pool
from jsim.policies.eviction import EvictionOrder
from jsim.policies.pages import NO_KEY, NO_PAGES, Keys, Pages, as_pages, by_key
from jsim.request import Request
from jsim.units import ceil_div


class Vacated(NamedTuple):
    """The large pages that a release has put within any group's reach."""

    empty: Pages
    evictable: Pages
    keys: Keys
    """For each evictable large page, of the small page in it that was released last."""


class LargePagePool(Pool):
    """Evicting a large page evicts the small ones that it is cut into."""

    def __init__(self, ids: range, keys: Keys, cached: EvictionOrder) -> None:
        super().__init__(ids, keys, cached)
        self.cutters: list[CutPages] = []

    def _evict(self, pages: Pages) -> None:
        for cutter in self.cutters:
            if cutter.num_evictable and len(cut := pages[cutter.has[pages]]):
                cutter.evict(cut)
        self._keys[pages] = NO_KEY

    def _evict_one(self, page: int) -> None:
        for cutter in self.cutters:
            if cutter.has_one[page]:
                cutter.evict(page)
        self._key_of[page] = NO_KEY


class CutPages:
    """A group that cuts each large page into `ratio` small ones.

    A large page is *locked* while no other group can have it: some small page in it is held or, by the
    paper's rule, it mixes empty and cached small pages. The empty ones in locked pages are *holes*.
    """

    def __init__(
        self, keys: Keys, large: LargePagePool, ratio: int, reclaim: bool, cached: EvictionOrder
    ) -> None:
        num_large = large.size
        self.ratio = ratio
        self.num_held = 0
        self.num_holes = 0
        self.num_locked = 0
        self.num_evictable = 0
        self.cached = cached
        self.num_taken_own = self.num_taken_others = self.num_evicted = 0
        """The small pages that steps 1, 4 and 5 have given."""
        self._keys, self._key_of, self._large = keys, keys.data, large
        large.cutters.append(self)
        self._num_large = num_large
        self._small: Pages = np.add.outer(np.arange(num_large), np.arange(ratio) * num_large)
        """A row for each large page."""
        self._most_empty = ratio - 1 if reclaim else 0  # in an evictable large page
        self._is_mixed = np.arange(ratio + 1) % ratio > self._most_empty
        """By its number of empty small pages: whether those lock a large page."""
        self.has = np.zeros(num_large, np.bool_)
        """Whether a large page is cut into this group's."""
        self._held = np.zeros(num_large, np.int64)
        self._empty = np.zeros(num_large, np.int64)
        self._tenant = np.zeros(num_large, np.int64)
        self._scratch = np.zeros(num_large, np.int64)
        self._held_in, self._empty_in = self._held.data, self._empty.data
        self.has_one, self._tenant_of = self.has.data, self._tenant.data
        # The same lists of holes twice: by large page, oldest first; and by the request they are tied to.
        self._holes: OrderedDict[int, list[int]] = OrderedDict()
        self._tied: dict[int, dict[int, list[int]]] = {}

    @property
    def num_available(self) -> int:
        """Small pages to be had without a new large page."""
        return self.num_locked * self.ratio - self.num_held

    def least_large(self, count: int) -> int:
        """The new large pages without which there are not `count` small ones to be had."""
        short = count - self.num_available
        return ceil_div(short, self.ratio) if short > 0 else 0

    def take_own(self, request_id: int, count: int, most_large: int) -> list[int] | Pages:
        """Steps 1 to 3: up to `count` small pages, for which it cuts at most so many large ones.

        | holes that are tied to the request | whole large pages | part of one |
        """
        pages = self._fill(tied, count) if (tied := self._tied.get(request_id)) else []
        self.num_taken_own += len(pages)
        if not (short := count - len(pages)):
            return pages
        num_whole, rest = divmod(min(short, most_large * self.ratio), self.ratio)
        whole = self._cut_whole(request_id, num_whole) if num_whole else None
        part = self._cut_part(request_id, rest) if rest else []
        return (
            [*pages, *part] if whole is None else np.concatenate((as_pages(*pages), whole, as_pages(*part)))
        )

    def take_one(self, request_id: int) -> int:
        """`take_own` of one page, when there is a large page to be had."""
        if not (tied := self._tied.get(request_id)):
            return self._cut_part(request_id, 1)[0]
        large = next(iter(tied))
        page = tied[large].pop()
        if not tied[large]:
            self._drop_holes(large)
        self._held_in[large] += 1
        self._empty_in[large] -= 1
        self.num_held += 1
        self.num_holes -= 1
        self.num_taken_own += 1
        return page

    def _cut_whole(self, request_id: int, count: int) -> Pages:
        large = self._large.take(count)
        self.has[large], self._tenant[large] = True, request_id
        self._held[large], self._empty[large] = self.ratio, 0
        self._count_cut(count, count * self.ratio)
        return self._small.take(large, axis=0).ravel()

    def _cut_part(self, request_id: int, count: int) -> range:
        large = self._large.take_one()
        self.has_one[large], self._tenant_of[large] = True, request_id
        self._held_in[large], self._empty_in[large] = count, self.ratio - count
        self._count_cut(1, count)
        pages = range(large, self.ratio * self._num_large, self._num_large)
        self._add_holes(large, pages[: count - 1 : -1])
        return pages[:count]

    def _count_cut(self, num_large: int, num_small: int) -> None:
        self.num_locked += num_large
        self.num_held += num_small
        self.num_taken_own += num_small - num_large

    def take_others(self, count: int) -> Pages:
        """Steps 4 and 5. No large page is evictable by now, so each victim lies in a locked one."""
        holes = as_pages(*self._fill(self._holes, count))
        self.num_taken_others += len(holes)
        if not (short := count - len(holes)):
            return holes
        victims = self.cached.pop(short)
        self._keys[victims] = NO_KEY
        np.add.at(self._held, victims % self._num_large, 1)
        self.num_held += short
        self.num_evicted += short
        return np.concatenate((holes, victims))

    def evict(self, large: Pages | int) -> None:
        """Drop the small pages in one evictable large page, or in several."""
        pages = self._small.take(large, axis=0).ravel()
        self.cached.remove(pages[self._keys[pages] != NO_KEY] if self._most_empty else pages)
        self._keys[pages] = NO_KEY
        self.has[large] = False
        self.num_evictable -= len(pages) // self.ratio

    def large_for(self, count: int, cached: Pages) -> int:
        """The large pages that it would take to pin these small pages, and then to have `count` more."""
        locked = len(self._large_under(cached)) if len(cached) else 0
        return locked + self.least_large(count + len(cached) - locked * self.ratio)

    def _large_under(self, cached: Pages) -> Pages:
        """The evictable large pages that pinning these small pages would lock."""
        large = cached % self._num_large
        large = large[self._is_last(large)]
        return large[~self._is_locked(large)]

    def pin(self, cached: Pages) -> Pages:
        """Hold cached small pages again. Returns the large pages that are no longer evictable."""
        locked = self._large_under(cached)
        self.num_locked += len(locked)
        self.num_evictable -= len(locked)
        for large in locked[self._empty[locked] > 0].tolist():
            pages = self._small[large]
            self._add_holes(large, pages[self._keys[pages] == NO_KEY].tolist())
        self.cached.remove(cached)
        np.add.at(self._held, cached % self._num_large, 1)
        self.num_held += len(cached)
        return locked

    def release(self, request: Request, pages: Pages) -> Vacated:
        blank, keyed, keys = by_key(pages, self._keys)
        self.cached.add(keyed, keys, request)
        self.num_held -= len(pages)
        large = pages % self._num_large
        np.subtract.at(self._held, large, 1)
        if len(blank):
            np.add.at(self._empty, under := blank % self._num_large, 1)
            for page in blank[self._is_locked(under)].tolist():
                self._add_holes(page % self._num_large, [page])

        newest = self._is_last(large).nonzero()[0]
        newest = newest[~self._is_locked(large[newest])]
        large, keys = large[newest], self._keys[pages[newest]]
        vacated = Vacated(NO_PAGES, large, keys)
        if np.count_nonzero(num_empty := self._empty[large]):
            for page in self._holes.keys() & large[num_empty > 0].tolist():
                self.num_holes -= len(self._drop_holes(page))
            emptied = num_empty == self.ratio
            vacated = Vacated(large[emptied], large[~emptied], keys[~emptied])
            self.has[vacated.empty] = False
        self.num_locked -= len(large)
        self.num_evictable += len(vacated.evictable)
        return vacated

    def release_one(self, request: Request, page: int) -> int | None:
        """Returns its large page if that has become evictable. One that is empty goes back to its pool."""
        large = page % self._num_large
        self.num_held -= 1
        self._held_in[large] -= 1
        if key := self._key_of[page]:
            self.cached.add_few([page], [key], request)
        else:
            self._empty_in[large] += 1
            self._add_holes(large, [page])
        if self._held_in[large] or self._most_empty < self._empty_in[large] < self.ratio:
            return None
        self.num_locked -= 1
        if self._empty_in[large]:
            self.num_holes -= len(self._drop_holes(large))
        if self._empty_in[large] < self.ratio:
            self.num_evictable += 1
            return large
        self.has_one[large] = False
        self._large.put_one_empty(large)
        return None

    def _is_locked(self, large: Pages) -> NDArray[np.bool_]:
        return self._held[large].astype(np.bool_) | self._is_mixed[self._empty[large]]

    def _is_last(self, large: Pages) -> NDArray[np.bool_]:
        """Marks the last mention of each large page: `np.unique` without the sort."""
        order = np.arange(len(large))
        self._scratch[large] = order
        return self._scratch[large] == order  # type: ignore[no-any-return]

    def _add_holes(self, large: int, pages: Sequence[int]) -> None:
        if large not in self._holes:
            self._holes[large] = self._tied.setdefault(self._tenant_of[large], {})[large] = []
        self._holes[large] += pages
        self.num_holes += len(pages)

    def _drop_holes(self, large: int) -> list[int]:
        tenant = self._tenant_of[large]
        del self._tied[tenant][large]
        if not self._tied[tenant]:
            del self._tied[tenant]
        return self._holes.pop(large)

    def _fill(self, holes_by_large: dict[int, list[int]], count: int) -> list[int]:
        taken: list[int] = []
        while count and holes_by_large:
            large = next(iter(holes_by_large))
            holes = holes_by_large[large]
            some = holes[: -count - 1 : -1]
            del holes[-count:]
            taken += some
            count -= len(some)
            self._held_in[large] += len(some)
            self._empty_in[large] -= len(some)
            if not holes:
                self._drop_holes(large)
        self.num_held += len(taken)
        self.num_holes -= len(taken)
        return taken
