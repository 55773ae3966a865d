"""Copies of a trace's conversations, which share only what different users would."""

from collections.abc import Sequence
from itertools import count

from jsim.request import Request, Segment
from jsim.traces.prefixes import clipped
from jsim.traces.trace import Trace


class Copier:
    """Beyond what is common to all users, each copy has segments of its own."""

    def __init__(self, trace: Trace, samples: Sequence[Request]) -> None:
        self._common_ends = common_ends(trace, [sample.segments for sample in samples])
        self._fresh = count(max(self._common_ends, default=-1) + 1)

    def path(self, segments: Sequence[Segment], own: dict[int, int]) -> list[Segment]:
        """`own` has the copy's ids for the trace's, and gains any that are new."""
        path = []
        for name, end in segments:
            if common_end := self._common_ends.get(name, 0):
                path.append((name, min(end, common_end)))
            if end > common_end:
                if name not in own:
                    own[name] = next(self._fresh)
                path.append((own[name], end))
        return path


def common_ends(trace: Trace, paths: Sequence[Sequence[Segment]]) -> dict[int, int]:
    """How far each segment is common to all users, given each row's path: as far as two of the trace's
    conversations have it, or the trace marks it as a system prompt.

    A segment may begin as the system prompt, and go on as the history of the first to send that.
    """
    reached: dict[int, dict[int, int]] = {}  # by segment and conversation
    for opener, path in zip(trace.openers(), paths, strict=True):
        for name, end in path:
            ends = reached.setdefault(name, {})
            ends[opener] = max(end, ends.get(opener, 0))
    common = {name: sorted(ends.values())[-2] for name, ends in reached.items() if len(ends) > 1}
    for row, length in trace.system_len.items():
        for name, end in clipped(paths[row], length) if length else ():
            common[name] = max(end, common.get(name, 0))
    return common
