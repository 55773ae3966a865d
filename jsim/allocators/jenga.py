"""Jenga (Zhang et al., SOSP 2025; sections 4 and 5 of arXiv 2503.18292v1)."""

import math
from collections.abc import Mapping, Sequence
from operator import mul
from typing import Any, ClassVar, Literal

import numpy as np

from jsim.allocators.base import USAGE, Allocator, LargePages, Setup
from jsim.allocators.device import Kernel
from jsim.allocators.layouts import padded_to_divide, page_groups
from jsim.allocators.small_pages import CutPages, LargePagePool
from jsim.config.settings import Factor
from jsim.policies.eviction import longest_first
from jsim.policies.pages import NO_KEY, NO_PAGES, Pages, by_key, join
from jsim.request import Request
from jsim.units import format_bytes

_FEW_LARGE_PAGES = 64
_MOST_LARGE_BYTES = 64 << 30
"""No GPU has room for a page of this size for each of a few groups."""
_STEPS = ("own_small_page", "empty_large_page", "evict_large_page", "any_small_page", "evict_small_page")


class Jenga(Allocator):
    """Each layer group has its own small page. These nest in large pages of their least common multiple.

    A small page for a request comes from the first of these that has one:

    1. an empty small page in a large page tied to the request;
    2. an empty large page, which becomes tied to it;
    3. the least recently used evictable large page, of any group;
    4. any empty small page of the group;
    5. the group's least recently used cached small page.

    Args:
        reclaim: Evict even a large page that mixes empty and cached small pages. The paper does not.
            With several models, the default is true.
        pad: Pad the small pages a little, so that a few times the largest is a multiple of all. The paper
            does not. `auto` does so only where the LCM would be over 64 GiB. With several models, the
            default is true.
        prefill_factor, decode_factor: The time of a kernel that strides over layers, over a paged one's.
    """

    # Unrelated models have a large LCM, so most large pages mix empty and cached small pages. By the paper's
    # rules, which are for one model, those then fill the pool.
    several_models_options: ClassVar[Mapping[str, Any]] = {"pad": True, "reclaim": True}

    def __init__(
        self,
        setup: Setup,
        *,
        reclaim: bool = False,
        pad: bool | Literal["auto"] = "auto",
        prefill_factor: Factor | None = None,
        decode_factor: Factor | None = None,
    ) -> None:
        layout = page_groups(setup)
        unpadded_bytes = math.lcm(*(group.page_bytes for group in layout))
        if unpadded_bytes > _MOST_LARGE_BYTES if pad == "auto" else pad:
            layout = padded_to_divide(layout)
        self._lcm_bytes, self._paddings = unpadded_bytes, [group.padding_bytes for group in layout]
        self._padding_bytes = 0
        self._large_bytes = math.lcm(*(group.page_bytes for group in layout))
        self._num_large, self._leftover_bytes = divmod(setup.pool_bytes, self._large_bytes)
        self._ratios = [self._large_bytes // group.page_bytes for group in layout]
        self._reclaim = reclaim
        self._steps_before_reset = [0] * len(_STEPS)
        super().__init__(setup, layout, self._num_large * max(self._ratios))
        self.kernel = Kernel("page_first", prefill_factor, decode_factor)
        self.large_pages = LargePages(
            self._num_large, self._large_bytes, lambda pages: pages % self._num_large, reclaim
        )
        self._start_empty()
        if max(self._ratios) == 1:
            self.without_effect["reclaim"] = "the model's pages are all of one size"
        elif self._num_large < _FEW_LARGE_PAGES:
            advice = " Try jenga:pad=true." if self._large_bytes == unpadded_bytes else ""
            self.notes.append(
                f"jenga's large page, the LCM of its small pages, is {format_bytes(self._large_bytes)}, "
                f"and the pool holds {self._num_large}.{advice}"
            )
        if setup.models and reclaim and max(self._ratios) > 1:
            self.notes.append(
                "jenga by default pads the small pages of several models, and reclaims large pages that are "
                "partly empty. The paper's rules are jenga:pad=false,reclaim=false."
            )
        if pad == "auto" and self._large_bytes < unpadded_bytes:
            self.notes.append(
                f"the LCM of jenga's small pages is {format_bytes(unpadded_bytes)}, so they are padded to "
                f"divide a large page of {format_bytes(self._large_bytes)}. The paper does not do that."
            )

    def _start_empty(self) -> None:
        self.orders.clear()
        self._large = LargePagePool(range(self._num_large), self.keys, self.new_order(self._num_large))
        self._cutters = [
            CutPages(self.keys, self._large, ratio, self._reclaim, self.new_order(len(self.keys)))
            if ratio > 1 and self._num_large
            else None
            for ratio in self._ratios
        ]
        """None for a group whose small page is the large page. Only steps 2 and 3 apply to it."""
        self._cut = [(n, group) for n, group in enumerate(self._cutters) if group]
        self._key_of = self.keys.data

    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        need = int(watermark * self._num_large)
        for index, cutter in enumerate(self._cutters):
            need += (
                cutter.large_for(counts[index], pins[index]) if cutter else counts[index] + len(pins[index])
            )
        return need <= self._large.available

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        # Each group is first promised the large pages that it cannot do without. Only the slack beyond them
        # is first come first served, or one group's step 2 would take the page that another has to have.
        slack = self._large.available - sum(counts)
        for index, group in self._cut:
            if counts[index]:
                slack += counts[index] - group.least_large(counts[index])
        if slack < 0:
            return None

        large, taken = self._large, []
        for index, count in enumerate(counts):
            if not count:
                taken.append(NO_PAGES)
            elif cutter := self._cutters[index]:
                most, before = cutter.least_large(count) + slack, large.available
                taken.append(np.asarray(cutter.take_own(request.id, count, most), np.int64))
                slack = most - (before - large.available)
            else:
                taken.append(large.take(count))
        for index, group in self._cut:
            if short := counts[index] - len(taken[index]):
                taken[index] = join([taken[index], group.take_others(short)])
        self._padding_bytes += sum(map(mul, counts, self._paddings))
        return taken

    def take_one_each(self, request: Request, groups: Sequence[int]) -> list[int] | None:
        large, pages = self._large, []
        if large.num_empty + large.cached.size < len(groups):  # they may compete
            return super().take_one_each(request, groups)
        for index in groups:
            self._padding_bytes += self._paddings[index]
            cutter = self._cutters[index]
            pages.append(cutter.take_one(request.id) if cutter else large.take_one())
        return pages

    def room_in_bulk(self, groups: Sequence[int]) -> int:
        """Where a small page comes from depends on its request, and a reclaimed large page is part empty."""
        if self._reclaim or any(map(self._cutters.__getitem__, groups)):
            return 0
        return self._large.room_in_bulk(len(groups))

    def take_in_bulk(self, groups: Sequence[int], most: int) -> list[list[int]]:
        pages = self._large.take_in_bulk(len(groups), most)
        self._padding_bytes += len(pages) * sum(map(self._paddings.__getitem__, groups))
        return pages

    def pin(self, pages: Sequence[Pages]) -> None:
        self._padding_bytes += sum(map(mul, map(len, pages), self._paddings))
        for cutter, cached in zip(self._cutters, pages, strict=True):
            if len(cached):
                self._large.cached.remove(cutter.pin(cached) if cutter else cached)

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        """A large page ranks as the newest small page in it."""
        self._padding_bytes -= sum(map(mul, map(len, pages), self._paddings))
        evictable, newest = [], []
        for index, some in enumerate(pages):
            if len(some):
                cutter = self._cutters[index]
                empty, large, keys = cutter.release(request, some) if cutter else by_key(some, self.keys)
                self._large.put_empty(empty)
                evictable.append(large)
                newest.append(keys)
        large, keys = join(evictable), join(newest)
        if len(evictable) > 1:
            large, keys = large[order := longest_first(keys)], keys[order]
        self._large.cached.add(large, keys, request)

    def give_back_one_each(self, request: Request, pages: Mapping[int, int]) -> None:
        evictable, keys = [], []
        for index, page in pages.items():
            self._padding_bytes -= self._paddings[index]
            key, large = self._key_of[page], None
            if cutter := self._cutters[index]:
                large = cutter.release_one(request, page)
            elif key:
                large = page
            else:
                self._large.put_one_empty(page)
            if large is not None:
                evictable.append(large)
                keys.append(key)
        self._large.cached.add_few(evictable, keys, request)

    def evict_all(self) -> None:
        self.keys[:], self._steps_before_reset = NO_KEY, self._steps()
        self._start_empty()

    def usage(self) -> tuple[int, ...]:
        size, large, padding = self._large_bytes, self._large, self._padding_bytes
        assigned, cached = (large.size - large.num_empty) * size, large.cached.size * size
        held, stranded = assigned - cached, 0
        for group in large.cutters:  # so far its large pages were counted as if whole
            if group.num_locked or group.num_evictable:
                small = size // group.ratio
                held += group.num_held * small - group.num_locked * size
                cached += group.cached.size * small - group.num_evictable * size
                stranded += group.num_holes * small
        free = large.size * size - held - cached - stranded
        return held - padding, padding, 0, stranded + self._leftover_bytes, cached, free, assigned

    def address(self, group: int, page: int) -> int:
        small, large = divmod(page, self._num_large)
        return large * self._large_bytes + small * self.layout[group].page_bytes

    def num_copies(self, group: int, pages: Pages, blocks: Pages) -> int:
        """Small pages are copied as one where they follow one another in a large page and a host block."""
        if self._ratios[group] == 1:
            return len(pages)
        follows = (pages[1:] - pages[:-1] == self._num_large) & (blocks[1:] == blocks[:-1])
        return len(pages) - int(np.count_nonzero(follows))

    def _steps(self) -> list[int]:
        """How many pages each step has given."""
        counts = [(0, self._large.num_taken_empty, self._large.num_evicted, 0, 0), self._steps_before_reset]
        counts += [
            (each.num_taken_own, 0, 0, each.num_taken_others, each.num_evicted) for _, each in self._cut
        ]
        return list(map(sum, zip(*counts, strict=True)))

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        mean = dict(zip((*USAGE, "assigned"), mean_usage, strict=True))
        return {
            "large_page_bytes": self._large_bytes,
            **({"lcm_bytes": self._lcm_bytes} if self.setup.models else {}),
            "small_page_bytes": [group.page_bytes for group in self.layout],
            "large_page_fill": (mean["held"] + mean["padding"] + mean["cached"]) / mean["assigned"],
            "allocation_steps": (steps := dict(zip(_STEPS, self._steps(), strict=True))),
            "allocation_shares": {step: count / max(1, sum(steps.values())) for step, count in steps.items()},
        }
