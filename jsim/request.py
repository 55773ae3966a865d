"""A request as a server knows it, and the chunks in which it is computed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jsim.units import NEVER, PS_PER_S

Segment = tuple[int, int]
"""A run of a request's tokens, as (id, the token at which it ends).

Two requests that are in the same segment at some token are the same up to that token.
"""


def common_prefix(one: Sequence[Segment], other: Sequence[Segment]) -> int:
    """The tokens with which two sequences begin alike."""
    common = 0
    for (segment, end), (other_segment, other_end) in zip(one, other, strict=False):
        if segment != other_segment:
            break
        common = min(end, other_end)
        if end != other_end:
            break
    return common


class Image(NamedTuple):
    """An image's positions in a prompt. Images come before the text."""

    start: int
    end: int
    tokens: int
    """Fewer than its positions if it was padded to whole pages."""


class LostHits(NamedTuple):
    """Prompt tokens that an earlier request had computed, and that were computed again, by cause."""

    evicted: int = 0
    alignment: int = 0
    no_window_or_state: int = 0
    no_prefix_cache: int = 0
    other_replica: int = 0
    evicted_from_host: int = 0
    """From the offload tier too. Those that are only `evicted` were never stored there."""


NONE_LOST = LostHits()


@dataclass(slots=True, eq=False)
class Request:
    """A request as a server knows it."""

    id: int
    prompt_len: int
    segments: Sequence[Segment] = ()
    """The leading tokens that other requests may share. The rest are private."""
    images: Sequence[Image] = ()
    text_start: int = 0
    """The decoder's first position: 0, unless the images are seen only through cross-attention."""
    output_len: int | None = None
    """Told only to an allocator that is an oracle."""
    priority: int = 0
    """Lower goes first, under a scheduling policy that heeds it."""
    conversation: int | None = None
    """A number that the turns of one conversation share. None if the requests are not conversations."""
    turn: int | None = None
    """How many turns of its conversation come before it."""
    model: int = 0
    """The number of the served model that it names."""
    do_remote_decode: bool = False
    """Whether another replica will read its cache once it has finished here."""
    do_remote_prefill: bool = False
    """Whether its prompt's cache is yet to be read from another replica."""

    prefill_len: int = field(init=False)
    """The tokens known when it last began to wait: the prompt, and after a preemption the outputs too."""
    num_tokens: int = field(init=False)
    """The prompt and the outputs so far."""
    num_computed: int = 0
    """Tokens whose cache entries exist."""
    num_in_flight: int = 0
    """Tokens after those, in steps that are scheduled and have not ended."""
    num_cacheable: int = field(default=0, repr=False)
    """The tokens that were known when it last took pages. Pages that are full of them may get keys."""
    num_preemptions: int = 0

    cached_tokens: int | None = None
    """The prefix hit at first admission."""
    loaded_tokens: int = 0
    """The part of that which came from the offload tier."""
    load_wait_ps: int = 0
    """Over all its loads from that tier: the time from its being given pages until they were filled."""
    lost_hits: LostHits = NONE_LOST
    hit_tokens: int = 0
    """The prefix hit at its latest admission."""
    junction: int = 0
    """A branch point: a prefix that was then known to be shared, and that it could not resume from."""

    arrival_order: int = 0
    """How many requests reached its replica before it."""
    arrival_ps: int = 0
    first_token_ps: int | None = None
    finish_ps: int | None = None

    def __post_init__(self) -> None:
        self.num_tokens = self.prefill_len = self.prompt_len

    @property
    def num_scheduled(self) -> int:
        """Where its next chunk starts."""
        return self.num_computed + self.num_in_flight

    @property
    def arrival_s(self) -> float:
        return self.arrival_ps / PS_PER_S

    @property
    def private_segment(self) -> int:
        return -1 - self.id

    @property
    def path(self) -> Sequence[Segment]:
        """The segments of all its tokens."""
        return (*self.segments, (self.private_segment, NEVER))

    def segment_of(self, length: int) -> int:
        """The segment in which its prefix of that length ends."""
        for segment, end in self.segments:
            if end >= length:
                return segment
        return self.private_segment

    def tokens_before(self, position: int) -> int:
        """The tokens up to a position, without the images' padding."""
        padding = 0
        for start, end, tokens in self.images:
            if end <= position:
                padding += end - start - tokens
        return position - padding


class Chunk(NamedTuple):
    """A request computes its tokens from `start` up to `end`. A decode's after its first are a draft's."""

    request: Request
    start: int
    end: int

    @property
    def is_decode(self) -> bool:
        """Whether it starts at the request's latest output token."""
        return self.request.prompt_len <= self.start >= self.request.prefill_len - 1
