"""The KV cache as the scheduler sees it."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jsim.allocators.base import Allocator
from jsim.cache.group import Group
from jsim.cache.index import ABSENT
from jsim.cache.state_table import StateTable
from jsim.cache.table import Table
from jsim.models.model import Kind
from jsim.policies.kinds import policies_for
from jsim.policies.pages import NO_PAGES, Pages
from jsim.step import Chunk, Image, Request
from jsim.units import MAX_TOKENS, NEVER


class Hit(NamedTuple):
    """A prefix that every layer group can resume from. Good until the cache next changes."""

    tokens: int
    pages: Sequence[Pages]
    """For each page group, the pages needed to resume."""
    idle: Sequence[Pages]
    """Those among them that no running request holds."""


@dataclass(slots=True)
class _Holding:
    """A running request's tables, and the token counts at which they next need attention."""

    tables: list[Table]
    hit_tokens: int
    room: int
    shed_at: int
    publish_at: int = 0


class Cache:
    """`admit`, `grow`, `release` and `reset` mutate. The other methods only look."""

    def __init__(self, allocator: Allocator, *, max_chunk: int) -> None:
        self.allocator = allocator
        layer_groups, layout = allocator.setup.groups, allocator.layout
        self.policies = policies_for(layer_groups)
        """What each of the model's layer groups reads, whatever the allocator keeps."""
        pooled = {index for group in layout for index in group.layer_groups}
        self.entry_bytes = [group.entry_bytes * (n in pooled) for n, group in enumerate(layer_groups)]
        """For each layer group; 0 for one that the allocator does not keep."""

        self._groups = [Group(allocator, n, self.policies) for n in range(len(layout))]
        self._reusable = [group for group in self._groups if group.prefix_caching]
        self._stateful = [group.policy for group in self._groups if group.policy.in_place]
        self._max_chunk = max_chunk
        self._holdings: dict[Request, _Holding] = {}
        self._miss = Hit(0, [NO_PAGES] * len(layout), [NO_PAGES] * len(layout))
        self._slot_bytes = 0
        self._reread_bytes = 0
        # With one table that never forgets, an eviction costs a waiting request at least what it frees.
        self._evictions_can_help = len(layout) > 1 or not layout[0].policy.reads_all
        self._keeps_embeddings = any(layer_groups[n].kind is Kind.EMBEDDING for n in pooled)

        self.image_alignment = 0
        """With cross-attention, the multiple to which images are padded."""
        if any(group.kind is Kind.CROSS for group in layer_groups):
            self.image_alignment = math.lcm(*(group.block_size for group in layout))
        self.openings = 0
        """Rises whenever `grow` does something that might turn a no from `can_prefill` into a yes."""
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
        counts = []
        for group in self._groups:
            policy, size = group.policy.of(request), group.block_size
            prefill = policy.max_pages(request.prompt_len, self._max_chunk, size)
            counts.append(max(prefill, policy.max_pages(num_tokens, 1, size)))
        return self.allocator.fits(counts, self._miss.idle, 0.0)

    def lookup(self, request: Request) -> Hit:
        """The longest hit. It leaves at least one token to compute, for the logits."""
        if not (self._reusable and (request.segments or request.num_preemptions)):
            return self._miss
        found = {g: g.index.find(request, (request.num_tokens - 1) // g.block_size) for g in self._reusable}
        tokens = self._longest_hit(request, found)
        if not tokens:
            return self._miss
        pages = []
        for group in self._groups:
            slots = group.policy.of(request).resume_slots(tokens, group.block_size)
            pages.append(found[group][slots.start : slots.stop] if slots else NO_PAGES)
        idle = [g.holders.unreferenced(some) for g, some in zip(self._groups, pages, strict=True)]
        return Hit(tokens, pages, idle)

    def _longest_hit(self, request: Request, found: dict[Group, Pages]) -> int:
        """A group that can resume from a prefix may not be able to from a shorter one, so this goes round
        until every group in turn has accepted the same length."""
        askers = [(g.policy.of(request), g.block_size, pages != ABSENT) for g, pages in found.items()]
        tokens, agreed, turn = request.num_tokens - 1, 0, 0
        while tokens and agreed < len(askers):
            policy, size, present = askers[turn]
            longest = policy.longest_hit(present[: tokens // size], size) * size
            if longest < request.text_start:  # the encoder cannot resume inside an image
                longest = max(image.start for image in request.images if image.start <= longest)
            agreed = agreed + 1 if longest == tokens else 1
            tokens, turn = longest, (turn + 1) % len(askers)
        return tokens

    def clip(self, request: Request, start: int, end: int) -> int:
        """Where a chunk must end instead: at a checkpoint, or past the images that cross-attention reads."""
        for policy in self._stateful:
            end = policy.clip(start, end)
        return end if end > request.text_start else request.text_start

    def can_admit(self, request: Request, hit: Hit, upto: int, watermark: float) -> bool:
        """Whether there is room for the hit and a first chunk that ends at `upto`.

        As in vLLM, a hit on a checkpoint that is still being saved has to wait. Otherwise every request
        on one document would start at once, and compute all of it.
        """
        counts = []
        for group, pages in zip(self._groups, hit.pages, strict=True):
            if group.unready and not group.unready.isdisjoint(pages.tolist()):
                return False
            policy, size = group.policy.of(request), group.block_size
            counts.append(
                policy.slots_for(upto, size) - policy.resume_slots(hit.tokens, size).stop + policy.in_place
            )
        return self.allocator.fits(counts, hit.idle, watermark)

    def can_prefill(self, request: Request, hit: Hit, watermark: float) -> bool:
        """vLLM's whole-prompt check. It reserves nothing."""
        counts = [
            g.policy.of(request).prefill_pages(hit.tokens, request.num_tokens, self._max_chunk, g.block_size)
            for g in self._groups
        ]
        return self.allocator.fits(counts, hit.idle, watermark)

    def admit(self, request: Request, hit: Hit, upto: int) -> None:
        """Start a request at its hit, with room for `upto` tokens. `can_admit` must have said yes."""
        if hit.tokens:
            self.allocator.pin(hit.idle)
        request.num_computed = hit.tokens
        tables = []
        for group, pages in zip(self._groups, hit.pages, strict=True):
            table = (StateTable if group.policy.in_place else Table)(group, request, hit.tokens, pages)
            self._slot_bytes += table.end * table.page_bytes
            tables.append(table)
        self._holdings[request] = _Holding(tables, hit.tokens, hit.tokens, min(t.next_shed() for t in tables))
        self._count_rereads()
        if not self.grow(request, upto):
            raise AssertionError(f"{type(self.allocator).__name__}.take refused what fits had promised")

    def grow(self, request: Request, upto: int) -> bool:
        """Shed what the request has left behind, make room for `upto` tokens, and publish full pages.

        Pages are published before they are computed, so a request later in the same step can hit them.
        Returns False if there is no room; the shedding stands. Repeating a call changes nothing.
        """
        holding = self._holdings[request]
        tables = holding.tables
        if request.num_computed >= holding.shed_at:
            self._give_back([table.shed() for table in tables])
            holding.shed_at = min([table.next_shed() for table in tables])
            self.openings += 1
        if upto > holding.room:
            # This runs for every page that a decode fills, where plain loops are twice as quick as `min`.
            counts = []
            for table in tables:
                counts.append(table.shortfall(upto))
            taken = self.allocator.take(request, counts)
            if taken is None:
                return False
            holding.room = NEVER
            for number, table in enumerate(tables):
                self._slot_bytes += counts[number] * table.page_bytes
                if (room := table.extend(taken[number])) < holding.room:
                    holding.room = room
            self.openings += self._evictions_can_help
        if upto >= holding.publish_at:
            holding.publish_at = min([table.publish(upto) for table in tables])
            self.openings += 1
        return True

    def next_change(self, request: Request) -> int:
        """The `upto` at which `grow` next has work, for a request that decodes a token a step."""
        holding = self._holdings[request]
        last = holding.room if holding.room < holding.shed_at else holding.shed_at
        return last + 1 if last < holding.publish_at else holding.publish_at

    def to_encode(self, chunk: Chunk) -> list[Image]:
        """The images that a running request's chunk reaches, less those whose embeddings are in the pool."""
        request, start, end = chunk
        reached = [image for image in request.images if image.start < end and start < image.end]
        if self._keeps_embeddings and start > self._holdings[request].hit_tokens:
            return [image for image in reached if image.start >= start]
        return reached

    def release(self, request: Request, *, finished: bool) -> None:
        """Give up the request's pages. Full ones stay cached until evicted."""
        tables = self._holdings.pop(request).tables
        for table in tables:
            self._slot_bytes -= table.end * table.page_bytes
        # A latest checkpoint goes back again with the rest, so that it is no older than they are.
        stale = [table.stale() for table in tables] if self._stateful else self._miss.idle
        released = [table.release() for table in tables]
        if any(map(len, stale)):
            self.allocator.pin(stale)
            released = list(map(np.concatenate, zip(released, stale, strict=True)))
        self._give_back(released)
        if not finished:
            for table in tables:
                table.file_private()
        elif request.num_preemptions:
            for group in self._groups:
                group.index.forget_private(request)

    def reset(self) -> None:
        """Drop every cached prefix. No request may be running."""
        self.allocator.evict_all()

    def tables(self, request: Request) -> Sequence[Table]:
        """A running request's page tables, in the order of the allocator's layout."""
        return self._holdings[request].tables

    def counters(self) -> tuple[int, int]:
        """For the ledger: the bytes of the slots that tokens fill, shed or not; and of pages read again."""
        return self._slot_bytes, self._reread_bytes

    def _give_back(self, pages: list[Pages]) -> None:
        if any(map(len, pages)):
            self.allocator.give_back(pages)
        self._count_rereads()

    def _count_rereads(self) -> None:
        self._reread_bytes = sum(map(Group.reread_bytes, self._groups))
