"""A served model's scheduler and the tier: what to load for a waiting request, and what to store."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from jsim.cache.loads import Loads
from jsim.cache.lookup import History, Hit
from jsim.cache.manager import KVCacheManager
from jsim.cache.offload.copies import Copy, Part
from jsim.cache.offload.groups import offloaded_groups
from jsim.cache.offload.handouts import Handouts
from jsim.cache.offload.lookup import StoredLookup, TierLookup
from jsim.cache.offload.offers import Cursors, Offer
from jsim.cache.offload.tier import Blocks, OffloadTier, Taken
from jsim.cache.state_table import StateTable
from jsim.cache.token_table import TokenTable
from jsim.policies.pages import Pages, as_pages, join
from jsim.request import Chunk, LostHits, Request
from jsim.units import NEVER, ceil_div

_MOST_LOADS = 16
"""For one token. Requests can load and preempt one another for ever, so after these one computes."""


class Connector:
    """`lookup`, `stored_tokens`, `may_load` and `has_offered_all` change nothing, and the others mutate.

    Whoever takes a `Copy` from it must `end` that.
    """

    def __init__(self, cache: KVCacheManager, tier: OffloadTier) -> None:
        self.tier, self._cache, self._loads = tier, cache, Loads(cache)
        self._groups = offloaded_groups(cache, tier)
        self._lookup = TierLookup(tier, self._groups, loads_whole=cache.reads_all)
        self._stored_lookup = StoredLookup(tier, self._groups, loads_whole=cache.reads_all)
        setup = cache.allocator.setup
        self._notes_junctions = not (setup.rules.retention == "all" and setup.rules.checkpoint == "vllm")
        self.loads: list[Copy] = []
        """Those that have yet to be put on the link."""
        self.finished: dict[Request, Cursors | None] = {}
        """Since the last step was scheduled."""
        self._handouts = Handouts(cache) if any(group.is_window for group in self._groups) else None
        self._cursors: dict[Request, Cursors] = {}
        self._checkpoints: dict[Request, list[tuple[int, int, int]]] = {}
        """Those to offer: the place in `_groups`, the length and the page."""
        self._num_stores: Counter[Request] = Counter()
        self._num_loads: dict[Request, Counter[int]] = {}
        """By the tokens that it had."""
        self._leader = next(
            (each for each in self._groups if each.reach == NEVER and each.gpu.policy.per_token), None
        )
        self._stored = History()
        """What has ever been stored of that group, which resumes only from a whole prefix."""
        for place, group in enumerate(self._groups):
            group.gpu.on_save = partial(self._saved, place)

    def lookup(self, request: Request, hit: Hit) -> Hit | None:
        """The GPU's hit with the tier's, or None if the request has to wait for a copy first."""
        if request in self._num_stores:
            return None
        if not self.may_load(request):
            return hit
        found = self._lookup.find(request, hit.tokens)
        # What another request is loading, the GPU's own cache is about to have.
        if found.is_storing or (found.is_loading and self._cache.allocator.setup.prefix_caching):
            return None
        if self._notes_junctions and found.shared > max(found.tokens, hit.tokens, hit.junction):
            hit = hit._replace(junction=found.shared)
        return hit._replace(with_tier=found.tokens) if found.tokens else hit

    def stored_tokens(self, request: Request, hit: Hit) -> int:
        """The GPU's hit with the tier's, by the stores that have ended."""
        return self._stored_lookup.find(request, hit.tokens).tokens or hit.tokens

    def admit(self, request: Request, hit: Hit, upto: int) -> None:
        """The cache's `admit`, with what the GPU had. That is offered too, as the tier may lack it."""
        self._count_hit(request, hit)
        self._cache.admit(request, hit, upto)
        self._begin(request, 0)

    def begin_load(self, request: Request, hit: Hit) -> None:
        self._count_hit(request, hit)
        self._num_loads.setdefault(request, Counter())[request.num_tokens] += 1
        num_shared = self._loads.begin(request, hit, tokens := hit.with_tier)
        self._begin(request, tokens)
        tables, parts = self._cache.tables(request), []
        for group in self._groups:
            if isinstance(table := tables[group.number], StateTable):
                slots = as_pages(tokens // group.host.block_size - 1)
                parts.append(Part(group, slots, as_pages(table.page_of(tokens)), slots, None))
            elif isinstance(table, TokenTable) and table.first + num_shared[group.number] < table.end:
                slots = np.arange(table.first + num_shared[group.number], table.end)
                parts.append(
                    Part(group, slots, table.pages[slots], slots // group.host.pages_per_block, table)
                )
        wanted = [
            Blocks(part.group.host, np.arange(part.ids.item(0), part.ids.item(-1) + 1)) for part in parts
        ]
        found = self.tier.load(request, wanted) if wanted else []
        parts = [
            part._replace(ids=ids[part.ids - part.ids.item(0)])
            for part, ids in zip(parts, found, strict=True)
        ]
        self.loads.append(self._copy(request, parts, join(found), is_load=True))

    def may_load(self, request: Request) -> bool:
        return request not in self._num_loads or self._num_loads[request][request.num_tokens] < _MOST_LOADS

    def stop_loading(self, request: Request) -> None:
        """Until its next token, it computes what the GPU lacks."""
        self._num_loads.setdefault(request, Counter())[request.num_tokens] = _MOST_LOADS

    def has_offered_all(self, request: Request) -> bool:
        """Whether no later step of its stay will give it anything to offer."""
        return self._cursors[request].due_at > self._most_offered(request)

    def store(self, chunks: Sequence[Chunk]) -> list[Copy]:
        """Make the offers of a step that has been scheduled. They can be copied once it has run."""
        copies = []
        if self._handouts:
            self._note_handouts(chunks)
        if self._checkpoints:
            saved, self._checkpoints = self._checkpoints, {}
            copies += [self._store_state(each, *state) for each in saved for state in sorted(saved[each])]
        for request, _, _ in chunks:
            copies.append(self._store(request, self._offers(request, self._cursors[request])))
        return [copy for copy in copies if copy]

    def store_finished(self) -> list[Copy]:
        """Make the last offers. Their pages have been released, so they must be copied before any step."""
        finished, self.finished = self.finished, {}
        copies = [
            self._store(each, self._offers(each, cursors)) for each, cursors in finished.items() if cursors
        ]
        for request in finished:
            self.tier.close(request)
            self._num_loads.pop(request, None)
        return [copy for copy in copies if copy]

    def stop(self, request: Request, *, finished: bool) -> None:
        """It is about to give up any pages that it has."""
        cursors = self._cursors.pop(request, None)
        if finished:
            self.finished[request] = cursors
            if cursors:
                cursors.finish()
        self._checkpoints.pop(request, None)
        self.tier.policy.end(request, finished=finished)

    def end(self, copy: Copy) -> None:
        if copy.is_load:
            self.tier.blocks.unlock(copy.ids)
            return
        self.tier.blocks.end_store(copy.ids)
        self._num_stores[copy.request] -= 1
        if not self._num_stores[copy.request]:
            del self._num_stores[copy.request]

    def _begin(self, request: Request, offered: int) -> None:
        self._cursors[request] = Cursors(
            request, self._groups, self._cache.tables(request), offered, self._handouts
        )
        self.tier.policy.begin(request)

    def _count_hit(self, request: Request, hit: Hit) -> None:
        if request.cached_tokens is None:
            request.cached_tokens = tokens = min(hit.with_tier or hit.tokens, request.num_tokens - 1)
            request.loaded_tokens = tokens - hit.tokens
            if request.segments:
                request.lost_hits = self._losses(request, hit, tokens)

    def _losses(self, request: Request, hit: Hit, tokens: int) -> LostHits:
        """Of what neither tier has now, the host has lost what it once had."""
        shared = max(tokens, hit.junction)
        stored = still_there = self._stored.longest(request)
        if self._leader and stored > shared:
            host, start = self._leader.host, max(shared, request.text_start) // self._leader.host.block_size
            ids = self.tier.find(request, host, start, ceil_div(stored, host.block_size), up_to_gap=True)
            still_there = max(shared, min(stored, (start + len(ids)) * host.block_size))
        junction = max(hit.junction, still_there)
        lost = self._cache.prefixes.losses(request, hit._replace(tokens=tokens, junction=junction))
        cause = "evicted" if self._cache.allocator.setup.prefix_caching else "no_prefix_cache"
        on_gpu = getattr(lost, cause)
        gone = min(on_gpu, max(0, request.tokens_before(stored) - request.tokens_before(still_there)))
        return lost._replace(evicted_from_host=gone, **{cause: on_gpu - gone})

    def _most_offered(self, request: Request) -> int:
        return request.prompt_len if self.tier.config.prompt_only else NEVER

    def _note_handouts(self, chunks: Sequence[Chunk]) -> None:
        for copy in self.loads:
            self._cursors[copy.request].share_windows()
        for request, _, _ in chunks:
            self._cache.tables(request)  # which enters its new pages
            if not self._cursors[request].has_run:
                self._cursors[request].share_windows()
        for request, _, _ in chunks:
            self._cursors[request].end_step()

    def _offers(self, request: Request, cursors: Cursors) -> list[Offer]:
        tokens = min(request.num_scheduled, request.num_tokens, self._most_offered(request))
        if tokens < cursors.due_at:
            return []
        if request in self._cursors:
            self._cache.tables(request)  # which enters its new pages
        return cursors.offers(tokens)

    def _saved(self, place: int, request: Request, length: int, page: int) -> None:
        if length <= self._most_offered(request) and not length % self._groups[place].host.block_size:
            self._checkpoints.setdefault(request, []).append((place, length, page))

    def _store_state(self, request: Request, place: int, length: int, page: int) -> Copy | None:
        group = self._groups[place]
        numbers = as_pages(length // group.host.block_size - 1)
        part = Part(group, numbers, as_pages(page), numbers, None)
        if part.has_lost_pages(request):
            return None
        (taken,) = self.tier.store(request, [Blocks(group.host, numbers)])
        return self._new_store(request, [part._replace(ids=taken.ids)], [taken]) if len(taken.ids) else None

    def _store(self, request: Request, offers: Sequence[Offer]) -> Copy | None:
        if not offers:
            return None
        results = self.tier.store(request, [Blocks(offer.group.host, offer.numbers) for offer in offers])
        parts = []
        for offer, taken in zip(offers, results, strict=True):
            if len(taken.ids):
                parts.append(self._part(offer, taken))
            if len(taken.refused) and request in self._cursors:
                self._cursors[request].refused(offer.group, taken.refused.item(0))
        return self._new_store(request, parts, results) if parts else None

    def _part(self, offer: Offer, taken: Taken) -> Part:
        group, table, slots, ids = offer.group, offer.table, taken.numbers, taken.ids
        if (pages := group.host.pages_per_block) > 1:
            num_skipped = np.zeros_like(ids)
            if offer.num_skipped is not None:
                num_skipped = offer.num_skipped[offer.numbers.searchsorted(taken.numbers)]
            self.tier.blocks.num_skipped[ids] = num_skipped
            slots = slots[:, None] * pages + np.arange(pages)
            has_page = (
                (np.arange(pages) >= num_skipped[:, None]) & (table.first_ever <= slots) & (slots < table.end)
            )
            slots, ids = slots[has_page], np.repeat(ids, has_page.sum(axis=1))
        return Part(group, slots, table.pages[slots], ids, table)

    def _new_store(self, request: Request, parts: list[Part], results: Sequence[Taken]) -> Copy:
        self._num_stores[request] += 1
        for group, slots, *_ in parts if request.segments else ():
            if group is self._leader:
                self._stored.note(request, (slots.item(-1) + 1) * group.gpu.block_size)
        return self._copy(request, parts, join([taken.ids for taken in results]), is_load=False)

    def _copy(self, request: Request, parts: list[Part], ids: Pages, *, is_load: bool) -> Copy:
        size_bytes = num_copies = 0
        for group, _, pages, blocks, _ in parts:
            size_bytes += len(pages) * group.page_bytes
            num_copies += self._cache.allocator.num_copies(group.number, pages, blocks)
        return Copy(request, is_load, parts, ids, size_bytes, num_copies)
