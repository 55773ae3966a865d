"""What the scheduler, the cache and an executor say to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from jsim.traces.trace import Segment


class Image(NamedTuple):
    """An image's positions in a prompt. Images come before the text."""

    start: int
    end: int
    tokens: int
    """Fewer than its positions if it was padded to whole pages."""


@dataclass(slots=True, eq=False)
class Request:
    """A request as a server knows it. Its output length is not here: only the engine knows that."""

    id: int
    prompt_len: int
    segments: Sequence[Segment] = ()
    """The leading tokens that other requests may share. The rest are private."""
    images: Sequence[Image] = ()
    text_start: int = 0
    """The decoder's first position: 0, unless the images are seen only through cross-attention."""
    prefill_len: int = field(init=False)
    """The tokens known when it last began to wait: the prompt, and after a preemption the outputs too."""
    num_tokens: int = field(init=False)
    """The prompt and the outputs so far."""
    num_computed: int = 0
    """Tokens whose cache entries exist."""
    cached_tokens: int | None = None
    """The prefix hit at first admission."""
    num_preemptions: int = 0

    def __post_init__(self) -> None:
        self.num_tokens = self.prefill_len = self.prompt_len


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
class Step:
    """One forward pass."""

    lockstep: Decodes
    """Decodes that the scheduler did not visit one by one. An executor that is no `Predictor` gets none."""
    chunks: list[Chunk]
    """Everything else, in batch order."""
    preempted: list[Request]
    images: list[Image] = field(default_factory=list)
    """Those that the vision encoder must run on first."""


class Executor(Protocol):
    """Runs a step on hardware, or predicts it."""

    def execute(self, step: Step) -> int:
        """The step's duration in picoseconds."""


@runtime_checkable
class Predictor(Executor, Protocol):
    """An executor that can price a stretch of decode steps without seeing each."""

    def slowdown_ps(self, decodes: Decodes) -> int:
        """How much longer each step of this batch takes than the one before."""
