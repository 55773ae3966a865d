"""What the scheduler, the cache and an executor say to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from jsim.traces.trace import Segment
from jsim.units import NEVER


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
    """Only the engine knows it, and tells only an allocator that is an oracle."""
    prefill_len: int = field(init=False)
    """The tokens known when it last began to wait: the prompt, and after a preemption the outputs too."""
    num_tokens: int = field(init=False)
    """The prompt and the outputs so far."""
    num_computed: int = 0
    """Tokens whose cache entries exist."""
    cached_tokens: int | None = None
    """The prefix hit at first admission."""
    lost_hits: LostHits = NONE_LOST
    hit_tokens: int = 0
    """The prefix hit that its latest lookup found."""
    junction: int = 0
    """A branch point: a prefix that its latest lookup found to be shared, and could not resume from."""
    num_preemptions: int = 0

    def __post_init__(self) -> None:
        self.num_tokens = self.prefill_len = self.prompt_len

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
        return position - sum(end - start - tokens for start, end, tokens in self.images if end <= position)


class Chunk(NamedTuple):
    """A request computes its tokens from `start` up to `end`. Any past those that it knows are a draft's."""

    request: Request
    start: int
    end: int

    @property
    def is_decode(self) -> bool:
        return self.request.prompt_len <= self.start == self.request.num_tokens - 1


class Decodes(NamedTuple):
    """Requests that each compute one token, as totals."""

    size: int
    tokens: int
    """Their lengths once this step is done."""
    reads: list[int]
    """For each of the model's layer groups, the entries that one of its layers reads: tokens, or states."""
    growth: list[int]
    """How much `reads` rises with each further step of the same batch."""


@dataclass(slots=True)
class MappingCalls:
    """Calls to the GPU's driver, each of which maps or unmaps one physical page of `page_bytes`."""

    page_bytes: int
    maps: int = 0
    unmaps: int = 0


class Mapping(NamedTuple):
    """The calls that go with a step."""

    blocking: MappingCalls
    background: MappingCalls
    """Made by another thread while the GPU computes."""


class Kernel(NamedTuple):
    """How an allocator's pages look to the attention kernel."""

    layout: Literal["paged", "page_first", "split", "contiguous"] = "paged"
    prefill_factor: float | None = None
    """Its time over the paged kernel's, in place of the profile's figure."""
    decode_factor: float | None = None
    free_pages: bool = False
    """Of a bound, and no real design: its pages cost no host time, and their size slows nothing."""


@dataclass(slots=True)
class Step:
    """One forward pass."""

    lockstep: Decodes
    """Decodes that the scheduler did not visit one by one. An executor that is no `Predictor` gets none."""
    chunks: list[Chunk]
    """Everything else, in batch order."""
    preempted: list[Request]
    images: list[Image] = field(default_factory=list)
    """Those that the vision encoder must run on first."""
    mapping: Mapping | None = None
    pages: int = 0
    """Those that the allocator handed out for it."""


class Trend(NamedTuple):
    """How the time of a step that is all lockstep goes on, while the batch stays the same."""

    slowdown_ps: int
    """How much longer each step takes than the one before."""
    steps: int = NEVER
    """For how many steps that holds, this one included."""
    through_pages: bool = True
    """Whether it holds for steps that take pages too."""


class Executor(Protocol):
    """Runs a step on hardware, or predicts it."""

    def execute(self, step: Step) -> int:
        """The step's duration in picoseconds."""


@runtime_checkable
class Predictor(Executor, Protocol):
    """An executor that can price a stretch of decode steps without seeing each."""

    def trend(self, step: Step) -> Trend: ...
