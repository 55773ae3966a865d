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
    """One of `RULE_SETS`."""
    lag: int = 192
    """Tokens by which a window's release trails it. A later request on the same document resumes before
    the last question, so it needs the pages that question and answer pushed out first."""
    hit_margin: int = 0
    """Tokens before a sliding window that a hit needs cached too."""
    trim_prefill: bool = False
    """Without a prefix cache or chunked prefill, a prefill takes pages only for its last window."""
    retention: int | Literal["all", "likely"] = "all"
    """Which window pages and checkpoints stay cached: all; or those at the prompt's end, at a branch point,
    and every so many tokens (0 for no others); or those where a later request is likely to resume, in which
    case the `lag` is cached and not held."""
    checkpoint: int | Literal["marconi", "vllm"] = 512
    """Where a state can be saved: every so many tokens (0 for nowhere); at a branch point and at the last
    token; or where a chunk ends on a block boundary."""
    held_checkpoints: int = 0
    """How many of its latest checkpoints a request holds until it ends."""
    decode_checkpoints: bool = True
    """Whether a decode saves the checkpoints that it passes."""
    working_state: Literal["first", "last"] = "first"
    """Whether its page is taken before those of a prefill's checkpoints, or after them. That decides which
    of them lie in one large page."""
    allocate_first: bool = False
    """Allocate the whole prompt, and only then find the hit. A prefix is then cached in one page at most."""
    evict: Callable[[int, EvictionSetup], EvictionOrder] = Lru
    backdate: int = 0
    """Steps by which `evict=lru` dates back the window pages and checkpoints that a request leaves behind."""
    alpha: float | Literal["tuned"] = "tuned"
    """The weight of FLOPs against recency in Marconi's eviction."""
    keep_embeddings: bool = True
    """Hold an image's embeddings until prefill has consumed them, or run the encoder for each chunk."""
    count_image_tokens: bool = True
    """Whether images that are read through cross-attention count against a step's token budget."""
