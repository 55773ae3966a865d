"""The KV cache as the scheduler sees it."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from jsim.allocators.base import Allocator
from jsim.cache.group import Group
from jsim.cache.lookup import Hit, Lookup
from jsim.cache.protected import ProtectedPages
from jsim.cache.refcounts import Rereads
from jsim.cache.rolling_table import RollingStateTable
from jsim.cache.state_table import CopiedStateTable
from jsim.cache.table import BlockTable
from jsim.cache.token_table import TokenTable
from jsim.cache.whole_prompt import WholePrompt
from jsim.config.limits import MAX_TOKENS
from jsim.models.model import Kind
from jsim.policies.kinds import policies_for
from jsim.policies.likely import Likely
from jsim.policies.pages import NO_KEY, Pages, join, prefix_lengths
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
    must_publish_at: int = 0
    """The same, if nobody is looking for its tokens' pages."""
    room_elsewhere: int = 0
    """In the tables of other groups than the `decode_groups`."""
    new_pages: list[int] = field(default_factory=list)
    """A decode's, one in each of the `decode_groups` in turn, which have yet to be entered in the tables."""


class KVCacheManager:
    """Of the scheduler's calls, `enqueue`, `dequeue`, `admit`, `grow`, `confirm`, `end_step`, `release` and
    `reset` mutate. `admit` is made of `begin` and `grow`, and that of `free_skipped`, `extend` and `publish`,
    which fast-forward and loads also call.

    The others change no result. They may first `catch_up` with work that was due already.
    """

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
        self.pooled_layers = [pair for pair in zip(self.entry_bytes, self.policies, strict=True) if pair[0]]

        self._saving: set[int] = set()
        self.rereads = Rereads()
        self.groups = [
            Group(allocator, n, self.policies, self._saving, self.rereads) for n in range(len(layout))
        ]
        self.prefixes = Lookup(self.groups, allocator.hit_alignment)
        self.history = self.prefixes.history
        allocates_first = any(group.one_page_a_key for group in self.groups)
        self.whole_prompt = WholePrompt(allocator, self.groups, self.prefixes) if allocates_first else None
        """Under `allocate_first`, what has to fit, and is allocated, before a request is admitted."""
        self.step = -1
        """The number of the step being scheduled, or else of the latest."""
        self._stateful = list({id(g.policy): g.policy for g in layout if g.policy.in_place}.values())
        self._protected = {
            number: ProtectedPages(allocator, number, group, group.policy.retention)
            for number, group in enumerate(self.groups)
            if group.prefix_caching and isinstance(group.policy.retention, Likely)
        }
        self._branches = next((each.branches for each in self._protected.values()), None)
        self._max_chunk = allocator.setup.max_in_flight_tokens
        # The groups whose pages a decode fills most often, and all at once.
        growing = {n: g for n, g in enumerate(self.groups) if g.policy.per_token and not g.policy.in_place}
        self.decode_block_size = min((group.block_size for group in growing.values()), default=0)
        self.decode_groups = [n for n, group in growing.items() if group.block_size == self.decode_block_size]
        self._users: Counter[int] = Counter()
        """How many running requests have each segment."""
        self.before_use: Callable[[Request | None], None] = lambda looked_up: None
        """Makes up any work that fast-forward has deferred. It is told of a request that is looked up."""
        self.on_take: Callable[[Pages | list[int]], None] | None = None
        """Is told of new pages as they are entered in a request's tables."""
        self.was_used = True
        """Since the pool was last logged."""
        self.holdings: dict[Request, Holding] = {}
        self.slot_bytes = 0
        """For the ledger: the bytes of the slots that tokens fill, freed or not."""

        self.reads_all = all(group.policy.reads_all for group in layout)
        """Whether every table is one of full attention."""
        self.image_alignment = 0
        """With cross-attention, the multiple to which images are padded."""
        if any(group.kind is Kind.CROSS for group in layer_groups):
            self.image_alignment = math.lcm(*(group.block_size for group in layout))
        self.openings = 0
        """Rises whenever pages are freed or published, which might make room for a waiting request."""
        self.pages_taken = 0
        """For the step being scheduled. A page counts once for each block table that it is entered in."""
        self.token_bytes = sum(group.token_bytes for group in self.groups)
        """What one more token fills in a request's tables."""
        self.longest_request = bisect.bisect(
            range(1, MAX_TOKENS + 1),
            False,
            key=lambda length: not self.could_hold(Request(0, length), length),
        )
        """The longest prompt of text that fits with the pool to itself."""

    @property
    def protects_pages(self) -> bool:
        return bool(self._protected)

    @property
    def keeps_windows(self) -> bool:
        """Whether some layers hold on to tokens that they have left behind."""
        return any(
            group.policy.keeps_all and not self.policies[index].keeps_all
            for group in self.allocator.layout
            for index in group.layer_groups
        )

    def needed_bytes(self, chunk: Chunk) -> int:
        """For the ledger: what the layers need in the pool to compute it."""
        (request, start, end), needed = chunk, 0
        for entry_bytes, policy in self.pooled_layers:
            needed += entry_bytes * policy.of(request).needs(start, end)
        return needed

    def could_hold(self, request: Request, num_tokens: int) -> bool:
        """Whether the request could prefill, and then decode up to `num_tokens`. The pool must be unused."""
        if self.whole_prompt and not self.whole_prompt.fits(request, 0.0):
            return False
        counts = []
        for group in self.groups:
            policy, size = group.policy.of(request), group.block_size
            prefill = policy.max_pages(request.prompt_len, self._max_chunk, size)
            counts.append(
                max(prefill, policy.max_pages(num_tokens, self.allocator.setup.max_concurrent_batches, size))
            )
        return self.allocator.fits(request, counts, self.prefixes.miss.idle, 0.0)

    def enqueue(self, request: Request) -> None:
        """A request has arrived or been preempted. It waits until `admit` or `dequeue`."""
        if self._branches and not request.num_preemptions:
            self._branches.note(request)
        for order in self.allocator.orders:
            order.enqueue(request)

    def dequeue(self, request: Request) -> None:
        for order in self.allocator.orders:
            order.dequeue(request)

    def catch_up(self, looked_up: Request | None = None) -> None:
        """Whoever reads the allocator other than through the cache calls this first."""
        self.before_use(looked_up)
        self.was_used = True

    def lookup(self, request: Request) -> Hit:
        self.catch_up(request)
        return self.prefixes.find(request)

    def evictions_can_help(self, hit: Hit) -> bool:
        """Whether others' taking pages might let a request with this hit in, by shortening the hit.

        With one table that never forgets, an eviction costs it at least what that frees.
        """
        return bool(hit.tokens or hit.junction) and not (self.reads_all and len(self.groups) == 1)

    def clip(self, request: Request, start: int, end: int, hit: Hit | None = None) -> int:
        """Where a chunk must end instead: at a checkpoint, or past the images that cross-attention reads.

        That may be at `start`, if the step has no room for a chunk that ends where it must. A waiting
        request's chunk depends on its `hit`.
        """
        for policy in self._stateful:
            end = policy.of(self.resuming(request, hit) if hit else request).clip(start, end)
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
        resuming = self.resuming(request, hit)
        counts = [g.policy.of(resuming).first_pages(hit.tokens, upto, g.block_size) for g in self.groups]
        if self.whole_prompt and not hit.tokens:
            hit = self.whole_prompt.with_shared(request, hit, upto)
            counts = [count - len(shared) for count, shared in zip(counts, hit.pages, strict=True)]
        return self.allocator.fits(request, counts, hit.idle, watermark)

    def can_prefill(self, request: Request, hit: Hit, watermark: float, count_hit: bool = True) -> bool:
        """vLLM's whole-prompt check. It reserves nothing."""
        resuming, hit = self.resuming(request, hit), hit if count_hit else self.prefixes.miss
        counts = [
            g.policy.of(resuming).prefill_pages(hit.tokens, request.num_tokens, self._max_chunk, g.block_size)
            for g in self.groups
        ]
        return self.allocator.fits(request, counts, hit.idle, watermark)

    def resuming(self, request: Request, hit: Hit) -> Request:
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
                request.lost_hits = self.prefixes.losses(request, hit)
        if self.whole_prompt and not hit.tokens:
            hit = self.whole_prompt.with_shared(request, hit, upto)
        self.begin(request, hit)
        self.require(self.grow(request, upto))

    def require(self, has_grown: bool) -> None:
        """Of a take that `fits` has allowed."""
        if not has_grown:
            raise AssertionError(f"{type(self.allocator).__name__}.take refused what fits had promised")

    def begin(self, request: Request, hit: Hit) -> None:
        """Give a request tables that hold its hit."""
        if hit.tokens or self.whole_prompt:
            self.allocator.pin(hit.idle)
        request.num_computed = request.num_cacheable = request.hit_tokens = hit.tokens
        request.junction = hit.junction
        self.dequeue(request)
        if self._branches:
            self._branches.begin(request)
        self.allocator.begin(request, hit.pages)
        tables, free_at = [], NEVER
        for number, group in enumerate(self.groups):
            table = _STATE_TABLES.get(type(group.policy), TokenTable)(
                group, request, hit.tokens, hit.pages[number]
            )
            self.slot_bytes += table.end * table.page_bytes
            free_at = min(free_at, table.next_free())
            tables.append(table)
        publish_at = 0 if request.segments or self._stateful else NEVER
        self.holdings[request] = Holding(tables, hit.tokens, free_at, publish_at)
        for segment, _ in request.segments:
            self._users[segment] += 1
        for protected in self._protected.values():
            protected.begin(request)

    def grow(self, request: Request, upto: int) -> bool:
        """Free what the request has left behind, make room for `upto` tokens, and publish full pages.

        Pages are published before they are computed, so a request later in the same step can hit them.
        Returns False if there is no room; what was freed stays so. Repeating a call changes nothing.
        """
        holding = self.holdings[request]
        known = min(upto, request.num_tokens)  # not a draft's, nor one in flight
        if request.num_computed >= holding.free_at:
            self.free_skipped(request)
        if upto > holding.room and not self.extend(request, upto):
            return False
        request.num_cacheable = known
        if known >= holding.publish_at:
            self.publish(request, known)
        if upto <= request.prefill_len and request.segments:
            self.history.note(request, upto)
        return True

    def free_skipped(self, request: Request) -> None:
        holding = self._with_new_pages(request)
        freed = [table.free_skipped() for table in holding.tables]
        self._free(request, freed, self.step - self.allocator.setup.rules.backdate)
        for number, protected in self._protected.items():
            protected.note_freed(request, freed[number])
        holding.free_at = min([table.next_free() for table in holding.tables])
        self.openings += 1

    def decodes_alone(self, request: Request) -> list[int]:
        """The segments that a request has yet to publish, unless another that runs has one of them too."""
        published = self.holdings[request].publish_at - 1
        segments = [segment for segment, end in request.segments if end > published]
        is_foreseen = any(order.oracle for order in self.allocator.orders)  # it looks others up at any time
        return [] if is_foreseen or any(self._users[each] > 1 for each in segments) else segments

    def confirm(self, request: Request, upto: int) -> None:
        """Publish what had to wait for a token that is now known."""
        if upto >= self.holdings[request].publish_at:
            self.publish(request, upto)
            self._saving.clear()

    def publish(self, request: Request, upto: int) -> None:
        """Let others hit the pages that are full of the request's first so many tokens."""
        holding = self._with_new_pages(request)
        holding.publish_at = holding.must_publish_at = NEVER
        for table in holding.tables:
            if (publish_at := table.publish(upto)) < NEVER:
                holding.publish_at = min(holding.publish_at, publish_at)
                holding.must_publish_at = min(
                    holding.must_publish_at, max(publish_at, table.keeps_unpublished())
                )
        self.openings += 1

    def end_step(self) -> int:
        """A step has been scheduled. Returns the `pages_taken` for it."""
        self._saving.clear()
        pages, self.pages_taken = self.pages_taken, 0
        return pages

    def extend(self, request: Request, upto: int) -> bool:
        """Take the pages that a request lacks for so many tokens, if there is room."""
        holding = self._with_new_pages(request)
        tables = holding.tables
        counts = [table.shortfall(upto) for table in tables]
        taken = self.allocator.take(request, counts)
        if taken is None:
            return False
        if self.on_take:
            self.on_take(join(list(taken)))
        holding.room = holding.room_elsewhere = NEVER
        for number, table in enumerate(tables):
            self.pages_taken += counts[number] * self.groups[number].block_tables
            self.slot_bytes += counts[number] * table.page_bytes
            holding.room = min(holding.room, room := table.extend(taken[number], upto))
            if number not in self.decode_groups:
                holding.room_elsewhere = min(holding.room_elsewhere, room)
        if self._stateful:  # a new checkpoint is one more to free
            holding.free_at = min([table.next_free() for table in tables])
        return True

    def _with_new_pages(self, request: Request) -> Holding:
        """With its new pages entered in its tables."""
        self.catch_up()
        holding = self.holdings[request]
        if pages := holding.new_pages:
            for column, number in enumerate(self.decode_groups):
                cast("TokenTable", holding.tables[number]).append(pages[column :: len(self.decode_groups)])
            if self.on_take:
                self.on_take(pages)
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
        for segment, _ in request.segments:
            self._users[segment] -= 1
            if not self._users[segment]:
                del self._users[segment]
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
        self.catch_up()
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
