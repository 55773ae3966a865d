"""`retention=likely`: windows and states stay cached only where a later request is likely to resume.

| a shared prefix   | a document             | question | answer |
                    ^ its hit, or a     ^^^^^^^^^^^^^^^^^        ^ its last token, for a next turn
                      branch point      within reach of the prompt's end
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jsim.policies.branches import LEAST_SAVING, Branches
from jsim.policies.chunked import ChunkedAttention
from jsim.policies.layer import LayerPolicy
from jsim.policies.retention import Retention
from jsim.policies.sliding import SlidingWindow
from jsim.request import Request
from jsim.units import NEVER


class Span(NamedTuple):
    """Positions at any of which a request may resume, both ends included."""

    first: int
    last: int

    def takes(self, policy: LayerPolicy, ends: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which pages that would need, given where each ends."""
        return (policy.first_needed(self.first) < ends) & (ends <= self.last)


@dataclass(frozen=True)
class Likely(Retention):
    every: int = NEVER
    reach: int = 0
    """How far before the end of a prompt a later one may part from it, unless `branches` has seen more."""
    least_awaited: int = 0
    """The shortest prompt beside which it costs little to be wrong about that."""
    small_states: bool = False
    """Whether a state has fewer bytes than the tokens within reach, and so is worth saving after them too."""
    branches: Branches = field(default_factory=Branches, compare=False)

    def continues(self, request: Request) -> bool:
        """Whether it took up where another stopped, as a next turn does. No other hit ends inside a page."""
        return request.hit_tokens % self.alignment > 0

    def marks(self, request: Request) -> list[int]:
        if not self._is_long(request):
            return self._marks_at(*self._ahead(request))
        last = request.prompt_len - 1 if self.small_states else 0
        return self._marks_at(*self._ahead(request), self._near_end(request).first, last)

    def awaited(self, request: Request) -> list[Span]:
        """Where its prefix has proved to be shared, and the end of a long prompt if that is a good bet."""
        points = (0 if self.continues(request) else request.hit_tokens, *self._ahead(request))
        spans = [Span(point, point) for point in points if point]
        if self._is_long(request) and self._is_good_bet(request):
            spans.append(self._near_end(request))
        return spans

    def spans(self, request: Request) -> list[Span]:
        """Where a window stays cached. That takes no copy, so it is worth a guess on a short prompt too."""
        awaited, near_end = self.awaited(request), self._near_end(request)
        last = max(self.branches.outlook(request).points, default=0)
        is_known = self.continues(request) or last > near_end.first
        return [*awaited, near_end] if self._is_long(request) or not is_known else awaited

    def _ahead(self, request: Request) -> list[int]:
        """Of the branch points past its hit: the last, and the last that the full layers have cached."""
        points = [self._aligned(point) for point in self.branches.outlook(request).points]
        cached = [point for point in points if point <= request.junction]
        chosen = {max(cached, default=0), max(points, default=0)}
        return sorted(point for point in chosen if point > request.hit_tokens)

    def _is_good_bet(self, request: Request) -> bool:
        """It costs little beside the prompt; or others have branched there, and nobody waits for the room."""
        outlook = self.branches.outlook(request)
        return request.prompt_len >= self.least_awaited or (outlook.tail > 0 and outlook.is_latest)

    def _reach(self, request: Request) -> int:
        return max(self.reach, self.branches.outlook(request).tail)

    def _near_end(self, request: Request) -> Span:
        return Span(self._aligned(max(0, request.prompt_len - 1 - self._reach(request))), request.prompt_len)

    def _is_long(self, request: Request) -> bool:
        known = max([request.hit_tokens, *self._ahead(request)])
        return self._near_end(request).first - known >= LEAST_SAVING * self._reach(request)


class _KeepsSpans(LayerPolicy):
    retention: Likely

    def retains_all(self, block_size: int) -> bool:
        return False

    def retained(self, request: Request, slots: range, block_size: int) -> NDArray[np.bool_]:
        ends, kept = np.arange(slots.start + 1, slots.stop + 1) * block_size, np.zeros(len(slots), np.bool_)
        for span in self.retention.spans(request):
            kept |= span.takes(self, ends)
        return kept


class LikelyChunks(_KeepsSpans, ChunkedAttention):
    def __init__(self, window: int, retention: Likely) -> None:
        super().__init__(window)
        self.retention = retention


class LikelyWindow(_KeepsSpans, SlidingWindow):
    """The window is held as if rounded up to whole pages, which is what a hit at the request's end needs."""

    def __init__(self, window: int, retention: Likely) -> None:
        super().__init__(window, 0, retention)

    def _rounding(self, block_size: int) -> int:
        return -self.window % block_size

    def first_kept(self, num_computed: int, block_size: int) -> int:
        return super().first_kept(num_computed - self._rounding(block_size), block_size)

    def release_of(self, slot: int, block_size: int) -> int:
        return super().release_of(slot, block_size) + self._rounding(block_size)

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        return super().max_pages(num_tokens, chunk + self._rounding(block_size), block_size)
