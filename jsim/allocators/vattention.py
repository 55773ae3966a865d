"""vAttention (Prabhu et al., ASPLOS 2025; arXiv 2405.04437v3). Where its code differs, the code wins."""

from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from jsim.allocators.base import Allocator, PageGroup, Setup
from jsim.allocators.device import DriverCalls, Kernel, MappingCalls
from jsim.allocators.layouts import block_sizes
from jsim.allocators.scattered import ScatteredPages
from jsim.allocators.vattention_layout import buffers, row_layout
from jsim.config.settings import Factor, PageBytes
from jsim.policies.pages import NO_KEY, NO_PAGES, Pages, join
from jsim.policies.state import NO_CHECKPOINTS
from jsim.policies.trimmed import Trimmed
from jsim.request import Request
from jsim.units import ceil_div, format_bytes

_DRIVER_PAGES = [64 << 10, 128 << 10, 256 << 10, 2 << 20]
_KEEPS_WINDOWS = "vattention frees no window without unmap=true"


@dataclass(slots=True)
class _Slot:
    number: int
    model: int
    """In whose buffers it lies."""
    spare: list[Pages]
    """For each group, the rows that are mapped beyond what the slot's request has, in order."""
    returned: list[Pages]
    """Those that its request has just given back from the slot's start."""
    spare_bytes: int = 0
    mapped_bytes: int = 0
    """Of the rows that its request has."""


class VAttention(ScatteredPages):
    """A request has a *slot*, which is a contiguous virtual range in each layer's buffers. Physical pages are
    mapped into it on demand, a *row* at a time: one page in each buffer.

    Args:
        page: The physical page. A stock driver has only 2 MB; the authors' has 64, 128 and 256 KB.
        overlap: Map what a decode needs, and unmap, while the GPU computes.
        defer: Leave a finished request's rows mapped, for the slot's next request or until memory is short.
        eager: Tokens to map ahead in the slot that will be handed out next.
        sliced: Put all layers of a group in the same buffers, so that a row is two pages.
        unmap: Unmap the rows that have left a window. Not in the paper.
        alias: Cache prefixes, by mapping the same rows into several slots. Not in the paper.
        prefill_factor, decode_factor: The contiguous kernel's time over the paged one's.
    """

    default_rules: ClassVar[Mapping[str, Any]] = {"keep_embeddings": False}
    fixed_rules = ("allocate_first",)  # rows are mapped into a slot, and which slot depends on the hit
    matched_options: ClassVar[Mapping[str, Any]] = {"unmap": True, "alias": True}
    follows_block_size = False
    # Every row goes through its request's slot, so the short cuts of scattered pages do not apply.
    take_one_each, give_back_one_each = Allocator.take_one_each, Allocator.give_back_one_each
    room_in_bulk = Allocator.room_in_bulk

    def __init__(
        self,
        setup: Setup,
        *,
        page: PageBytes = _DRIVER_PAGES[-1],
        overlap: bool = True,
        defer: bool = True,
        eager: int = 0,
        sliced: bool = False,
        unmap: bool = False,
        alias: bool = False,
        prefill_factor: Factor | None = None,
        decode_factor: Factor | None = None,
    ) -> None:
        setup = replace(setup, prefix_caching=setup.prefix_caching and alias)
        super().__init__(setup, row_layout(setup, page, sliced=sliced, unmap=unmap), page)
        self.kernel = Kernel("contiguous", prefill_factor, decode_factor)
        self.page_bytes, self.sliced = page, sliced
        self._overlap, self._defer, self._eager = overlap, defer, eager
        self._none = [NO_PAGES] * len(self.layout)
        self._slots: list[_Slot] = []
        self._models = [own for _, own in setup.of_each_model()]
        self._idle: list[list[int]] = [[] for _ in self._models]
        self._model_of = [setup.model_of(group.layer_groups[0]) for group in self.layout]
        self._slot_of: dict[Request, _Slot] = {}
        self._spare_bytes = 0
        self._admitted: set[int] = set()
        """The models that have had a new request since the last step."""
        self._num_maps = self._num_unmaps = 0
        if page not in _DRIVER_PAGES:
            self.notes.append(
                f"no driver is known to have pages of {format_bytes(page)}. vattention's calls are timed as "
                "those of the next size up, or else of 2 MiB."
            )
        if not alias:
            self.without_effect["enable_prefix_caching"] = "vattention caches no prefix without alias=true"
        if not unmap and setup.rules.retention != "likely":
            self.without_effect["lag"] = _KEEPS_WINDOWS
        if not unmap:
            self.without_effect |= dict.fromkeys(("hit_margin", "trim_prefill"), _KEEPS_WINDOWS)

    @property
    def _available_bytes(self) -> int:
        return self._free_bytes + self._cached_bytes + self._spare_bytes

    def begin(self, request: Request, hit: Sequence[Pages]) -> None:
        super().begin(request, hit)
        self._slot_of[request] = slot = self._choose_slot(request.model, request.num_tokens)
        self._idle[slot.model].remove(slot.number)
        self._admitted.add(slot.model)
        if request.num_computed:  # the rows that were hit take their place
            self._unmap_spare(slot, background=False)
        elif self.setup.rules.trim_prefill:  # spare rows lie at the slot's start, where a window may not
            pairs = zip(self.layout, slot.spare, strict=True)
            of_use = [NO_PAGES if _is_trimmed(group, request) else rows for group, rows in pairs]
            self._unmap_spare(slot, background=False, but=of_use)
        slot.mapped_bytes = self._bytes([len(rows) for rows in hit])
        self._call(maps=slot.mapped_bytes, background=False)

    def _choose_slot(self, model: int, tokens: int) -> _Slot:
        """The lowest idle slot. If that has enough rows, then the idle one with the fewest that has."""
        if not (idle := self._idle[model]):
            idle.append(len(self._slots))
            self._slots.append(_Slot(len(self._slots), model, self._none, self._none))
        need, lowest = self._bytes(self._rows_for(model, tokens)), self._slots[idle[0]]
        if lowest.spare_bytes <= need:
            return lowest
        enough = (slot for slot in map(self._slots.__getitem__, idle) if slot.spare_bytes >= need)
        return min(enough, key=lambda slot: slot.spare_bytes)

    def _rows_for(self, model: int, tokens: int) -> list[int]:
        """Of a prompt of text, that a slot can have ready."""
        rows = (
            ceil_div(tokens, group.block_size)
            if group.policy.per_token
            else group.policy.retention is NO_CHECKPOINTS
            for group in self.layout
        )
        return [count * (owner == model) for count, owner in zip(rows, self._model_of, strict=True)]

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        if self._bytes(counts) > self._available_bytes:
            return None
        slot, background = self._slot_of[request], request.num_scheduled >= request.prefill_len
        inherited = [rows[:count] for rows, count in zip(slot.spare, counts, strict=True)]
        self._set_spare(slot, [rows[count:] for rows, count in zip(slot.spare, counts, strict=True)])
        self._count_padding([len(rows) for rows in inherited], 1)
        slot.mapped_bytes += self._bytes(counts)
        missing = [count - len(rows) for count, rows in zip(counts, inherited, strict=True)]
        self._reclaim(self._bytes(missing), background)
        return list(map(np.concatenate, zip(inherited, self._map(request, missing, background), strict=True)))

    def _map(self, request: Request, counts: list[int], background: bool) -> Sequence[Pages]:
        self._call(maps=self._bytes(counts), background=background)
        rows = super().take(request, counts)
        assert rows is not None
        return rows

    def _reclaim(self, need: int, background: bool) -> None:
        """From the highest slot down, cut each to what its request has, until so many bytes are free."""
        for slot in reversed(self._slots):
            if need <= self._free_bytes or not self._spare_bytes:
                return
            if slot.spare_bytes:
                self._unmap_spare(slot, background=background)

    def _unmap_spare(self, slot: _Slot, *, background: bool, but: Sequence[Pages] = ()) -> None:
        """Except in the groups that have rows in `but`, which the spare ones follow on from."""
        spare = [rows if but and len(but[number]) else NO_PAGES for number, rows in enumerate(slot.spare)]
        gone = [rows for rows, kept in zip(slot.spare, spare, strict=True) if kept is not rows]
        size = slot.spare_bytes - self._bytes([len(rows) for rows in spare])
        self._call(unmaps=size, background=background)
        self._empty(join(gone), size)
        self._set_spare(slot, spare)

    def _set_spare(self, slot: _Slot, spare: list[Pages]) -> None:
        size = self._bytes([len(rows) for rows in spare])
        self._spare_bytes += size - slot.spare_bytes
        slot.spare, slot.spare_bytes = spare, size

    def _keep_mapped(self, slot: _Slot, spare: list[Pages], counts: list[int]) -> None:
        """So many held rows have become spare."""
        self._count_padding(counts, -1)
        self._set_spare(slot, spare)

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        """Rows that begin the slot come back only as the request stops, and `end` decides on them."""
        slot = self._slot_of[request]
        whole = [self._defer and _begins_slot(group, request) for group in self.layout]
        slot.returned = [rows if waits else NO_PAGES for rows, waits in zip(pages, whole, strict=True)]
        self._unmap(
            request, slot, [NO_PAGES if waits else rows for rows, waits in zip(pages, whole, strict=True)]
        )

    def _unmap(self, request: Request, slot: _Slot, pages: Sequence[Pages]) -> None:
        size = self._bytes([len(rows) for rows in pages])
        slot.mapped_bytes -= size
        self._call(unmaps=size, background=True)
        super().give_back(request, pages)

    def end(self, request: Request, *, finished: bool) -> None:
        """Rows stay mapped for the slot's next request, unless some request may yet hit them."""
        slot, may_hit = (
            self._slot_of.pop(request),
            request.segments or request.num_preemptions or not finished,
        )
        kept, slot.returned = slot.returned, self._none
        if self._models[slot.model].prefix_caching and may_hit:
            self._unmap(request, slot, kept)
            kept = self._none
        self._unmap_spare(slot, background=True, but=kept)
        self.keys[join(kept)] = NO_KEY
        counts = [len(rows) for rows in kept]
        self._keep_mapped(
            slot, [np.append(rows[::-1], rest) for rows, rest in zip(kept, slot.spare, strict=True)], counts
        )
        self._call(unmaps=slot.mapped_bytes - self._bytes(counts), background=True)  # others still hold these
        insort(self._idle[slot.model], slot.number)
        super().end(request, finished=finished)

    def drain(self) -> DriverCalls | None:
        for model in sorted(self._admitted) if self._eager else ():
            if sum(slot.model == model for slot in self._slot_of.values()) < self._models[model].max_num_seqs:
                self._map_ahead(self._choose_slot(model, self._eager))
        self._admitted.clear()
        return super().drain()

    def _map_ahead(self, slot: _Slot) -> None:
        wanted = self._rows_for(slot.model, self._eager)
        missing = [max(0, count - len(rows)) for count, rows in zip(wanted, slot.spare, strict=True)]
        if self._bytes(missing) <= self._free_bytes:
            rows = self._map(Request(0, self._eager), missing, background=True)
            self._keep_mapped(slot, list(map(np.concatenate, zip(slot.spare, rows, strict=True))), missing)

    def _call(self, *, maps: int = 0, unmaps: int = 0, background: bool) -> None:
        """Ask the driver to map or unmap so many bytes, a page at a time."""
        if not (maps or unmaps):
            return
        size = self.page_bytes
        self.pending = self.pending or DriverCalls(MappingCalls(size), MappingCalls(size))
        calls = self.pending.background if background and self._overlap else self.pending.blocking
        calls.maps += maps // size
        calls.unmaps += unmaps // size
        self._num_maps += maps // size
        self._num_unmaps += unmaps // size

    def usage(self) -> tuple[int, ...]:
        held, padding, _, *rest = super().usage()
        return held - self._spare_bytes, padding, self._spare_bytes, *rest

    def num_copies(self, group: int, pages: Pages, blocks: Pages) -> int:
        """A request's rows follow one another in each buffer, wherever their physical pages lie."""
        layers = self.setup.groups[self.layout[group].layer_groups[0]]
        num_blocks = min(1, len(blocks)) + int(np.count_nonzero(blocks[1:] != blocks[:-1]))
        return num_blocks * buffers(layers, self.sliced)

    def slot_of(self, request: Request) -> int:
        """Its virtual range is the so-manyth in each buffer."""
        return self._slot_of[request].number

    def spare_rows(self) -> list[Sequence[Pages]]:
        """For each slot and group, the rows that are mapped after those of the slot's request, if any."""
        return [slot.spare for slot in self._slots]

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        return {
            "tokens_per_page": block_sizes(self.layout),
            "row_bytes": self._sizes,
            "map_calls": self._num_maps,
            "unmap_calls": self._num_unmaps,
        }


def _is_trimmed(group: PageGroup, request: Request) -> bool:
    return isinstance(group.policy, Trimmed) and not _begins_slot(group, request)


def _begins_slot(group: PageGroup, request: Request) -> bool:
    policy = group.policy
    if policy.in_place:
        return policy.retention is NO_CHECKPOINTS
    return policy.keeps_all or not policy.of(request).first_kept(request.num_computed, group.block_size)
