"""The pages of a request whose cache comes from elsewhere: from a prefill replica, or an offload tier.

    | its own hit | to be loaded      | to be computed |
                                     upto

Nobody can hit the pages that are loaded until the request publishes them.
"""

from collections.abc import Iterable, Sequence
from operator import add

from jsim.cache.lookup import Hit
from jsim.cache.manager import KVCacheManager
from jsim.cache.state_table import StateTable
from jsim.policies.state import RecurrentState
from jsim.request import Request


class Loads:
    """Only `begin` mutates. Even if all of a prompt is loaded, its last token is computed again."""

    def __init__(self, cache: KVCacheManager) -> None:
        self._cache, self._chunk = cache, cache.allocator.setup.max_in_flight_tokens

    def fits(
        self, request: Request, hit: Hit, upto: int, watermark: float, promised: Iterable[Sequence[int]] = ()
    ) -> bool:
        """Whether there is room to `begin`, beside the `remaining` pages that are `promised` to others."""
        loaded = self._loaded(request, hit, upto)
        resuming, counts = self._cache.resuming(request, loaded), []
        for group, end in zip(self._cache.groups, self._table_ends(request, loaded), strict=True):
            policy, size = group.policy.of(resuming), group.block_size
            if not isinstance(policy, RecurrentState):
                counts.append(max(0, policy.slots_for(upto, size) - end))
            elif upto == loaded.tokens:
                counts.append(policy.pages_to_load)
            else:
                counts.append(policy.first_pages(loaded.tokens, upto, size))
        for others in promised:
            counts = list(map(add, counts, others))
        return self._fits(request, counts, hit, loaded, watermark)

    def prompt_fits(self, request: Request, hit: Hit, upto: int, watermark: float) -> bool:
        """vLLM's whole-prompt check."""
        loaded = self._loaded(request, hit, upto)
        resuming, counts = self._cache.resuming(request, loaded), []
        for group, end in zip(self._cache.groups, self._table_ends(request, loaded), strict=True):
            policy, size = group.policy.of(resuming), group.block_size
            start = loaded.tokens if policy.in_place else end * size
            counts.append(policy.prefill_pages(start, request.num_tokens, self._chunk, size))
        return self._fits(request, counts, hit, loaded, watermark)

    def begin(self, request: Request, hit: Hit, upto: int) -> list[int]:
        """Give a request its pages. Returns, for each table, how many of them it shares and need not load."""
        cache, loaded = self._cache, self._loaded(request, hit, upto)
        cache.begin(request, loaded)
        for table in cache.tables(request):
            if isinstance(table, StateTable) and upto == loaded.tokens:
                table.expect_load(hit.tokens)
        cache.require(cache.extend(request, upto))
        return list(map(len, loaded.pages))

    def can_resume(self, request: Request, upto: int, watermark: float, *, whole_prompt: bool) -> bool:
        """Whether one that is loaded has room for a first chunk, and perhaps for its whole prompt too."""
        cache = self._cache
        needs = [[table.shortfall(upto) for table in cache.tables(request)]]
        if whole_prompt:
            needs.append(self.remaining(request))
        return all(cache.allocator.fits(request, each, cache.prefixes.miss.idle, watermark) for each in needs)

    def remaining(self, request: Request) -> list[int]:
        """The pages of each group that one that has begun has yet to take for its prompt."""
        return [table.remaining(self._chunk) for table in self._cache.tables(request)]

    def _loaded(self, request: Request, hit: Hit, upto: int) -> Hit:
        return self._cache.prefixes.with_load(request, hit, min(upto, request.num_tokens - 1))

    def _table_ends(self, request: Request, loaded: Hit) -> list[int]:
        """With just the pages that it shares."""
        return [
            group.policy.of(request).first_slots(request, loaded.tokens, group.block_size).start + len(own)
            for group, own in zip(self._cache.groups, loaded.pages, strict=True)
        ]

    def _fits(self, request: Request, counts: Sequence[int], hit: Hit, loaded: Hit, watermark: float) -> bool:
        """As in vLLM, a state that it has hit counts as pinned, although it will load a later one."""
        pins = [
            own if group.policy.in_place and hit.with_tier else kept
            for group, own, kept in zip(self._cache.groups, hit.idle, loaded.idle, strict=True)
        ]
        return self._cache.allocator.fits(request, counts, pins, watermark)
