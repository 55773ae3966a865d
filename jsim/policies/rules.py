"""The settings that choose policies. They mean the same under every allocator that takes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from jsim.policies.eviction import EvictionOrder, EvictionSetup, Lru

RULE_SETS: Mapping[str, Mapping[str, Any]] = {
    "paper": {},
    # Jenga's code, heheda12345/Jenga-SOSP25-AE, branch vllm-v0-jenga. Its pages hold 16 tokens.
    "artifact": {
        "lag": 209,  # 13 pages behind a window that does not count the token being computed
        "hit_margin": 16,
        "trim_prefill": True,
        "held_checkpoints": 2,
        "decode_checkpoints": False,
        "working_state": "last",
        "allocate_first": True,
        "backdate": 200,
        "count_image_tokens": False,
    },
}
"""What `rules=NAME` makes the defaults, in place of an allocator's own."""

WINDOW_RULES = ("lag", "hit_margin", "trim_prefill")
COPIED_STATE_RULES = ("held_checkpoints", "decode_checkpoints", "working_state")
"""Those for checkpoints that are copies of a working state, as all are but `checkpoint=vllm`'s."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The defaults are those of Jenga's paper."""

    rules: Literal["paper", "artifact"] = "paper"
    """Whose defaults apply: those of Jenga's paper, or those of its published code."""
    lag: int = 192
    """For how many more tokens a request holds the pages that have left its sliding window. A later request
    on the same document resumes before the last question, so it needs the pages that question and answer
    pushed out."""
    hit_margin: int = 0
    """How many tokens before a sliding window must be cached too for a prefix hit."""
    trim_prefill: bool = False
    """Without a prefix cache or chunked prefill, a prefill takes pages only for its last window."""
    retention: int | Literal["all", "likely"] = "all"
    """Which window pages and checkpoints stay cached. `all` keeps every one. `0` keeps those at the prompt's
    end and at a branch point, and a larger number adds its multiples. `likely` keeps those where a later
    request is likely to resume, and caches the `lag` in place of holding it."""
    checkpoint: int | Literal["marconi", "vllm"] = 512
    """Where a recurrent state is saved for later requests. A number saves it every so many tokens, and `0`
    never. `marconi` saves it at a branch point and the last token, and `vllm` where a chunk ends a block."""
    held_checkpoints: int = 0
    """How many of its latest checkpoints a request holds until it ends."""
    decode_checkpoints: bool = True
    """Whether a decode saves the checkpoints that it passes."""
    working_state: Literal["first", "last"] = "first"
    """Whether a request's own state gets its page before its prefill's checkpoints do, or after them. Under
    `jenga`, `first` puts them in one large page, which then cannot be evicted once that page is empty."""
    allocate_first: bool = False
    """Allocate the whole prompt, and only then find the hit. A prefix is then cached in one page at most."""
    evict: Callable[[int, EvictionSetup], EvictionOrder] = Lru
    """The order in which cached pages are evicted."""
    backdate: int = 0
    """By how many steps `evict=lru` ages the window pages and checkpoints that a request leaves behind."""
    alpha: float | Literal["tuned"] = "tuned"
    """The weight of FLOPs against recency in Marconi's eviction."""
    keep_embeddings: bool = True
    """Hold an image's embeddings until prefill has consumed them, or run the encoder for each chunk."""
    count_image_tokens: bool = True
    """Whether images that are read through cross-attention count against a step's token budget."""
