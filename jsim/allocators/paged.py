"""PagedAttention, as vLLM runs it without its hybrid manager."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jsim.allocators.base import Allocator, Setup
from jsim.allocators.device import Kernel
from jsim.allocators.layouts import one_table, padded
from jsim.allocators.pool import Pool
from jsim.config.settings import Factor
from jsim.policies.pages import Pages
from jsim.policies.rules import COPIED_STATE_RULES, WINDOW_RULES
from jsim.request import Request
from jsim.units import format_bytes


class Paged(Allocator):
    """One page size and one table: every attention layer keeps every token, image or text.

        | state slots | null block | pages ...

    State layers get a slot for each sequence at start-up, and prefix caching is then off. Vision embeddings
    are not kept, so the encoder runs again for each chunk.

    Args:
        share_kv: If false, a layer that reads another's cache gets room of its own, and never uses it. The
            Jenga artifact's baseline sizes its pages so.
        prefill_factor, decode_factor: The time of some other paged kernel, over the profile's.
    """

    fixed_rules = (
        *WINDOW_RULES,
        "retention",
        "checkpoint",
        *COPIED_STATE_RULES,
        "backdate",
        "keep_embeddings",
    )
    one_model_because = "it has one block table and one page size for all layers"

    def __init__(
        self,
        setup: Setup,
        *,
        share_kv: bool = True,
        prefill_factor: Factor | None = None,
        decode_factor: Factor | None = None,
    ) -> None:
        layout = one_table(setup)
        lent = sum(group.borrowers * group.bytes_per_token for group in setup.groups)
        if lent and not share_kv:
            layout[0] = padded(layout[0], layout[0].page_bytes + lent * layout[0].block_size)
        self._page_bytes = sum(group.page_bytes for group in layout if not group.policy.in_place)
        self._slot_bytes = sum(group.page_bytes for group in layout if group.policy.in_place)
        self._num_slots = self._num_pages = 0
        if self._slot_bytes:
            most_for_slots = setup.pool_bytes // 2 if self._page_bytes else setup.pool_bytes
            self._num_slots = min(_slots_wanted(setup), most_for_slots // self._slot_bytes)
            setup = replace(setup, prefix_caching=False)
        self._pages_offset = self._num_slots * self._slot_bytes
        if self._page_bytes:
            self._num_pages = (setup.pool_bytes - self._pages_offset) // self._page_bytes
        self._leftover_bytes = setup.pool_bytes - self._pages_offset - self._num_pages * self._page_bytes
        self._null_bytes = self._page_bytes if self._num_pages else 0

        super().__init__(setup, layout, max(self._num_pages, self._num_slots))
        self.kernel = Kernel("paged", prefill_factor, decode_factor)
        self._pages = Pool(range(1, self._num_pages), self.keys, self.new_order(self._num_pages))
        self._slots = Pool(range(self._num_slots), self.keys, self._pages.cached)  # none is cached with these
        self._pools = [self._slots if group.policy.in_place else self._pages for group in layout]
        if self._slot_bytes:
            self.notes.append(self._describe_slots())
        if not lent:
            self.without_effect["share_kv"] = "no layer of the model reads another's cache"

    def _describe_slots(self) -> str:
        capped = self._num_slots < _slots_wanted(self.setup)
        why = (
            "as many as it has room for, which caps the batch" if capped else "one for each of --max-num-seqs"
        )
        if self.setup.num_speculative_tokens and not capped:
            why += " and for each of their draft tokens"
        return (
            f"paged sets aside {self._num_slots:,} state slots ({format_bytes(self._pages_offset)}), {why}. "
            "With state layers it has no prefix caching."
        )

    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        if self._slot_bytes and counts[-1] > self._slots.num_empty:
            return False
        if not self._page_bytes:
            return True
        return counts[0] + len(pins[0]) + int(watermark * self._num_pages) <= self._pages.available

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        for number, count in enumerate(counts):
            if count > self._pools[number].available:
                return None
        return list(map(Pool.take, self._pools, counts))

    def take_one_each(self, request: Request, groups: Sequence[int]) -> list[int] | None:
        """Only one table has tokens."""
        pool = self._pages
        return [pool.take_one()] if pool.num_empty or pool.cached.size else None

    def room_in_bulk(self, groups: Sequence[int]) -> int:
        return self._pages.room_in_bulk(1)

    def take_in_bulk(self, groups: Sequence[int], most: int) -> list[list[int]]:
        return self._pages.take_in_bulk(1, most)

    def pin(self, pages: Sequence[Pages]) -> None:
        self._pages.cached.remove(pages[0])

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        for number, released in enumerate(pages):
            self._pools[number].give_back(request, released)

    def evict_all(self) -> None:
        self._pages.evict_all()

    def usage(self) -> tuple[int, ...]:
        size, cached, empty = self._page_bytes, self._pages.cached.size, self._pages.num_empty
        idle_slots = self._slots.num_empty * self._slot_bytes
        taken, reserved = self._pages.size - cached - empty, self._null_bytes + idle_slots
        padding = taken * self.layout[0].padding_bytes
        held = taken * size - padding + self._pages_offset - idle_slots
        return held, padding, reserved, self._leftover_bytes, cached * size, empty * size

    def address(self, group: int, page: int) -> int:
        if self.layout[group].policy.in_place:
            return page * self._slot_bytes
        return self._pages_offset + page * self._page_bytes

    def region(self, group: int) -> range | None:
        count = self._num_slots if self.layout[group].policy.in_place else self._num_pages
        return range(self.address(group, 0), self.address(group, count))

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        return {"state_slots": self._num_slots} if self._slot_bytes else {}


def _slots_wanted(setup: Setup) -> int:
    return setup.max_num_seqs * (1 + setup.num_speculative_tokens)
