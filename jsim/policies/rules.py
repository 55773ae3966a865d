"""The settings that choose policies. They mean the same under every allocator that takes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from jsim.policies.eviction import EvictionOrder, EvictionSetup, Lru

RULE_SETS: Mapping[str, Mapping[str, Any]] = {"paper": {}}
"""What `rules=NAME` makes the defaults, in place of an allocator's own."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The defaults are Jenga's."""

    rules: Literal["paper"] = "paper"
    """One of `RULE_SETS`."""
    lag: int = 192
    """Tokens by which a window's release trails it. A later request on the same document resumes before
    the last question, so it needs the pages that question and answer pushed out first."""
    retention: int | Literal["all", "likely"] = "all"
    """Which window pages and checkpoints stay cached: all; or those at the prompt's end, at a branch point,
    and every so many tokens (0 for no others); or those where a later request is likely to resume, in which
    case the `lag` is cached and not held."""
    checkpoint: int | Literal["marconi", "vllm"] = 512
    """Where a state can be saved: every so many tokens (0 for nowhere); at a branch point and at the last
    token; or where a chunk ends on a block boundary."""
    evict: Callable[[int, EvictionSetup], EvictionOrder] = Lru
    alpha: float | Literal["tuned"] = "tuned"
    """The weight of FLOPs against recency in Marconi's eviction."""
    keep_embeddings: bool = True
    """Hold an image's embeddings until prefill has consumed them, or run the encoder for each chunk."""
