"""When a served model's requests got their tokens, at a cost that follows spans and not tokens.

Spans are numbered as they are launched. A request gets tokens in ranges of consecutive spans, and a
*stall* lies between two of its ranges:

    spans      | 0 | 1 |     2     | 3 | 4 |   5   |        2 and 5 are decode runs
    request a      x   x   x   x   x       x   x   x        spans 0 to 2, a stall, spans 4 and 5
    request b          x   x   x   x   x   x

All who are in a range see the same gaps, so it is enough to know how many they are.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import sub

import numpy as np

from jsim.request import Request
from jsim.sim.gaps import Gaps, Progressions
from jsim.sim.span import Span


class TokenLog:
    """A token comes when its step ends. Those that one step gives to a request come as one."""

    def __init__(self) -> None:
        self.num_spans = 0
        """Those that have ended, whether or not they have been counted."""
        self._first_ends_ps: list[int] = []
        self._last_ends_ps: list[int] = []
        """For each span, when its first step ended and when its last did."""
        self._decode_runs = array("d")
        """Rows of a span's number, and the first, the slowdown and the number of the gaps within it."""
        self._ranges: defaultdict[Request, list[int]] = defaultdict(list)
        """Of the requests in the server: a first span and a last one, over and over."""
        self._counted: list[list[int]] = []
        """The same, of those that have left and whose gaps count."""

    def count(self, spans: Sequence[Span]) -> None:
        """The next that have ended."""
        for number, span in enumerate(spans, len(self._last_ends_ps)):
            if span.steps > 1:
                self._decode_runs.extend(
                    (number, span.first_ps + span.slowdown_ps, span.slowdown_ps, span.steps - 1)
                )
        self._first_ends_ps += [span.start_ps + span.first_ps for span in spans]
        self._last_ends_ps += [span.end_ps for span in spans]

    def add(self, request: Request, first: int, last: int) -> None:
        """The request has a token from each step of these spans."""
        if (ranges := self._ranges[request]) and ranges[-1] == first - 1:
            ranges[-1] = last
        else:
            ranges += first, last

    def close(self, request: Request, *, counts: bool) -> None:
        """The request has left the server. Only now is it known whether its gaps count."""
        ranges = self._ranges.pop(request, [])
        if counts:
            self._counted.append(ranges)

    @property
    def total_ps(self) -> int:
        """Of the gaps that count."""
        return sum(self._last_ends_ps[each[-1]] - self._first_ends_ps[each[0]] for each in self._counted)

    def progressions(self) -> Iterator[Progressions]:
        """The gaps within decode runs, those from one span to the next, and the stalls."""
        firsts_ps, lasts_ps = self._first_ends_ps, self._last_ends_ps
        ranges = np.fromiter(chain.from_iterable(self._counted), np.int64).reshape(-1, 2)
        begun, ended = (np.bincount(column, minlength=len(lasts_ps)) for column in ranges.T)
        going_on = np.cumsum(begun - ended, dtype=float)
        numbers, first_ps, slowdown_ps, length = np.reshape(self._decode_runs, (-1, 4)).T
        yield Progressions(first_ps, slowdown_ps, length, (going_on + ended)[numbers.astype(int)])
        stalls = Counter(
            firsts_ps[each[place]] - lasts_ps[each[place - 1]]
            for each in self._counted
            for place in range(2, len(each), 2)
        )
        for gaps_ps, requests in (
            (map(sub, firsts_ps[1:], lasts_ps), going_on[:-1]),
            (stalls, stalls.values()),
        ):
            each_ps, seen = np.fromiter(gaps_ps, float), np.fromiter(requests, float)
            yield Progressions(each_ps, np.zeros_like(seen), np.ones_like(seen), seen)


def pooled(logs: Sequence[TokenLog]) -> Gaps:
    return Gaps([part for log in logs for part in log.progressions()], sum(log.total_ps for log in logs))
