"""PagedAttention, as vLLM runs it without its hybrid manager."""

from collections.abc import Sequence
from typing import Any

from jsim.allocators.base import Allocator, PageGroup, Setup
from jsim.allocators.pool import Pool
from jsim.models.model import Kind
from jsim.policies.full import FullAttention
from jsim.policies.pages import NO_KEY, NO_PAGES, Pages, as_index
from jsim.policies.state import RecurrentState
from jsim.step import Request
from jsim.units import NEVER, format_bytes


class Paged(Allocator):
    """One page size and one table: every attention layer keeps every token, image or text.

        | state slots | null block | pages ...

    State layers get a slot for each sequence at start-up, and prefix caching is then off. Vision embeddings
    are not kept, so the encoder runs again for each chunk.
    """

    def __init__(self, setup: Setup) -> None:
        kinds = [group.kind for group in setup.groups]
        attention = tuple(n for n, kind in enumerate(kinds) if kind not in (Kind.STATE, Kind.EMBEDDING))
        state = tuple(n for n, kind in enumerate(kinds) if kind is Kind.STATE)
        self._page_bytes = setup.block_size * sum(setup.groups[n].entry_bytes for n in attention)
        self._slot_bytes = sum(setup.groups[n].entry_bytes for n in state)

        most_for_slots = setup.pool_bytes // 2 if attention else setup.pool_bytes
        self._num_slots = min(setup.max_num_seqs, most_for_slots // self._slot_bytes) if state else 0
        self._pages_offset = self._num_slots * self._slot_bytes
        self._num_pages = (setup.pool_bytes - self._pages_offset) // self._page_bytes if attention else 0
        self._leftover_bytes = setup.pool_bytes - self._pages_offset - self._num_pages * self._page_bytes
        self._null_bytes = self._page_bytes if self._num_pages else 0
        self._page_ids = range(1, self._num_pages)

        groups = (
            PageGroup(attention, FullAttention(), setup.block_size, self._page_bytes),
            PageGroup(state, RecurrentState(), NEVER, self._slot_bytes),
        )
        layout = [group for group in groups if group.layer_groups]
        super().__init__(setup, layout, max(self._num_pages, self._num_slots))
        self.evict_all()
        if state:
            self.prefix_caching = False
            self.notes.append(self._describe_slots())

    def _describe_slots(self) -> str:
        capped = self._num_slots < self.setup.max_num_seqs
        why = (
            "as many as it has room for, which caps the batch"
            if capped
            else "so --max-num-seqs is all that fit"
        )
        return (
            f"paged sets aside {self._num_slots:,} state slots ({format_bytes(self._pages_offset)}), {why}. "
            "With state layers it has no prefix caching."
        )

    def fits(self, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        if self._slot_bytes and counts[-1] > self._slots.num_empty:
            return False
        if not self._page_bytes:
            return True
        return counts[0] + len(pins[0]) + int(watermark * self._num_pages) <= self._pages.available

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        for number, count in enumerate(counts):
            if count > self._pools[number].available:
                return None
        taken = []
        for number, count in enumerate(counts):
            pages, evicted = self._pools[number].take(count) if count else (NO_PAGES, NO_PAGES)
            if len(evicted):
                self.keys[as_index(evicted)] = NO_KEY
            taken.append(pages)
        return taken

    def pin(self, pages: Sequence[Pages]) -> None:
        self._pages.cached.remove(pages[0])

    def give_back(self, pages: Sequence[Pages]) -> None:
        for pool, released in zip(self._pools, pages, strict=True):
            keyed = self.keys[released] != NO_KEY
            pool.cached.add(released[keyed])
            pool.put_empty(released[~keyed])

    def evict_all(self) -> None:
        self.keys[:] = NO_KEY
        self._pages, self._slots = Pool(self._page_ids), Pool(range(self._num_slots))
        self._pools = [self._slots if group.policy.in_place else self._pages for group in self.layout]

    def usage(self) -> tuple[int, ...]:
        size, cached, empty = self._page_bytes, self._pages.cached.size, self._pages.num_empty
        idle_slots = self._slots.num_empty * self._slot_bytes
        held = (len(self._page_ids) - cached - empty) * size + self._pages_offset - idle_slots
        return held, 0, self._null_bytes + idle_slots, self._leftover_bytes, cached * size, empty * size

    def address(self, group: int, page: int) -> int:
        if self.layout[group].policy.in_place:
            return page * self._slot_bytes
        return self._pages_offset + page * self._page_bytes

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        return {"state_slots": self._num_slots} if self._slot_bytes else {}
