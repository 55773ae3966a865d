"""The contract between the cache and an allocator.

An allocator hands out pages and takes them back. It knows nothing of tokens, reference counts or time.
To it a page is *empty*, *held* by some running request, or *cached*: given back with a key still on it.
Arguments with an entry per page group follow the order of `layout`.
"""

from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from jsim.allocators.copies import copies_by_layer
from jsim.allocators.device import DriverCalls, Kernel
from jsim.config.limits import MAX_TOKENS
from jsim.config.releases import Release, release_of
from jsim.errors import InputError
from jsim.models.model import Kind, LayerGroup
from jsim.policies.dated import DatedLru, LastUse
from jsim.policies.eviction import EvictionOrder, EvictionSetup, Lru
from jsim.policies.eviction_priority import EvictionPriorities
from jsim.policies.layer import LayerPolicy
from jsim.policies.pages import NO_PAGES, Keys, Pages, as_pages, join
from jsim.policies.rules import Rules
from jsim.request import Request
from jsim.units import format_bytes

MAX_PAGES = 1 << 26
WORTH_TELLING = 0.01
"""The share of the pool that makes a caveat."""


class Usage(NamedTuple):
    """Bytes, summing to the pool. The ledger itself splits `held` into needed, dead and partial."""

    held: int = 0
    padding: int = 0
    reserved: int = 0
    stranded: int = 0
    cached: int = 0
    free: int = 0


USAGE = Usage._fields
_CHOSEN_FOR_ALL = ("rules", "pool_bytes", "block_size", "long_prefill_token_threshold")


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What an allocator is told at start-up."""

    groups: tuple[LayerGroup, ...]
    pool_bytes: int
    block_size: int = 16
    prefix_caching: bool = True
    chunked_prefill: bool = True
    max_num_seqs: int = 1024
    max_model_len: int = MAX_TOKENS
    max_num_batched_tokens: int = 8192
    max_concurrent_batches: int = 1
    """The steps in flight: 2 under asynchronous scheduling."""
    long_prefill_token_threshold: int = 0
    num_speculative_tokens: int = 0
    prefill_flops: Callable[[int], float] = float
    """Of a prompt of so many tokens. Without a model's shape, each token counts the same."""
    rules: Rules = field(default_factory=Rules)
    release: Release = field(default_factory=release_of)
    """Of vLLM."""
    models: tuple["Setup", ...] = ()
    """If several models are served: each one's own, whose `groups` follow one another in these."""

    @classmethod
    def of_models(cls, models: Sequence["Setup"]) -> "Setup":
        """They differ only in what follows from the model."""
        if len(models) == 1:
            return models[0]
        return replace(
            models[0],
            groups=tuple(group for each in models for group in each.groups),
            prefix_caching=any(each.prefix_caching for each in models),
            max_num_seqs=sum(each.max_num_seqs for each in models),
            max_model_len=max(each.max_model_len for each in models),
            max_num_batched_tokens=max(each.max_num_batched_tokens for each in models),
            models=tuple(models),
        )

    def of_each_model(self) -> list[tuple[int, "Setup"]]:
        """The index of its first group, and its setup under what the allocator has chosen for all."""
        firsts = accumulate((len(each.groups) for each in self.models), initial=0)
        chosen = {name: getattr(self, name) for name in _CHOSEN_FOR_ALL}
        return [
            (first, replace(own, prefix_caching=own.prefix_caching and self.prefix_caching, **chosen))
            for first, own in zip(firsts, self.models, strict=False)
        ] or [(0, self)]

    def model_of(self, group: int) -> int:
        """The number of the model that has this one of `groups`."""
        return bisect(list(accumulate(len(each.groups) for each in self.models)), group)

    @property
    def max_in_flight_tokens(self) -> int:
        """A window frees nothing that a step in flight reads, so it may hold so many tokens more."""
        return self.max_concurrent_batches * self.max_num_batched_tokens

    def prefix_bytes(self, tokens: int) -> int:
        """What it takes to resume after so many tokens of text; of several models, the most."""
        if self.models:
            return max(each.prefix_bytes(tokens) for each in self.models)
        total = 0
        for group in self.groups:
            if group.kind is Kind.STATE:
                total += group.entry_bytes
            elif group.kind not in (Kind.CROSS, Kind.EMBEDDING):
                total += group.entry_bytes * min(tokens, group.window or tokens)
        return total


class Spot(NamedTuple):
    """Where a tensor begins: in the so-manyth slab of a page, at an offset in bytes."""

    slab: int
    offset: int


class Packing(NamedTuple):
    """Of a page that is several slabs, which lie anywhere. No tensor crosses from one to another."""

    slab_bytes: int
    spots: Sequence[tuple[Spot, ...]]
    """For each layer: of its keys and values; or of its recurrent state and any convolution state."""


@dataclass(frozen=True)
class PageGroup:
    """Layers that share a page table: one page holds `block_size` tokens of all of them, or one state."""

    layer_groups: tuple[int, ...]
    """Indices into the model's groups."""
    policy: LayerPolicy
    """What the table keeps, which may be more than its layers read."""
    block_size: int
    page_bytes: int
    padding_bytes: int = 0
    """The part of a page that holds nothing."""
    layers: tuple[int, ...] = ()
    """How many layers of each of those groups, if not all."""
    packing: Packing | None = None
    """Where the layers lie, unless they follow one another."""

    @property
    def block_tables(self) -> int:
        """Those that a server keeps for a request: one for each slab of a page."""
        return self.page_bytes // self.packing.slab_bytes if self.packing else 1

    def entries(self, groups: Sequence[LayerGroup]) -> list[tuple[int, int]]:
        """Each layer group's index, and the bytes of one token or state of it here."""
        layers = self.layers or [groups[index].layers for index in self.layer_groups]
        pairs = zip(self.layer_groups, layers, strict=True)
        return [(index, groups[index].entry_bytes // groups[index].layers * count) for index, count in pairs]


class LargePages(NamedTuple):
    """Of an allocator that cuts each of its large pages into small ones of one group."""

    number: int
    size_bytes: int
    under: Callable[[Pages], Pages]
    """The large page of each small one."""
    reclaims: bool = False
    """Whether one that mixes empty and cached small pages can be evicted."""


def _of_one_model(tokens: int) -> NoReturn:
    raise InputError(
        "the eviction order asks for the bytes or the FLOPs of a prefix, which differ between the served "
        "models. Try evict=lru or evict=queue."
    )


class Allocator(ABC):
    """A subclass takes a `Setup`, then its own options as keyword-only arguments with defaults."""

    default_rules: ClassVar[Mapping[str, Any]] = {}
    """Where its policies differ from the defaults of `Rules`."""
    fixed_rules: ClassVar[Sequence[str]] = ()
    """The fields of `Rules` that do not apply to it, and so are not among its options."""
    matched_options: ClassVar[Mapping[str, Any]] = {}
    """The options of its own that it needs in order to follow the same policies as the others."""
    several_models_options: ClassVar[Mapping[str, Any]] = {}
    """The defaults of its own options that are different when it serves several models."""
    follows_block_size: ClassVar[bool] = True
    """Whether `Setup.block_size` decides its pages."""
    additive: ClassVar[bool] = True
    """Whether a request takes just the pages that it asks for, so that several may be placed as one."""
    separates_models: ClassVar[bool] = False
    """Whether memory that one of several served models frees is of no use to another."""
    one_model_because: ClassVar[str | None] = None
    """Why it cannot serve several models, if it cannot. It completes "..., as"."""
    first_group = 0
    """Of a `ModelShare`: the number that its first page group has in the whole allocator, and so in keys."""

    def __init__(self, setup: Setup, layout: Sequence[PageGroup], num_pages: int) -> None:
        if num_pages > MAX_PAGES:
            most = format_bytes(setup.pool_bytes * MAX_PAGES // num_pages)
            way_out = f"Lower --kv-cache-memory-bytes to under {most}"
            way_out += ", or raise --block-size" * self.follows_block_size
            raise InputError(
                f"a pool of {format_bytes(setup.pool_bytes)} is {num_pages:,} pages; the limit is "
                f"{MAX_PAGES:,}. {way_out}."
            )
        self.setup = setup
        self.layout = tuple(layout)
        self.keys: Keys = np.zeros(num_pages, np.int64)
        """Each page's key. The cache writes keys; the allocator evicts a page by clearing its key."""
        self.notes: list[str] = []
        """What a user might not expect of this allocator in this setup."""
        self.without_effect: dict[str, str] = {}
        """Its settings, and the server's options, that cannot matter to it in this setup; and why."""
        self.hit_alignment = 1
        """Hits are multiples of this many tokens, besides being whole pages."""
        self.has_encoder_cache = False
        """Whether it keeps embeddings outside its pool, in a cache whose size limits a step."""
        self.keeps_embeddings = any(
            setup.groups[index].kind is Kind.EMBEDDING for group in layout for index in group.layer_groups
        )
        """Whether an image is encoded only once in a prefill."""
        self.oracle = False
        """Whether it is to be told each request's `output_len`."""
        self.kernel = Kernel()
        self.large_pages: LargePages | None = None
        self.pending: DriverCalls | None = None
        """The driver calls that the next step must make."""
        self.orders: list[EvictionOrder] = []
        self.last_use = LastUse()
        self._priorities: EvictionPriorities | None = None
        self._guarded: EvictionPriorities | None = None
        self._copies_of_a_page: dict[int, int] = {}

    def new_order(self, num_pages: int) -> EvictionOrder:
        """An eviction order of the kind that `evict=` asks for. It is told of each request."""
        rules, setup = self.setup.rules, self._eviction_setup()
        order = rules.evict(num_pages, setup)
        if type(order) is Lru and (rules.backdate or rules.allocate_first):  # release no longer tells age
            order = DatedLru(num_pages, setup, self.last_use)
        self.orders.append(order)
        return order

    def with_priorities(self, order: EvictionOrder) -> EvictionOrder:
        """An allocator's one order of all its pages, made to follow the advice of `demote` and `protect`."""
        self._priorities = EvictionPriorities(order, len(self.keys), self._eviction_setup())
        return self._priorities

    @property
    def heeds_advice(self) -> bool:
        """That of `demote` and `protect`."""
        return self._priorities is not None

    def set_guard(self, guard: bool) -> None:
        """Whether protected pages are kept from waiting requests. To be called after `with_priorities`."""
        if self.setup.rules.retention != "likely" or not self.setup.prefix_caching:
            self.without_effect["guard"] = "only retention=likely, with a prefix cache, has pages to guard"
        elif guard:
            self._guarded = self._priorities

    def guarded_bytes(self, pins: Sequence[Pages] = ()) -> int:
        """Of the cached pages that `fits` must leave, other than `pins`. `usage` has them as reserved."""
        if not (self._guarded and self._guarded.protected_bytes):
            return 0
        return self._guarded.protected_bytes - sum(map(self._guarded.protected_bytes_among, pins))

    def _eviction_setup(self) -> EvictionSetup:
        setup, alpha = self.setup, self.setup.rules.alpha
        return EvictionSetup(
            pool_bytes=setup.pool_bytes,
            prefix_bytes=_of_one_model if setup.models else setup.prefix_bytes,
            prefill_flops=_of_one_model if setup.models else setup.prefill_flops,
            alpha=None if alpha == "tuned" else alpha,
        )

    @abstractmethod
    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        """Whether, once `pins` were pinned, a waiting request's `take` would succeed and leave that share of
        the pool. Changes nothing.

        A request that has begun is asked about once more, when its load from elsewhere has ended.
        """

    @abstractmethod
    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        """That many pages without keys for each group, evicting as needed; or None, changing nothing.

        The arrays are good until the next call.
        """

    @abstractmethod
    def pin(self, pages: Sequence[Pages]) -> None:
        """Make cached pages held again, keys and all."""

    @abstractmethod
    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        """Held pages that lost their last holder, each group's from the end of the request backwards."""

    @abstractmethod
    def evict_all(self) -> None:
        """Empty the pool. Called only while no page is held."""

    @abstractmethod
    def usage(self) -> tuple[int, ...]:
        """A `Usage`, or as it is faster a plain tuple; then any gauges that `report` wants."""

    @abstractmethod
    def address(self, group: int, page: int) -> int:
        """The offset in the pool of the page's first byte."""

    # Most calls are a decode's. The next four only make those faster, and must choose the same pages.

    def take_one_each(self, request: Request, groups: Sequence[int]) -> list[int] | None:
        """`take` of a page for each of these groups."""
        counts = [0] * len(self.layout)
        for group in groups:
            counts[group] = 1
        taken = self.take(request, counts)
        return None if taken is None else [taken[group].item() for group in groups]

    def give_back_one_each(self, request: Request, pages: Mapping[int, int]) -> None:
        """`give_back` of one page in each of some groups, which are in order. All end at the same token."""
        groups = range(len(self.layout))
        self.give_back(request, [as_pages(pages[group]) if group in pages else NO_PAGES for group in groups])

    def room_in_bulk(self, groups: Sequence[int]) -> int:
        """How many calls of `take_one_each` are sure to succeed, whoever makes them and whenever.

        Until it needs the allocator for anything else, the cache then only counts them.
        """
        return 0

    def take_in_bulk(self, groups: Sequence[int], most: int) -> list[list[int]]:
        """A row of pages for each of the next calls that were counted: at least one, and at most so many.

        Each call must change `usage` by the same amounts, as the ledger spreads the change evenly.
        """
        raise NotImplementedError

    def evict_groups(self, groups: slice) -> None:
        """If it `separates_models`: `evict_all` for one model's groups, while others may hold pages."""
        raise NotImplementedError

    def extents(self, group: int, page: int) -> Sequence[tuple[int, int]]:
        """The offset and length of each piece of a held page, in order."""
        return [(self.address(group, page), self.layout[group].page_bytes)]

    def region(self, group: int) -> range | None:
        """The bytes that the group's pages are cut from, if nothing but pages of that size lie there.

        A server stores such a region layer by layer.
        """
        return None

    def num_copies(self, group: int, pages: Pages, blocks: Pages) -> int:
        """The contiguous copies that move these pages to or from an offload tier, where each is in the
        so-manyth of some contiguous `blocks`. Changes nothing.

        By default a page is one copy; or one for each of its slabs; or, in a `region`, as many as in vLLM.
        """
        if group not in self._copies_of_a_page:
            self._copies_of_a_page[group] = self._page_copies(group)
        return len(pages) * self._copies_of_a_page[group]

    def _page_copies(self, group: int) -> int:
        page, groups = self.layout[group], self.setup.groups
        if self.kernel.layout != "paged" or self.region(group) is None:
            return page.block_tables
        layers = [groups[index] for index in page.layer_groups]
        counts = page.layers or [each.layers for each in layers]
        tables = sum(groups[each.layer_groups[0]].kind is not Kind.EMBEDDING for each in self._beside(group))
        return copies_by_layer(list(zip(layers, counts, strict=True)), tables, self.setup.release)

    def _beside(self, group: int) -> Sequence[PageGroup]:
        """The page groups that one server would store together with this one, itself included."""
        return self.layout

    def begin(self, request: Request, hit: Sequence[Pages]) -> None:
        """A request has been admitted with these pages, which are pinned. Its first `take` follows."""
        for order in self.orders:
            order.begin(request)

    def end(self, request: Request, *, finished: bool) -> None:
        """It has finished or been preempted, and given back its pages."""
        for order in self.orders:
            order.end(request, finished=finished)

    def demote(self, pages: Sequence[Pages]) -> None:
        """Advice that these cached pages be evicted first."""
        if self._priorities:
            self._priorities.demote(join(list(pages)))

    def protect(self, pages: Sequence[Pages]) -> None:
        """Advice that these cached pages be evicted last."""
        if self._priorities:
            for group, some in zip(self.layout, pages, strict=True):
                self._priorities.protect(some, group.page_bytes)

    def drain(self) -> DriverCalls | None:
        """Hand over what is `pending`, once a step is scheduled."""
        calls, self.pending = self.pending, None
        return calls

    def caveats(self, mean_usage: Sequence[float]) -> list[str]:
        """What the ledger does not show, to be told beside it."""
        return []

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        """The allocator's own figures for the summary, given the time average of `usage`."""
        return {}
