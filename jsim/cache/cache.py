"""The KV cache as the scheduler sees it."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jsim.allocators.base import Allocator
from jsim.cache.index import ABSENT
from jsim.cache.table import Group, Table
from jsim.policies.pages import NO_PAGES, Pages
from jsim.step import Request
from jsim.units import MAX_TOKENS, NEVER, ceil_div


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
    room: int
    shed_at: int
    publish_at: int = 0
    slot_bytes: int = 0


class Cache:
    """`lookup`, `can_*` and `next_change` only look. `admit`, `grow`, `release` and `reset` mutate."""

    def __init__(self, allocator: Allocator, *, prefix_caching: bool, max_chunk: int) -> None:
        self.allocator = allocator
        self._prefix_caching = prefix_caching
        self._max_chunk = max_chunk
        self._groups = [Group(allocator, n, prefix_caching) for n in range(len(allocator.layout))]
        self._holdings: dict[Request, _Holding] = {}
        self._miss = Hit(0, [NO_PAGES] * len(self._groups), [NO_PAGES] * len(self._groups))
        self._slot_bytes = 0
        self._reread_bytes = 0
        # With one table that never forgets, an eviction costs a waiting request at least what it frees.
        self._evictions_can_help = len(self._groups) > 1 or self._groups[0].policy.forgets

        self.openings = 0
        """Rises whenever `grow` does something that might turn a no from `can_prefill` into a yes."""
        self.token_bytes = sum(group.page_bytes // group.block_size for group in self._groups)
        """What one more token fills in a request's tables."""
        self.longest_request = bisect.bisect(range(1, MAX_TOKENS + 1), False, key=self._outgrows_pool)
        """The longest prompt that fits with the pool to itself."""

    def _outgrows_pool(self, num_tokens: int) -> bool:
        return not self.allocator.fits(self._peak_pages(num_tokens), self._miss.idle, 0.0)

    def could_hold(self, request: Request, num_tokens: int) -> bool:
        """Whether the request could prefill, and then decode up to `num_tokens`. The pool must be unused."""
        peaks = zip(self._groups, self._peak_pages(request.prompt_len), strict=True)
        counts = [max(peak, g.policy.max_pages(num_tokens, 1, g.block_size)) for g, peak in peaks]
        return self.allocator.fits(counts, self._miss.idle, 0.0)

    def _peak_pages(self, num_tokens: int) -> list[int]:
        return [g.policy.max_pages(num_tokens, self._max_chunk, g.block_size) for g in self._groups]

    def lookup(self, request: Request) -> Hit:
        """The longest hit. It leaves at least one token to compute, for the logits."""
        if not (self._prefix_caching and (request.segments or request.num_preemptions)):
            return self._miss
        found = [g.index.find(request, (request.num_tokens - 1) // g.block_size) for g in self._groups]
        present = [pages != ABSENT for pages in found]

        # A group that can resume from a prefix may not be able to from a shorter one, so go round until
        # every group in turn has accepted the same length.
        tokens, agreed, turn = request.num_tokens - 1, 0, 0
        while tokens and agreed < len(self._groups):
            policy, size = self._groups[turn].policy, self._groups[turn].block_size
            longest = policy.longest_hit(present[turn][: tokens // size], size) * size
            agreed = agreed + 1 if longest == tokens else 1
            tokens, turn = longest, (turn + 1) % len(self._groups)
        if not tokens:
            return self._miss
        pages = [
            some[g.policy.first_needed(tokens) // g.block_size : tokens // g.block_size]
            for g, some in zip(self._groups, found, strict=True)
        ]
        idle = [g.holders.unreferenced(some) for g, some in zip(self._groups, pages, strict=True)]
        return Hit(tokens, pages, idle)

    def can_admit(self, hit: Hit, upto: int, watermark: float) -> bool:
        """Whether there is room for the hit and a first chunk that ends at `upto`."""
        counts = [ceil_div(upto, g.block_size) - hit.tokens // g.block_size for g in self._groups]
        return self.allocator.fits(counts, hit.idle, watermark)

    def can_prefill(self, request: Request, hit: Hit, watermark: float) -> bool:
        """vLLM's whole-prompt check. It reserves nothing, and counts a hit against a window's cap."""
        peaks = zip(self._groups, self._peak_pages(request.num_tokens), strict=True)
        counts = [max(0, peak - hit.tokens // g.block_size) for g, peak in peaks]
        return self.allocator.fits(counts, hit.idle, watermark)

    def admit(self, request: Request, hit: Hit, upto: int) -> None:
        """Start a request at its hit, with room for `upto` tokens. `can_admit` must have said yes."""
        if hit.tokens:
            self.allocator.pin(hit.idle)
        request.num_computed = hit.tokens
        tables = [
            Table(g, request, hit.tokens, some) for g, some in zip(self._groups, hit.pages, strict=True)
        ]
        self._holdings[request] = holding = _Holding(tables, hit.tokens, min(map(Table.next_shed, tables)))
        holding.slot_bytes = hit.tokens * self.token_bytes
        self._slot_bytes += holding.slot_bytes
        self._count_rereads()
        if not self.grow(request, upto):
            raise AssertionError(f"{type(self.allocator).__name__}.take refused what fits had promised")

    def grow(self, request: Request, upto: int) -> bool:
        """Shed what the request has left behind, make room for `upto` tokens, and publish full pages.

        Pages are published before they are computed, so a request later in the same step can hit them.
        Returns False if there is no room; the shedding stands. Repeating a call changes nothing.
        """
        # This runs for every page that a decode fills, where plain loops cost half of what `min` does.
        holding = self._holdings[request]
        tables = holding.tables
        if request.num_computed >= holding.shed_at:
            self._give_back([table.shed() for table in tables])
            holding.shed_at = min(map(Table.next_shed, tables))
            self.openings += 1
        if upto > holding.room:
            counts = []
            for table in tables:
                counts.append((upto - 1) // table.block_size + 1 - table.end)
            taken = self.allocator.take(request, counts)
            if taken is None:
                return False
            room = NEVER
            for number, pages in enumerate(taken):
                if (own := tables[number].extend(pages)) < room:
                    room = own
            added = (room - holding.room) * self.token_bytes
            holding.room = room
            holding.slot_bytes += added
            self._slot_bytes += added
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

    def release(self, request: Request, *, finished: bool) -> None:
        """Give up the request's pages. Full ones stay cached until evicted."""
        holding = self._holdings.pop(request)
        self._slot_bytes -= holding.slot_bytes
        self._give_back([table.release() for table in holding.tables])
        if not finished:
            for table in holding.tables:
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
        """For the ledger: the bytes of all tables' slots, shed or not; and of pages read more than once."""
        return self._slot_bytes, self._reread_bytes

    def _give_back(self, pages: list[Pages]) -> None:
        if any(map(len, pages)):
            self.allocator.give_back(pages)
        self._count_rereads()

    def _count_rereads(self) -> None:
        self._reread_bytes = sum(map(Group.reread_bytes, self._groups))
