"""Nothing lost in an offload tier: no copy is read before it has ended, or written over while it runs."""

from collections import deque
from typing import NamedTuple

from jsim.cache.offload.copies import Copy
from jsim.request import Request
from jsim.sim.invariants.case import Case
from jsim.sim.invariants.content_audit import ContentAudit
from jsim.sim.invariants.stepper import require
from jsim.sim.span import Span
from jsim.timing.executor import Step

_Place = tuple[int, int, int]
"""Of a page on the host: its replica, its block, and its number in that."""


class _Store(NamedTuple):
    replica: int
    pages: dict[_Place, dict[int, int]]
    """What is in each one's cells."""
    after: int
    """How many steps must have run before it can end."""


class CopyAudit(ContentAudit):
    """Keeps a pretend host memory too. A copy spoils its target as it begins, and fills it as it ends."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._host: dict[_Place, list[int]] = {}
        self._stores: dict[Copy, _Store] = {}
        self._known_cells: dict[tuple[Request, int, int], list[int]] = {}
        """For a finished request's last store, as an allocator need not know where a released page lay."""
        self._num_run = [0] * len(self.cluster.engines)
        self._earliest_ps = [deque[int]() for _ in self.cluster.engines]
        """For each step in flight, the end of the last store whose pages it writes over."""

    def inspect(self, step: Step) -> None:
        super().inspect(step)
        if self.case.offloading:
            for request, group, _, page in self.held():
                self._known_cells[request, group, page] = self._cells(group, page)
        self._earliest_ps[self.replica].append(self._overwritten_until())

    def ran(self, span: Span) -> None:
        self._num_run[span.replica] += 1
        is_late_enough = span.start_ps + span.stall_ps >= self._earliest_ps[span.replica].popleft()
        require(is_late_enough, "a step writes over a page that is still being stored")

    def copy_began(self, replica: int, copy: Copy, ready_ps: int) -> None:
        self.turn_to(replica)
        pages = self._pages(copy)
        if copy.is_load:
            for cells in pages.values():
                self._fill(cells, 0)
            require(ready_ps >= self._overwritten_until(), "a load writes over a page that is being stored")
            return
        self._require_own(copy)
        blocks = {(replica, block) for block in copy.ids.tolist()}
        self._host = {place: page for place, page in self._host.items() if place[:2] not in blocks}
        contents = {place: {cell: self._pool[cell] for cell in cells} for place, cells in pages.items()}
        in_flight = len(self._earliest_ps[replica]) if copy.request in self.holders else 0
        self._stores[copy] = _Store(replica, contents, self._num_run[replica] + in_flight)

    def copy_ended(self, replica: int, copy: Copy) -> None:
        self.turn_to(replica)
        if not copy.is_load:
            store = self._stores.pop(copy)
            require(self._num_run[replica] >= store.after, "a store ends before the step that computes it")
            self._host |= {place: list(page.values()) for place, page in store.pages.items()}
            return
        for place, cells in self._pages(copy).items():
            require(place in self._host, f"request {copy.request.id} loads a page that has not been stored")
            for cell, value in zip(cells, self._host[place], strict=True):
                self._pool[cell] = value

    def _require_own(self, copy: Copy) -> None:
        """Or the fault would show only if the store were ever loaded."""
        others = (request for request in self.holders if request.model != copy.request.model)
        taken = {
            cell
            for each in others
            for n, table in self.tables(each)
            for page in table.held().tolist()
            for cell in self._cells(n, page)
        }
        stored = (cell for cells in self._pages(copy).values() for cell in cells)
        require(taken.isdisjoint(stored), "a store reads a page that another model has taken")

    def _pages(self, copy: Copy) -> dict[_Place, list[int]]:
        pages = {}
        for group, *columns, _ in copy.parts:
            for slot, page, block in zip(*(column.tolist() for column in columns), strict=True):
                cells = self._known_cells.get((copy.request, group.host.number, page))
                if not (cells and copy.request.finish_ps):
                    cells = self._cells(group.host.number, page)
                place = self.replica, block, slot % group.host.pages_per_block
                pages[place] = cells[: group.page_bytes // self.case.unit_bytes]
        return pages

    def _overwritten_until(self) -> int:
        """The end of the last store whose pages have changed. One of a fixed delay is taken to be instant."""
        if self.case.offloading and self.case.offloading.transfer_steps:
            return 0
        ends_ps = (
            copy.end_ps
            for copy, store in self._stores.items()
            if store.replica == self.replica
            and any(
                self._pool[cell] != value for page in store.pages.values() for cell, value in page.items()
            )
        )
        return max(ends_ps, default=0)
