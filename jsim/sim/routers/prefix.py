"""llm-d's endpoint picker (llm-d-router, 2026-08)."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from jsim.config.settings import Count, Share
from jsim.request import Request
from jsim.sim.routers.arrays import Counts, Scores, drawn, highest
from jsim.sim.routers.base import Router
from jsim.sim.routers.index import PrefixIndex

_LEAST_BLOCK_SIZE = 64
_BLOCKS_OF_UNKNOWN_POOL = 31_250


class Prefix(Router):
    """llm-d's scoring: a weighted sum of scores from 0 to 1, for the cached prefix and for the load.

    Args:
        index: `approximate` lists the prompts that the router has sent, and never sees an eviction.
            `precise` follows the replicas' events.
        prefix_weight: Of the share of the prompt that is in the index.
        queue_weight: Of the waiting requests: the shortest queue scores 1, and the longest 0.
        kv_weight: Of the share of the pool that is not in use.
        lru_weight: Of the no-hit LRU scorer, which gives prompts that hit nowhere to the replicas in turn.
        token_weight: Of the prompt tokens that a replica has yet to prefill.
        token_threshold: So many of those score 0.
        picker: `max-score` takes the highest sum. `weighted-random` draws in proportion to the sums.
        affinity: Keep only the replicas that have this share of the prompt, if any do. 0 is off, and llm-d's
            filter has 0.8.
        max_ttft_penalty_s: Keep all if the first token would come so much later there. 0 never does.
        prefill_tokens_per_s: The speed from which it estimates that.
        max_age_s: How old the reports of queues and pools may be.
        index_tokens: What the approximate index keeps for each replica. `pool` is what its pool holds.
        match_tokens: How much of a prompt the approximate index looks at.
        cpu_weight: What a block counts for that is only in a replica's host tier. The approximate index
            then has a second list of prompts, as long as the tier.
    """

    def __init__(
        self,
        *,
        index: Literal["approximate", "precise"] = "approximate",
        prefix_weight: float = 3.0,
        queue_weight: float = 2.0,
        kv_weight: float = 2.0,
        lru_weight: float = 0.0,
        token_weight: float = 0.0,
        token_threshold: Count = 4_194_304,
        picker: Literal["max-score", "weighted-random"] = "max-score",
        affinity: Share = 0.0,
        max_ttft_penalty_s: float = 18.0,
        prefill_tokens_per_s: Count = 15_928,
        max_age_s: float = 0.05,
        index_tokens: Count | Literal["pool"] = "pool",
        match_tokens: Count = 131_072,
        cpu_weight: Share = 0.8,
    ) -> None:
        self._is_precise, self._index_tokens, self._match_tokens = (
            index == "precise",
            index_tokens,
            match_tokens,
        )
        self._prefix_weight, self._queue_weight, self._kv_weight = prefix_weight, queue_weight, kv_weight
        self._lru_weight, self._token_weight, self._token_threshold = (
            lru_weight,
            token_weight,
            token_threshold,
        )
        self._affinity, self._max_penalty_tokens = affinity, max_ttft_penalty_s * prefill_tokens_per_s
        self._takes_highest, self._max_age_s = picker == "max-score", max_age_s
        self._cpu_weight = cpu_weight

    @staticmethod
    def without_effect(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if not options["token_weight"]:
            yield "token_threshold", "token_weight is 0"
        if options["index"] == "precise":
            yield from ((key, "the index is precise") for key in ("index_tokens", "match_tokens"))
        if not options["affinity"]:
            yield from ((key, "affinity is 0") for key in ("max_ttft_penalty_s", "prefill_tokens_per_s"))

    def start(self) -> None:
        self._index = self._new_index()
        self._read_metrics = self.replicas.metrics(self._max_age_s)
        self._prefill_tokens = self.replicas.prefill_tokens(self._index)
        self._cold_rank = np.arange(self.replicas.count)
        """Of each replica: 0 for the one that took a prompt with no hit longest ago."""

    def route(self, request: Request) -> int:
        index, random = self._index, self.replicas.random
        indexed = index.indexed_tokens(request) or 1
        is_cold = bool(self._lru_weight) and not index.hit(request, index.best(request, lambda hits: hits))
        if self._takes_highest and not self._affinity:
            others = self._load_scores(np.arange(self.replicas.count), is_cold)
            replica = index.best(request, lambda hits: others + self._prefix_weight * hits / indexed)
        else:
            kept = self._filtered(shares := index.hits(request) / indexed)
            scores = self._load_scores(kept, is_cold) + self._prefix_weight * shares[kept]
            replica = int(kept[(highest if self._takes_highest else drawn)(scores, random)])
        if is_cold:
            self._cold_rank -= self._cold_rank > self._cold_rank[replica]
            self._cold_rank[replica] = self.replicas.count - 1
        return replica

    def _new_index(self) -> PrefixIndex:
        if self._is_precise:
            return self.replicas.precise_index(cpu_weight=self._cpu_weight)
        block_size = max(_LEAST_BLOCK_SIZE, self.replicas.block_size)
        pool_tokens = self.replicas.pool_tokens or _BLOCKS_OF_UNKNOWN_POOL * block_size
        return self.replicas.approximate_index(
            block_size=block_size,
            capacity_tokens=pool_tokens if self._index_tokens == "pool" else self._index_tokens,
            max_tokens=self._match_tokens,
            cpu_weight=self._cpu_weight,
        )

    def _filtered(self, shares: Scores) -> Counts:
        """The replicas that the affinity filter keeps."""
        is_sticky, tokens = shares >= self._affinity, self._prefill_tokens
        if is_sticky.any() and not 0 < self._max_penalty_tokens < tokens[is_sticky].min() - tokens.min():
            return np.flatnonzero(is_sticky)
        return np.arange(len(shares))

    def _load_scores(self, kept: Counts, is_cold: bool) -> Scores:
        """The weighted sum of all scores but the prefix's."""
        metrics = self._read_metrics()
        lru = _fewest_first(self._cold_rank[kept].argsort().argsort()) if is_cold else 0.5
        return np.asarray(
            self._queue_weight * _fewest_first(metrics.waiting[kept])
            + self._kv_weight * (1 - metrics.kv_cache_usage[kept])
            + self._token_weight * (1 - np.minimum(1, self._prefill_tokens[kept] / self._token_threshold))
            + self._lru_weight * lru
        )


def _fewest_first(counts: Counts) -> Scores:
    """From 1 for the lowest to 0 for the highest. If all are equal, 1."""
    above = counts - counts.min()
    return np.asarray(1 - above / (above.max() or 1))
