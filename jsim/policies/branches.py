"""Where the prompts that have reached a server part from one another.

    an earlier prompt   | a document           | its tail    |
    a later one         | the same document    | another tail     |
                                               ^ a branch point

A server can tell this from the hashes of the prompts' blocks, whether or not it still has their pages.
"""

from collections import deque
from typing import NamedTuple

from jsim.request import Request, Segment

LEAST_SAVING = 2
"""In tails: the tokens that a guess at a branch point must stand to save, to be worth a state."""
_RECENT = 32


def segments_to(request: Request, length: int) -> list[Segment]:
    """The segments of its first so many tokens, less the private one."""
    segments = []
    for segment, end in request.segments:
        segments.append((segment, min(end, length)))
        if end >= length:
            break
    return segments


class Outlook(NamedTuple):
    """What is known of a request as it starts."""

    points: list[int]
    """The branch points in its prompt."""
    tail: int
    """How far before its end a later prompt may part from it, going by recent ones; or 0."""
    is_latest: bool
    """Whether no request has arrived since it did."""


class Branches:
    def __init__(self) -> None:
        self._longest: dict[int, tuple[int, int]] = {}
        """For each segment: the furthest that a prompt went in it, and the length of the longest such."""
        self._points: dict[int, set[int]] = {}
        self._tails: deque[int] = deque(maxlen=_RECENT)
        self._running: dict[int, Outlook] = {}
        self._latest_id = -1

    def note(self, request: Request) -> None:
        """It has arrived."""
        self._latest_id = request.id
        shared = other_len = 0
        for segment, end in segments_to(request, request.prompt_len):
            reached, prompt_len = before = self._longest.get(segment, (0, 0))
            if reached:
                shared, other_len = min(end, reached, request.prompt_len - 1), prompt_len
            self._longest[segment] = max(before, (end, request.prompt_len))
        if shared < other_len:  # or else it goes on where the other ended, as a next turn does
            points = self._points.setdefault(request.segment_of(shared), set())
            if shared not in points and shared >= LEAST_SAVING * (other_len - shared):
                self._tails.append(other_len - shared)
            points.add(shared)

    def begin(self, request: Request) -> None:
        """Its outlook decides which pages it takes, and so must not change while it runs."""
        self._running[request.id] = self.outlook(request)

    def end(self, request: Request) -> None:
        del self._running[request.id]

    def outlook(self, request: Request) -> Outlook:
        return self._running.get(request.id) or Outlook(
            self._points_in(request), self._tail(request), request.id == self._latest_id
        )

    def _points_in(self, request: Request) -> list[int]:
        segments = segments_to(request, request.prompt_len - 1)
        return [point for each, end in segments for point in self._points.get(each, ()) if point <= end]

    def _tail(self, request: Request) -> int:
        """The upper quartile of those that it is long enough for: a guess that is too late saves nothing."""
        tails = sorted(tail for tail in self._tails if request.prompt_len - tail >= LEAST_SAVING * tail)
        return tails[3 * len(tails) // 4] if tails else 0
