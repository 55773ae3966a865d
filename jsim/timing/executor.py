"""A step, and the contract of whatever runs it or predicts its time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from jsim.allocators.device import DriverCalls
from jsim.request import Chunk, Image, Request
from jsim.units import NEVER


@dataclass(slots=True)
class Decodes:
    """Requests that decode, as totals."""

    size: int
    tokens: int
    """Their lengths once this step is done."""
    reads: list[int]
    """For each of the model's layer groups, the entries that one of its layers reads: tokens, or states."""
    growth: Sequence[int]
    """How much `reads` rises with each further step of the same batch."""
    longest: Chunk | None = None
    """The tokens of the one with the longest context."""
    drafted: int = 0
    """The tokens of a draft that each checks after its own."""
    guesses: "Decodes | None" = None
    """With a draft: the same requests with only their own tokens, as the draft model sees them."""


@dataclass(slots=True)
class Step:
    """One forward pass. It is not changed once it is launched; a frozen class would be slower to make."""

    decodes: Decodes
    """Decodes that are not listed one by one. An executor that is no `Predictor` gets none."""
    chunks: Sequence[Chunk]
    """Everything else, in batch order."""
    preempted: Sequence[Request]
    images: Sequence[Image] = ()
    """Those that the vision encoder must run on first."""
    mapping: DriverCalls | None = None
    pages: int = 0
    """Those that the allocator handed out for it."""
    reread_bytes: int = 0
    """About how much of the cache the running requests share: a page counts for each reader but the first."""
    is_queued: bool = True
    """Whether the host prepared it while the GPU ran another, if its scheduling is asynchronous."""
    model: int = 0
    """The number of the served model that runs it."""

    @property
    def num_decodes(self) -> int:
        if not self.chunks:
            return self.decodes.size
        return self.decodes.size + sum([chunk.is_decode for chunk in self.chunks])


class Trend(NamedTuple):
    """How the time of a step that only decodes goes on, while the batch stays the same."""

    slowdown_ps: int
    """How much longer each step takes than the one before."""
    steps: int = NEVER
    """For how many steps that holds, this one included."""


class Executor(Protocol):
    """Runs a step on hardware, or predicts it."""

    def execute(self, step: Step) -> int:
        """The step's duration in picoseconds.

        It is called as the step is scheduled, while the block tables are that step's. As on a CUDA stream,
        the step then runs once those before it have.
        """


@runtime_checkable
class Predictor(Executor, Protocol):
    """An executor that can predict a run of decode steps without seeing each."""

    prices_pages: bool
    """Whether a step's time depends on its `pages`. If not, those of its `decodes` may go uncounted."""

    def trend(self, step: Step) -> Trend: ...


class Parts(NamedTuple):
    """Of the time of a step. The rest goes to its decodes, and to what any step costs."""

    prefill_ps: float = 0
    encoder_ps: float = 0
    kernel_ps: float = 0
    """What the allocator adds to the paged kernel's time, by its layout and its calls; it may be negative."""


@runtime_checkable
class Itemizer(Protocol):
    """An executor that knows what a step's time went to."""

    def parts(self, step: Step, duration_ps: int) -> Parts | None:
        """Asked once, when the step and any that repeated it have run. None if it has no such part."""


@runtime_checkable
class Batcher(Protocol):
    """An executor whose steps take longer with more requests, but less than in proportion."""

    def spare_ps(self, step: Step) -> int:
        """How much of the step's time its tokens would not have cost as part of a full batch."""
