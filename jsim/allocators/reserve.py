"""Contiguous reservation: Orca, in the three forms of the PagedAttention paper (arXiv 2309.06180, 6.1)."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from jsim.allocators.base import Allocator, Setup
from jsim.allocators.device import Kernel
from jsim.allocators.extents import Buddies, FreeRanges
from jsim.allocators.layouts import one_table, padded
from jsim.errors import InputError
from jsim.policies.pages import NO_PAGES, Pages
from jsim.policies.rules import Rules
from jsim.request import Request
from jsim.units import ceil_div, format_bytes


@dataclass(slots=True)
class _Reservation:
    taken: range
    size: int
    """The pages asked for, before any rounding."""
    used: int = 0


class Reserve(Allocator):
    """At admission a request gets one range for all that it may come to, so it is never preempted.

        | states | tokens so far | reserved ...

    Every attention layer keeps every token, and there is no prefix cache.

    Args:
        length: How much is reserved. `max` is the model's length, and `known` the prompt and the true
            output. `pow2` rounds that output up to a power of two. The last two know the future.
        buddy: Place ranges with a buddy allocator, as PagedAttention's paper assumes, not by first fit.
    """

    fixed_rules = tuple(
        each.name for each in fields(Rules) if each.name not in ("rules", "count_image_tokens")
    )
    additive = False
    one_model_because = "it measures every reservation in one model's tokens"

    def __init__(
        self, setup: Setup, *, length: Literal["max", "pow2", "known"] = "max", buddy: bool = False
    ) -> None:
        layout = one_table(setup)
        self._page_bytes = layout[0].page_bytes
        self._spans = [ceil_div(group.page_bytes, self._page_bytes) for group in layout]
        layout = [
            padded(group, span * self._page_bytes) for group, span in zip(layout, self._spans, strict=True)
        ]
        self._num_pages = setup.pool_bytes // self._page_bytes
        super().__init__(replace(setup, prefix_caching=False), layout, self._num_pages)
        self.kernel = Kernel("contiguous")
        self.without_effect["enable_prefix_caching"] = "reserve has no prefix cache"
        self.oracle = length != "max"
        self._length = length
        self._free = (Buddies if buddy else FreeRanges)(self._num_pages)
        self._reservations: dict[Request, _Reservation] = {}
        self._held = self._padding_bytes = self._reserved = self._taken = 0
        self._latest_size, self._usable = 1, self._num_pages
        least = self._free.rounded(self._pages_for(Request(0, 1)))
        if length == "max" and self._free.find(least) is None:
            need, pool = format_bytes(least * self._page_bytes), format_bytes(setup.pool_bytes)
            raise InputError(
                f"reserve needs {need} for a request of {setup.max_model_len:,} tokens, and the pool of "
                f"{pool} has no such range. Lower --max-model-len, or try reserve:length=known."
            )

    def _pages_for(self, request: Request) -> int:
        setup, output = self.setup, request.output_len or 1
        most = max(setup.max_model_len + request.text_start, request.prompt_len)
        tokens = most
        if self._length != "max":
            output = output if self._length == "known" else 1 << (output - 1).bit_length()
            tokens = min(most, request.prompt_len + output - 1 + setup.num_speculative_tokens)
        states = 1 + setup.num_speculative_tokens
        return sum(
            span * states if group.policy.in_place else ceil_div(tokens, group.block_size)
            for group, span in zip(self.layout, self._spans, strict=True)
        )

    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        size = self._free.rounded(self._pages_for(request))
        left = self._num_pages - self._taken - size
        return left >= int(watermark * self._num_pages) and self._free.find(size) is not None

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        reservation = self._reservations.get(request) or self._reserve(request)
        if reservation is None:
            return None
        taken = [NO_PAGES] * len(counts)
        for number in reversed(range(len(counts))):  # the state comes first
            if count := counts[number]:
                first, span = reservation.taken.start + reservation.used, self._spans[number]
                taken[number] = np.arange(first, first + count * span, span)
                reservation.used += count * span
                self._held += count * span
                self._padding_bytes += count * self.layout[number].padding_bytes
        assert reservation.used <= reservation.size
        return taken

    def _reserve(self, request: Request) -> _Reservation | None:
        size = self._pages_for(request)
        rounded = self._free.rounded(size)
        if (start := self._free.find(rounded)) is None:
            return None
        self._reservations[request] = reservation = _Reservation(range(start, start + rounded), size)
        self._free.take(reservation.taken)
        self._latest_size = rounded
        self._count(reservation, 1)
        return reservation

    def _count(self, reservation: _Reservation, sign: int) -> None:
        self._reserved += sign * reservation.size
        self._taken += sign * len(reservation.taken)
        self._usable = self._free.usable(self._latest_size)

    def pin(self, pages: Sequence[Pages]) -> None:
        """Nothing is ever cached."""

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        for group, span, released in zip(self.layout, self._spans, pages, strict=True):
            self._held -= len(released) * span
            self._padding_bytes -= len(released) * group.padding_bytes

    def end(self, request: Request, *, finished: bool) -> None:
        reservation = self._reservations.pop(request)
        self._free.put(reservation.taken)
        self._count(reservation, -1)

    def evict_all(self) -> None:
        """Nothing is ever cached."""

    def usage(self) -> tuple[int, ...]:
        """Gaps too small for the latest reservation are stranded."""
        size = self._page_bytes
        held, reserved = self._held * size - self._padding_bytes, (self._reserved - self._held) * size
        padding, free = self._padding_bytes + (self._taken - self._reserved) * size, self._usable * size
        return held, padding, reserved, self.setup.pool_bytes - self._taken * size - free, 0, free

    def address(self, group: int, page: int) -> int:
        return page * self._page_bytes

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        return {"oracle": self.oracle}
