"""The order in which cached pages are evicted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jsim.policies.clocked import Clocked
from jsim.policies.future import Future
from jsim.policies.pages import Keys, Pages, as_pages, join, prefix_lengths
from jsim.request import Request

_MIN_SCAN = 256
_FEW = 8
_REMOVED = -1


def longest_first(keys: Keys) -> NDArray[np.intp]:
    """An order for pages released together in which all layer groups lose the same tokens.

    This is Jenga's `set_prefix_length`.
    """
    return (-prefix_lengths(keys)).argsort(kind="stable")


@dataclass(frozen=True, kw_only=True)
class EvictionSetup:
    """What an eviction order is told at start-up."""

    pool_bytes: int
    prefix_bytes: Callable[[int], int]
    """What it takes to resume after so many tokens: keys and values, windows and states."""
    prefill_flops: Callable[[int], float]
    """What a hit on so many tokens saves."""
    alpha: float | None = None
    """Marconi's, unless it is to be tuned."""


class Foresight(ABC):
    """What an order that is an oracle is shown."""

    future: Future
    forgets: bool
    """Whether some layers resume from a window or a state, and not from all of a prefix."""

    @abstractmethod
    def would_hit(self, request: Request, num_pages: int) -> tuple[Pages, int]:
        """The cached pages that a request would hit now, in an order of so many ids; and any branch point."""

    @abstractmethod
    def keep_all(self, keys: Keys) -> NDArray[np.bool_]:
        """Which pages are of layers that keep all of a prefix."""


class EvictionOrder(Clocked, ABC):
    """The pages that hold a prefix and that no running request uses. An allocator may have several orders.

    A subclass takes its options as keyword-only arguments with defaults.
    """

    oracle: ClassVar[bool] = False
    """Whether it is given `foresight`, as no real server's can be."""
    foresight: Foresight
    knows_one_model: ClassVar[bool] = False
    """Whether it cannot rank the pages of several served models."""
    takes_alpha: ClassVar[bool] = False
    """Whether it reads its setup's `alpha`."""
    is_queue = False
    """Whether its next victims are settled, whenever and in whatever batches they are popped."""

    def __init__(self, num_pages: int, setup: EvictionSetup) -> None:
        """Page ids are below `num_pages`."""
        self.size = 0
        """The number of pages in the order, which a subclass keeps true."""

    @abstractmethod
    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        """Pages, perhaps none, that the request let go of together. Between equals, the first goes first."""

    @abstractmethod
    def remove(self, pages: Pages) -> None:
        """Members that leave other than by `pop`, as on a hit."""

    @abstractmethod
    def pop(self, count: int) -> Pages:
        """The next `count` victims, at most `size`. The array is good until the next call."""

    def add_few(self, pages: list[int], keys: list[int], request: Request) -> None:
        """A decode frees and takes single pages, so an order may gain by doing without the arrays."""
        self.add(as_pages(*pages), as_pages(*keys), request)

    def pop_one(self) -> int:
        return self.pop(1).item()

    def pop_bytes(self, amount: int, page_bytes: NDArray[np.int64]) -> Pages:
        """Victims that come to at least `amount` (or else all), given each page's size."""
        victims = []
        while amount > 0 and self.size:
            victims.append(page := self.pop_one())
            amount -= page_bytes.item(page)
        return np.array(victims, np.int64)

    def enqueue(self, request: Request) -> None:
        """A request has arrived or been preempted, and waits."""

    def dequeue(self, request: Request) -> None:
        """It waits no longer."""

    def begin(self, request: Request) -> None:
        """A request has been admitted, with a hit of its `num_computed` tokens."""

    def end(self, request: Request, *, finished: bool) -> None:
        """It has finished or been preempted, and let go of its pages."""

    def report(self) -> dict[str, Any]:
        """The order's own figures for the summary."""
        return {}


class Orders:
    """Makes one allocator's orders. It is older than the run, which `join`s it before any page is taken."""

    def __init__(self, kind: type[EvictionOrder], options: Mapping[str, Any]) -> None:
        self.future = Future() if kind.oracle else None
        self._kind, self._options = kind, options
        self._early: list[EvictionOrder] = []
        self._run: tuple[Callable[[], int], Foresight | None] | None = None

    def __call__(self, num_pages: int, setup: EvictionSetup) -> EvictionOrder:
        self._early.append(order := self._kind(num_pages, setup, **self._options))
        if self._run:
            self.join(*self._run)
        return order

    def join(self, read_clock_ps: Callable[[], int], foresight: Foresight | None) -> None:
        self._run = read_clock_ps, foresight
        while self._early:
            order = self._early.pop()
            order.read_clock_ps = read_clock_ps
            if foresight:
                order.foresight = foresight


class Lru(EvictionOrder):
    """Least recently used first.

    A page is in use until it is released, so the order of release is the order of last access and nothing
    is stamped per step. That is Jenga's `update_last_access`: a request's groups release together, and so
    are equally old.

    A page that is removed leaves a gap in the queue, which `pop` passes over.
    """

    def __init__(self, num_pages: int, setup: EvictionSetup) -> None:
        super().__init__(num_pages, setup)
        self.is_queue = type(self) is Lru
        self._place = np.zeros(num_pages, np.int64)
        self._queue: Pages = np.empty(0, np.int64)
        self._page_at = self._queue.data
        self._head = self._tail = 0
        self._placed = 0  # `_place` is brought up to date only for a removal, which many pages never see

    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        self.push(pages)

    def add_few(self, pages: list[int], keys: list[int], request: Request) -> None:
        for page in pages:
            if self._tail == len(self._page_at):
                self._make_room(1)
            self._page_at[self._tail] = page
            self._tail += 1
            self.size += 1

    def push(self, pages: Pages) -> None:
        if count := len(pages):
            if self._tail + count > len(self._queue):
                self._make_room(count)
            self._queue[self._tail : self._tail + count] = pages
            self._tail += count
            self.size += count

    def remove(self, pages: Pages) -> None:
        if not len(pages):
            return
        if self._placed < self._tail:
            start, self._placed = max(self._head, self._placed), self._tail
            self._place[self._queue[start : self._tail]] = np.arange(start, self._tail)
        self._queue[self._place[pages]] = _REMOVED
        self.size -= len(pages)

    def pop_one(self) -> int:
        page: int = self._page_at[self._head]
        if page == _REMOVED:
            return self.pop(1).item()
        self._head += 1
        self.size -= 1
        return page

    def pop(self, count: int) -> Pages:
        head = self._head
        pages = self._queue[head : head + count]
        has_gaps = count and self._tail - head > self.size and pages.item(pages.argmin()) == _REMOVED
        self.size -= count
        if not has_gaps:
            self._head += count
            return pages
        found = []
        while count:
            stop = min(self._tail, self._head + max(2 * count, _MIN_SCAN))
            live = self._live(stop)[:count]
            found.append(self._queue[live])
            count -= len(live)
            self._head = stop if count else live.item(-1) + 1
        return join(found)

    def pop_bytes(self, amount: int, page_bytes: NDArray[np.int64]) -> Pages:
        found = []
        while amount > 0 and self.size:
            first = self.pop(1)
            amount -= (size := page_bytes.item(first.item()))
            found.append(first)
            if amount > _FEW * size:  # take those after it at once, as far as they are within the amount
                live = self._live(min(self._tail, self._head + amount // size))
                pages = self._queue[live]
                freed = np.cumsum(page_bytes[pages])
                if count := int(freed.searchsorted(amount, "right")):
                    found.append(pages[:count])
                    amount -= freed.item(count - 1)
                    self._head = live.item(count - 1) + 1
                    self.size -= count
        return join(found)

    def _live(self, stop: int) -> NDArray[np.intp]:
        """The places from the head up to `stop` that are no gaps."""
        places: NDArray[np.intp] = (self._queue[self._head : stop] != _REMOVED).nonzero()[0]
        return places + self._head

    def _make_room(self, count: int) -> None:
        pages = self._queue[self._live(self._tail)]
        self._queue = np.empty(2 * (len(pages) + count) + _MIN_SCAN, np.int64)
        self._page_at = self._queue.data
        self._head = self._tail = self._placed = self.size = 0
        self.push(pages)
