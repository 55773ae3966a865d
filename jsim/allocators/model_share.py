"""One allocator under several models, each of which sees only its own page groups.

the allocator's groups   | 0  1 | 2 |
the first model's          0  1
the second model's                0
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from jsim.allocators.base import Allocator
from jsim.allocators.device import DriverCalls
from jsim.models.model import Kind
from jsim.policies.pages import NO_PAGES, Pages
from jsim.request import Request

_T = TypeVar("_T")


class ModelShare(Allocator):
    """It has no pages of its own, and makes no take in bulk, as another model may want the room first."""

    def __init__(self, whole: Allocator, model: int) -> None:
        first, self.setup = whole.setup.of_each_model()[model]
        indices = range(first, first + len(self.setup.groups))
        own = [number for number, group in enumerate(whole.layout) if group.layer_groups[0] in indices]
        self.whole, self.first_group = whole, own[0]
        self._own = slice(own[0], own[-1] + 1)
        self.layout = tuple(
            replace(group, layer_groups=tuple(index - first for index in group.layer_groups))
            for group in whole.layout[self._own]
        )
        self.keys, self.orders, self.last_use = whole.keys, whole.orders, whole.last_use
        self.hit_alignment, self.has_encoder_cache = whole.hit_alignment, whole.has_encoder_cache
        self.oracle, self.kernel, self.large_pages = whole.oracle, whole.kernel, whole.large_pages
        self.notes, self.without_effect = whole.notes, whole.without_effect
        self._priorities, self._guarded = whole._priorities, whole._guarded
        self.keeps_embeddings = whole.keeps_embeddings and any(
            group.kind is Kind.EMBEDDING for group in self.setup.groups
        )

    def _among_all(self, own: Sequence[_T], others: _T) -> list[_T]:
        entries = [others] * len(self.whole.layout)
        entries[self._own] = own
        return entries

    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        return self.whole.fits(
            request, self._among_all(counts, 0), self._among_all(pins, NO_PAGES), watermark
        )

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        taken = self.whole.take(request, self._among_all(counts, 0))
        return taken and taken[self._own]

    def take_one_each(self, request: Request, groups: Sequence[int]) -> list[int] | None:
        return self.whole.take_one_each(request, [self.first_group + group for group in groups])

    def pin(self, pages: Sequence[Pages]) -> None:
        self.whole.pin(self._among_all(pages, NO_PAGES))

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        self.whole.give_back(request, self._among_all(pages, NO_PAGES))

    def give_back_one_each(self, request: Request, pages: Mapping[int, int]) -> None:
        self.whole.give_back_one_each(request, {self.first_group + n: page for n, page in pages.items()})

    def begin(self, request: Request, hit: Sequence[Pages]) -> None:
        self.whole.begin(request, self._among_all(hit, NO_PAGES))

    def end(self, request: Request, *, finished: bool) -> None:
        self.whole.end(request, finished=finished)

    def demote(self, pages: Sequence[Pages]) -> None:
        self.whole.demote(self._among_all(pages, NO_PAGES))

    def protect(self, pages: Sequence[Pages]) -> None:
        self.whole.protect(self._among_all(pages, NO_PAGES))

    def evict_all(self) -> None:
        if self.whole.separates_models:
            self.whole.evict_groups(self._own)
        else:
            self.whole.evict_all()

    def usage(self) -> tuple[int, ...]:
        return self.whole.usage()

    def address(self, group: int, page: int) -> int:
        return self.whole.address(self.first_group + group, page)

    def extents(self, group: int, page: int) -> Sequence[tuple[int, int]]:
        return self.whole.extents(self.first_group + group, page)

    def num_copies(self, group: int, pages: Pages, blocks: Pages) -> int:
        return self.whole.num_copies(self.first_group + group, pages, blocks)

    @property
    def pending(self) -> DriverCalls | None:
        return self.whole.pending

    @pending.setter
    def pending(self, calls: DriverCalls | None) -> None:
        self.whole.pending = calls

    def drain(self) -> DriverCalls | None:
        return self.whole.drain()


def shares_of(allocator: Allocator) -> list[Allocator]:
    """One for each served model."""
    return [ModelShare(allocator, model) for model in range(len(allocator.setup.models))] or [allocator]


def whole_of(allocator: Allocator) -> Allocator:
    return allocator.whole if isinstance(allocator, ModelShare) else allocator
