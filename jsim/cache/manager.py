"""The KV cache as the scheduler sees it."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from jsim.allocators.base import Allocator
from jsim.cache.group import Group
from jsim.cache.lookup import Hit, Lookup
from jsim.cache.protected import ProtectedPages
from jsim.cache.rolling_table import RollingStateTable
from jsim.cache.state_table import CopiedStateTable
from jsim.cache.table import BlockTable
from jsim.cache.token_table import TokenTable
from jsim.cache.whole_prompt import WholePrompt
from jsim.config.limits import MAX_TOKENS
from jsim.models.model import Kind
from jsim.policies.kinds import policies_for
from jsim.policies.likely import Likely
from jsim.policies.pages import NO_KEY, Pages, prefix_lengths
from jsim.policies.rolling_state import RollingState
from jsim.policies.state import CopiedState, make_room_for_drafts
from jsim.policies.trimmed import Trimmed
from jsim.request import Chunk, Image, Request
from jsim.units import NEVER

_STATE_TABLES: dict[type, Callable[[Group, Request, int, Pages], BlockTable]] = {
    CopiedState: CopiedStateTable,
    RollingState: RollingStateTable,
}


@dataclass(slots=True)
class Holding:
    """A running request's tables, and the token counts at which they next need attention."""

    tables: list[BlockTable]
    room: int
    free_at: int
    publish_at: int = 0
    room_elsewhere: int = 0
    """In the tables of other groups than those that a decode fills most often."""
    pages_only_until: int = 0
    """Before this position a decode needs nothing but a page in each of those groups."""
    new_pages: list[int] = field(default_factory=list)
    """Pages that have yet to be entered in the tables."""

    def next_change(self, lag: int) -> int:
        """The next position at which `grow` has work for a decode, with so many tokens in flight."""
        return min(self.room, self.free_at + lag, self.publish_at + lag - 1)


class KVCacheManager:
    """`enqueue`, `dequeue`, `admit`, `grow`, `confirm`, `end_step`, `release` and `reset` mutate."""

    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        layer_groups, layout = allocator.setup.groups, allocator.layout
        self.policies = policies_for(layer_groups)
        """What each of the model's layer groups reads, whatever the allocator keeps."""
        make_room_for_drafts(self.policies, allocator.setup.num_speculative_tokens)
        trimmed = {
            index for each in layout if isinstance(each.policy, Trimmed) for index in each.layer_groups
        }
        for index in trimmed:  # they need no page for the rest of a prompt
            self.policies[index] = Trimmed(self.policies[index], allocator.setup.max_concurrent_batches)
        self.trims_prefills = bool(trimmed)
        """If so, a prefill cannot be split."""
        pooled = {index for group in layout for index in group.layer_groups}
        self.entry_bytes = [group.entry_bytes * (n in pooled) for n, group in enumerate(layer_groups)]
        """For each layer group; 0 for one that the allocator does not keep."""

        self._saving: set[int] = set()
        self._groups = [Group(allocator, n, self.policies, self._saving) for n in range(len(layout))]
        self._lookup = Lookup(self._groups, allocator.hit_alignment)
        self.history = self._lookup.history
        allocates_first = any(group.one_page_a_key for group in self._groups)
        self.whole_prompt = WholePrompt(allocator, self._groups, self._lookup) if allocates_first else None
        """Under `allocate_first`, what has to fit, and is allocated, before a request is admitted."""
        self.step = -1
        """The number of the step being scheduled, or else of the latest."""
        self._stateful = list({id(g.policy): g.policy for g in layout if g.policy.in_place}.values())
        self._protected = {
            number: ProtectedPages(allocator, number, group, group.policy.retention)
            for number, group in enumerate(self._groups)
            if group.prefix_caching and isinstance(group.policy.retention, Likely)
        }
        self.protects_pages = bool(self._protected)
        self._branches = next((each.branches for each in self._protected.values()), None)
        self._max_chunk = allocator.setup.max_in_flight_tokens
        self._block_tables = [group.block_tables for group in layout]
        # The groups whose pages a decode fills most often, and all at once.
        growing = {n: g for n, g in enumerate(self._groups) if g.policy.per_token and not g.policy.in_place}
        self.decode_block_size = min((group.block_size for group in growing.values()), default=0)
        self.decode_groups = [n for n, group in growing.items() if group.block_size == self.decode_block_size]
        self._decode_pages = sum(self._block_tables[n] for n in self.decode_groups)
        self._decode_bytes = self.decode_block_size * sum(growing[n].token_bytes for n in self.decode_groups)
        self.holdings: dict[Request, Holding] = {}
        self.slot_bytes = self.reread_bytes = 0
        """For the ledger: the bytes of the slots that tokens fill, freed or not; and of pages read again."""
        # With one table that never forgets, an eviction costs a waiting request at least what it frees.
        self._evictions_can_help = len(layout) > 1 or not layout[0].policy.reads_all

        self.keeps_windows = any(
            group.policy.keeps_all and not self.policies[index].keeps_all
            for group in layout
            for index in group.layer_groups
        )
        """Whether some layers hold on to tokens that they have left behind."""
        self.reads_all = all(group.policy.reads_all for group in layout)
        """Whether every table is one of full attention."""
        self.image_alignment = 0
        """With cross-attention, the multiple to which images are padded."""
        if any(group.kind is Kind.CROSS for group in layer_groups):
            self.image_alignment = math.lcm(*(group.block_size for group in layout))
        self.openings = 0
        """Rises whenever `grow` does something that might turn a no from `can_prefill` into a yes."""
        self.pages_taken = 0
        """For the step being scheduled. A page counts once for each block table that it is entered in."""
        self.token_bytes = sum(group.token_bytes for group in self._groups)
        """What one more token fills in a request's tables."""
        self.longest_request = bisect.bisect(
            range(1, MAX_TOKENS + 1),
            False,
            key=lambda length: not self.could_hold(Request(0, length), length),
        )
        """The longest prompt of text that fits with the pool to itself."""

    def could_hold(self, request: Request, num_tokens: int) -> bool:
        """Whether the request could prefill, and then decode up to `num_tokens`. The pool must be unused."""
        if self.whole_prompt and not self.whole_prompt.fits(request, 0.0):
            return False
        counts = []
        for group in self._groups:
            policy, size = group.policy.of(request), group.block_size
            prefill = policy.max_pages(request.prompt_len, self._max_chunk, size)
            counts.append(
                max(prefill, policy.max_pages(num_tokens, self.allocator.setup.max_concurrent_batches, size))
            )
        return self.allocator.fits(request, counts, self._lookup.miss.idle, 0.0)

    def enqueue(self, request: Request) -> None:
        """A request has arrived or been preempted. It waits until `admit` or `dequeue`."""
        if self._branches and not request.num_preemptions:
            self._branches.note(request)
        for order in self.allocator.orders:
            order.enqueue(request)

    def dequeue(self, request: Request) -> None:
        for order in self.allocator.orders:
            order.dequeue(request)

    def lookup(self, request: Request) -> Hit:
        return self._lookup.find(request)

    def clip(self, request: Request, start: int, end: int, hit: Hit | None = None) -> int:
        """Where a chunk must end instead: at a checkpoint, or past the images that cross-attention reads.

        That may be at `start`, if the step has no room for a chunk that ends where it must. A waiting
        request's chunk depends on its `hit`.
        """
        for policy in self._stateful:
            end = policy.of(self._resuming(request, hit) if hit else request).clip(start, end)
        return end if end > request.text_start else request.text_start

    def must_wait(self, hit: Hit) -> bool:
        """As in vLLM, a hit on a checkpoint that is still being saved has to wait for the next step.

        Otherwise every request on one document would start at once, and compute all of it.
        """
        keys = self.allocator.keys
        return bool(self._saving) and any(
            len(pages) and keys[pages[0]] in self._saving for pages in hit.pages
        )

    def can_admit(self, request: Request, hit: Hit, upto: int, watermark: float) -> bool:
        """Whether there is room for the hit and a first chunk that ends at `upto`."""
        resuming = self._resuming(request, hit)
        counts = [g.policy.of(resuming).first_pages(hit.tokens, upto, g.block_size) for g in self._groups]
        if self.whole_prompt and not hit.tokens:
            hit = self.whole_prompt.with_shared(request, hit, upto)
            counts = [count - len(shared) for count, shared in zip(counts, hit.pages, strict=True)]
        return self.allocator.fits(request, counts, hit.idle, watermark)

    def can_prefill(self, request: Request, hit: Hit, watermark: float, count_hit: bool = True) -> bool:
        """vLLM's whole-prompt check. It reserves nothing."""
        resuming, hit = self._resuming(request, hit), hit if count_hit else self._lookup.miss
        counts = [
            g.policy.of(resuming).prefill_pages(hit.tokens, request.num_tokens, self._max_chunk, g.block_size)
            for g in self._groups
        ]
        return self.allocator.fits(request, counts, hit.idle, watermark)

    def _resuming(self, request: Request, hit: Hit) -> Request:
        """The request as `admit` would leave it, as far as that decides where its states are saved."""
        if self._stateful and (request.hit_tokens, request.junction) != (hit.tokens, hit.junction):
            request = copy(request)
            request.hit_tokens, request.junction = hit.tokens, hit.junction
        return request

    def admit(self, request: Request, hit: Hit, upto: int) -> None:
        """Start a request at its hit, with room for `upto` tokens. `can_admit` must have said yes."""
        if request.cached_tokens is None:
            request.cached_tokens = hit.tokens
            if request.segments:
                request.lost_hits = self._lookup.losses(request, hit)
        if self.whole_prompt and not hit.tokens:
            hit = self.whole_prompt.with_shared(request, hit, upto)
        if shares := hit.tokens or self.whole_prompt:
            self.allocator.pin(hit.idle)
        request.num_computed = request.num_cacheable = request.hit_tokens = hit.tokens
        request.junction = hit.junction
        self.dequeue(request)
        if self._branches:
            self._branches.begin(request)
        self.allocator.begin(request, hit.pages)
        tables, free_at = [], NEVER
        for number, group in enumerate(self._groups):
            table = _STATE_TABLES.get(type(group.policy), TokenTable)(
                group, request, hit.tokens, hit.pages[number]
            )
            self.slot_bytes += table.end * table.page_bytes
            free_at = min(free_at, table.next_free())
            tables.append(table)
        self.holdings[request] = Holding(tables, hit.tokens, free_at)
        for protected in self._protected.values():
            protected.begin(request)
        if shares:
            self._count_rereads()
        if not self.grow(request, upto):
            raise AssertionError(f"{type(self.allocator).__name__}.take refused what fits had promised")

    def grow(self, request: Request, upto: int) -> bool:
        """Free what the request has left behind, make room for `upto` tokens, and publish full pages.

        Pages are published before they are computed, so a request later in the same step can hit them.
        Returns False if there is no room; what was freed stays so. Repeating a call changes nothing.
        """
        holding = self._with_new_pages(request)
        tables, holding.pages_only_until = holding.tables, 0
        if request.num_computed >= holding.free_at:
            freed = [table.free_skipped() for table in tables]
            self._free(request, freed, self.step - self.allocator.setup.rules.backdate)
            for number, protected in self._protected.items():
                protected.note_freed(request, freed[number])
            holding.free_at = min([table.next_free() for table in tables])
            self.openings += 1
        if upto > holding.room and not self._extend(request, holding, upto):
            return False
        request.num_cacheable = known = min(upto, request.num_tokens)  # not a draft's, nor one in flight
        if known >= holding.publish_at:
            self._publish(holding, known)
        if upto <= request.prefill_len and request.segments:
            self.history.note(request, upto)
        if upto >= request.prefill_len:
            holding.pages_only_until = min(holding.free_at, holding.publish_at - 1, holding.room_elsewhere)
        return True

    def confirm(self, request: Request, upto: int) -> None:
        """Publish what had to wait for a token that is now known."""
        if upto >= self.holdings[request].publish_at:
            self._publish(self._with_new_pages(request), upto)
            self._saving.clear()

    def _publish(self, holding: Holding, upto: int) -> None:
        holding.publish_at = min([table.publish(upto) for table in holding.tables])
        self.openings += 1

    def end_step(self) -> int:
        """A step has been scheduled. Returns the `pages_taken` for it."""
        self._saving.clear()
        pages, self.pages_taken = self.pages_taken, 0
        return pages

    def _extend(self, request: Request, holding: Holding, upto: int) -> bool:
        tables = holding.tables
        counts = [table.shortfall(upto) for table in tables]
        taken = self.allocator.take(request, counts)
        if taken is None:
            return False
        holding.room = holding.room_elsewhere = NEVER
        for number, table in enumerate(tables):
            self.pages_taken += counts[number] * self._block_tables[number]
            self.slot_bytes += counts[number] * table.page_bytes
            holding.room = min(holding.room, room := table.extend(taken[number], upto))
            if number not in self.decode_groups:
                holding.room_elsewhere = min(holding.room_elsewhere, room)
        if self._stateful:  # a new checkpoint is one more to free
            holding.free_at = min([table.next_free() for table in tables])
        self.openings += self._evictions_can_help
        return True

    def count_decode_pages(self, num_requests: int) -> None:
        """So many requests have been given `new_pages`, one in each of the `decode_groups`."""
        self.pages_taken += num_requests * self._decode_pages
        self.slot_bytes += num_requests * self._decode_bytes
        self.openings += num_requests * self._evictions_can_help

    def _with_new_pages(self, request: Request) -> Holding:
        """With its new pages entered in its tables."""
        holding = self.holdings[request]
        if pages := holding.new_pages:
            for column, number in enumerate(self.decode_groups):
                cast("TokenTable", holding.tables[number]).append(pages[column :: len(self.decode_groups)])
            pages.clear()
        return holding

    def to_encode(self, chunk: Chunk) -> list[Image]:
        """The images that a running request's chunk reaches, less those whose embeddings are in the pool."""
        request, start, end = chunk
        reached = [image for image in request.images if image.start < end and start < image.end]
        if self.allocator.keeps_embeddings and start > request.hit_tokens:
            return [image for image in reached if image.start >= start]
        return reached

    def release(self, request: Request, *, finished: bool) -> None:
        """Give up the request's pages. Full ones stay cached until evicted."""
        tables, allocator = self._with_new_pages(request).tables, self.allocator
        del self.holdings[request]
        for table in tables:
            self.slot_bytes -= table.end * table.page_bytes
        # Protected pages or a latest checkpoint are freed again with the rest, so as to be no older.
        stale = []
        if self._protected or self._stateful:
            stale = [
                self._protected[number].withdraw(request) if number in self._protected else table.stale()
                for number, table in enumerate(tables)
            ]
        released = [table.release(finished=finished) for table in tables]
        if not finished:  # a victim may have been given keys for a chunk that will now not run
            for pages in released:
                allocator.keys[pages[prefix_lengths(allocator.keys[pages]) > request.num_scheduled]] = NO_KEY
        if any(map(len, stale)):
            allocator.pin(stale)
            released = list(map(np.concatenate, zip(released, stale, strict=True)))
        if finished and self._stateful:
            allocator.demote([table.outgrown() for table in tables])
        self._free(request, released, self.step)
        for number, protected in self._protected.items():
            protected.end(request, released[number])
        if self._branches:
            self._branches.end(request)
        allocator.end(request, finished=finished)
        if request.segments:
            self.history.note(request, request.num_computed)

    def reset(self) -> None:
        """Drop every cached prefix. No request may be running."""
        self.allocator.evict_all()

    @property
    def running(self) -> Iterable[Request]:
        return self.holdings.keys()

    def tables(self, request: Request) -> Sequence[BlockTable]:
        """A running request's page tables, in the order of the allocator's layout."""
        return self._with_new_pages(request).tables

    def _free(self, request: Request, pages: list[Pages], last_used: int) -> None:
        if any(map(len, pages)):
            self.allocator.last_use.step = last_used
            self.allocator.give_back(request, pages)
        self._count_rereads()

    def _count_rereads(self) -> None:
        self.reread_bytes = 0
        for group in self._groups:
            self.reread_bytes += group.reread_bytes()
