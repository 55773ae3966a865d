"""A list of requests: when each arrives, how long it is, and what it shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from jsim.errors import InputError
from jsim.units import MAX_SPAN_S, NS_PER_S

Segment = tuple[int, int]
"""A stretch of a prompt, as (id, the token at which it ends).

Two prompts that are in the same segment at some token are the same up to that token.
"""


@dataclass(frozen=True)
class Trace:
    arrival_ns: NDArray[np.int64]
    """Counted from the first arrival. Rows need not be in order of time."""
    input_len: NDArray[np.int64]
    output_len: NDArray[np.int64]
    segments: Sequence[Sequence[Segment]]
    """For each request, the leading part of its prompt that others may share."""
    images: Sequence[Sequence[int]]
    """For each request, the tokens of each image. They come before its text, and count in its length."""

    @classmethod
    def of(
        cls,
        arrival_ns: Sequence[int],
        input_len: Sequence[int],
        output_len: Sequence[int],
        segments: Sequence[Sequence[Segment]],
        images: Sequence[Sequence[int]] | None = None,
    ) -> Self:
        """A trace from lists, with its times moved so that the first arrival is at 0."""
        first = min(arrival_ns)
        _check_span(max(arrival_ns) - first)
        arrivals = np.array([time - first for time in arrival_ns], np.int64)
        inputs, outputs = np.array(input_len, np.int64), np.array(output_len, np.int64)
        return cls(arrivals, inputs, outputs, segments, images or [()] * len(inputs))

    def __len__(self) -> int:
        return len(self.input_len)

    @property
    def span_s(self) -> float:
        return int(self.arrival_ns.max()) / NS_PER_S

    def arrival_order(self) -> NDArray[np.intp]:
        """Row numbers by arrival. Requests that arrive together keep the order of their rows."""
        return np.argsort(self.arrival_ns, kind="stable")

    def time_scaled(self, factor: float) -> Self:
        if factor == 1:
            return self
        scaled = np.rint(self.arrival_ns * float(factor))
        _check_span(scaled.max())
        return replace(self, arrival_ns=scaled.astype(np.int64))


@dataclass(frozen=True)
class Source:
    """A trace, and what a result must say of where it came from."""

    trace: Trace
    name: str
    stand_in: bool
    """True if jsim drew the requests from published statistics."""
    details: dict[str, str | int]
    notes: list[str]
    """What the user might not expect of how the requests were obtained."""


def _check_span(span_ns: float) -> None:
    if span_ns > MAX_SPAN_S * NS_PER_S:
        raise InputError(
            f"the arrivals span {span_ns / NS_PER_S:.3g} seconds, which is over ten years. "
            "Check the unit of the trace's times, and --time-scale."
        )
