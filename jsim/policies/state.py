"""Mamba and linear attention: one state for each request, overwritten in place.

A state cannot be rolled back, so a request can resume only where a copy of it was saved: a *checkpoint*.
For the same reason a step that checks a draft keeps the state after each token, and goes on from the last
that is accepted.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from jsim.policies.layer import LayerPolicy
from jsim.policies.retention import Retention
from jsim.request import Request
from jsim.units import NEVER, ceil_div

NO_CHECKPOINTS = Retention(every=NEVER, prompt_end=False)


class RecurrentState(LayerPolicy):
    """What a state layer reads. Its subclasses say when it is saved."""

    per_token = False
    in_place = True
    reach = 1

    drafts = 0
    """The pages that a request holds beside its working state: one for each token that a draft proposes."""

    def first_needed(self, num_computed: int) -> int:
        return max(0, num_computed - 1)

    def passes(self, position: int) -> int:
        return position + 1

    def reads(self, start: int, end: int) -> int:
        return 1 + self.drafts

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return 0, NEVER

    def visible_pairs(self, start: int, end: int) -> int:
        return 0

    @property
    def pages_to_load(self) -> int:
        """Those that a request takes in order to load a checkpoint."""
        return 1 + self.drafts


def make_room_for_drafts(policies: Iterable[LayerPolicy], tokens: int) -> None:
    for policy in policies:
        if isinstance(policy, RecurrentState):
            policy.drafts = tokens


class Copying(NamedTuple):
    """How checkpoints are made and held. `Rules` explains all but the first."""

    inside_chunk: bool = False
    """Whether the kernel can save a state from inside a chunk."""
    in_decode: bool = True
    held: int = 0
    working_state: Literal["first", "last"] = "first"


_PLAIN = Copying()


class CopiedState(RecurrentState):
    """A request works in one page, which is copied out at each checkpoint.

    every 4:   0 1 2 3 | 4 5 6 7 | 8 9 *
                      copy      copy   the working state
    """

    def __init__(
        self, retention: Retention = NO_CHECKPOINTS, copying: Copying = _PLAIN, marks: Sequence[int] = ()
    ) -> None:
        self.retention = retention
        self.copying = copying
        self._marks = marks
        self._prefill_len = self._last_saved = NEVER

    def of(self, request: Request) -> "CopiedState":
        if self.retention is NO_CHECKPOINTS:
            return self
        own = CopiedState(self.retention, self.copying, self.retention.marks(request))
        own.drafts, own._prefill_len = self.drafts, request.prefill_len
        own._last_saved = NEVER if self.copying.in_decode else request.prefill_len
        return own

    @property
    def pages_to_load(self) -> int:
        """The checkpoint has a page beside the working state, so that others can hit it."""
        return 2 + self.drafts

    def next_checkpoint(self, after: int) -> int:
        every = self.retention.every
        length = min([(after // every + 1) * every, *(mark for mark in self._marks if mark > after)])
        return length if length <= self._last_saved else NEVER

    def num_checkpoints(self, start: int, end: int) -> int:
        every, end = self.retention.every, max(start, min(end, self._last_saved))
        return end // every - start // every + sum(start < mark <= end for mark in self._marks)

    def clip(self, start: int, end: int) -> int:
        """Unless the kernel can save a state from inside a chunk, a prefill's ends where one is due."""
        if self.copying.inside_chunk or start >= self._prefill_len:
            return end
        return min(end, self.next_checkpoint(start))

    def first_pages(self, hit: int, upto: int, block_size: int) -> int:
        return 1 + self.drafts + self.num_checkpoints(hit, upto)

    def prefill_pages(self, hit: int, num_tokens: int, chunk: int, block_size: int) -> int:
        copying = self.copying
        in_a_chunk = ceil_div(chunk, self.retention.every) + len(self._marks) if copying.inside_chunk else 1
        return 1 + self.drafts + min(copying.held + in_a_chunk, self.num_checkpoints(hit, num_tokens))

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        return self.prefill_pages(0, num_tokens, chunk, block_size)

    def decode_pages(self, num_tokens: int, block_size: int) -> int:
        return 1 + self.drafts + min(self.copying.held, self.num_checkpoints(0, num_tokens - 1))
