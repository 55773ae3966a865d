"""A list of requests: when each arrives, how long it is, and what it shares."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jsim.config.limits import MAX_REQUESTS, MAX_SPAN_S, MAX_TOKENS
from jsim.errors import InputError
from jsim.request import Segment
from jsim.units import NS_PER_S

Counts = NDArray[np.int64]

NO_PARENT = -1
UNTIMED = -1
MAX_PRIORITY = 2**63 - 1
MAX_IMAGES = 4096
"""In one request."""


@dataclass(frozen=True)
class Trace:
    """A later turn of a conversation waits for the reply before it. Then it goes at its own time, or at once
    if that has passed. If it has no time, it goes after its think time."""

    arrival_ns: Counts
    """Counted from the first arrival, in any order. Only a later turn can be `UNTIMED`."""
    input_len: Counts
    output_len: Counts
    segments: Sequence[Sequence[Segment]]
    """For each request, the leading tokens that others may share. They can reach into its output."""
    images: Sequence[Sequence[int]]
    """For each request, the tokens of each image. They come before its text, and count in its length."""
    parent: Counts
    """For a later turn of a conversation, the row whose reply it waits for; else `NO_PARENT`."""
    priority: Counts
    """Lower goes first. 0 where none is given."""
    think_ns: Counts
    """For a later turn, the pause from the end of the replies that it waits for."""
    model: Counts
    """The number of the model that each names, in `model_names`. In a run those are the served models."""
    has_sessions: bool
    """Whether the requests are conversations, even if none has a second turn."""
    joins: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By row, the others of its conversation that it waits for besides its parent, such as sub-agents."""
    system_len: Mapping[int, int] = field(default_factory=dict)
    """By row, the leading tokens that are known to be a system prompt, which other users would send too."""
    model_names: Sequence[str] = ()
    """Empty if no request names a model. If only some do, the others have the empty name."""

    @classmethod
    def of(
        cls,
        arrival_ns: Sequence[int] | Counts,
        input_len: Sequence[int] | Counts,
        output_len: Sequence[int] | Counts,
        segments: Sequence[Sequence[Segment]] = (),
        images: Sequence[Sequence[int]] = (),
        parent: Sequence[int] | Counts = (),
        priority: Sequence[int] | Counts = (),
        think_ns: Sequence[int] | Counts = (),
    ) -> Self:
        """A trace from lists, with its times moved so that the first arrival is at 0.

        Without `think_ns`, the time that is given for a later turn is its think time.
        """
        times, inputs, outputs = (np.array(each, np.int64) for each in (arrival_ns, input_len, output_len))
        check_length(max(inputs.max(), outputs.max()))
        parents = np.array(parent, np.int64) if len(parent) else np.full(len(times), NO_PARENT)
        later = parents != NO_PARENT
        thinks = np.array(think_ns, np.int64) if len(think_ns) else times * later
        timed = ~later | (times != UNTIMED) if len(think_ns) else ~later
        first_ns = times[timed].min(initial=times.max())
        _check_span(max(int(times[timed].max(initial=first_ns)) - int(first_ns), thinks.max()))
        times = np.where(timed, times - first_ns, UNTIMED)
        nothing = [()] * len(times)
        priorities = np.array(priority, np.int64) if len(priority) else np.zeros_like(times)
        contents = segments or nothing, images or nothing
        return cls(
            times,
            inputs,
            outputs,
            *contents,
            parents,
            priorities,
            thinks,
            np.zeros_like(times),
            bool(later.any()),
        )

    def __len__(self) -> int:
        return len(self.input_len)

    @property
    def span_s(self) -> float:
        """Of the requests that have a time."""
        return int(self.arrival_ns.max()) / NS_PER_S

    @property
    def has_turns(self) -> bool:
        """Whether any request waits for a reply."""
        return bool((self.parent != NO_PARENT).any())

    @property
    def has_untimed_turns(self) -> bool:
        """Whether any request goes by its think time, so that the server has a part in the rate."""
        return bool((self.arrival_ns == UNTIMED).any())

    @property
    def num_sessions(self) -> int:
        return int(np.count_nonzero(self.parent == NO_PARENT)) if self.has_sessions else 0

    def model_of(self, row: int) -> str:
        """Empty if the request names none."""
        return self.model_names[self.model.item(row)] if self.model_names else ""

    def models_by_use(self) -> list[int]:
        """Their numbers, from the one with the most requests."""
        return np.argsort(-np.bincount(self.model), kind="stable").tolist() if self.model_names else []

    def arrival_order(self) -> NDArray[np.intp]:
        """The rows that have a time, by that. Those that arrive together keep their order."""
        rows = np.flatnonzero(self.arrival_ns != UNTIMED)
        return rows[np.argsort(self.arrival_ns[rows], kind="stable")]

    def awaited(self) -> dict[int, tuple[int, ...]]:
        """For each later turn, the rows that it waits for. Its parent is the first."""
        later = np.flatnonzero(self.parent != NO_PARENT)
        pairs = zip(later.tolist(), self.parent[later].tolist(), strict=True)
        return {row: (parent, *self.joins.get(row, ())) for row, parent in pairs}

    def later_turns(self) -> list[int]:
        """Their rows, each after all that it waits for."""
        awaited = self.awaited()
        if all(max(others) < row for row, others in awaited.items()):
            return list(awaited)
        return [row for row in TopologicalSorter(awaited).static_order() if row in awaited]

    def openers(self) -> list[int]:
        """For each row, the first of its conversation."""
        return self._nearest(self.parent == NO_PARENT)

    def last_timed(self) -> list[int]:
        """For each row, itself if it has a time, and else the last turn before it that has one."""
        return self._nearest(self.arrival_ns != UNTIMED)

    def _nearest(self, is_wanted: NDArray[np.bool_]) -> list[int]:
        nearest = list(range(len(self)))
        for row in self.later_turns():
            if not is_wanted[row]:
                nearest[row] = nearest[self.parent.item(row)]
        return nearest

    def with_times(self, arrival_ns: NDArray[np.float64]) -> Self:
        """A turn that has no time gets none."""
        _check_span(arrival_ns.max())
        times = np.rint(arrival_ns).astype(np.int64)
        return replace(self, arrival_ns=np.where(self.arrival_ns == UNTIMED, UNTIMED, times))

    def scaled(self, factor: float) -> Self:
        """Its times and its think times."""
        _check_span((thinks := self.think_ns * float(factor)).max())
        scaled = self.with_times(self.arrival_ns.astype(np.float64) * factor)
        return replace(scaled, think_ns=np.rint(thinks).astype(np.int64))

    def naming(self, names: Sequence[str], numbers: Sequence[int]) -> Self:
        """With each row naming the model of its number."""
        return replace(self, model=np.array(numbers, np.int64), model_names=names) if any(names) else self

    def with_prefixes_by_model(self) -> Self:
        """The same tokens are another segment under each model, since no model can use another's cache."""
        count, rows = len(self.model_names), zip(self.segments, self.model.tolist(), strict=True)
        paths = [[(name * count + model, end) for name, end in path] or () for path, model in rows]
        return replace(self, segments=paths)

    def by_think_times(self) -> Self:
        """With times for the first turns only."""
        return replace(self, arrival_ns=np.where(self.parent == NO_PARENT, self.arrival_ns, UNTIMED))


class TraceBuilder:
    """A trace in the making, a request at a time."""

    def __init__(self) -> None:
        self._numbers = array("q")
        self._segments: list[Sequence[Segment]] = []
        self._images: list[Sequence[int]] = []
        self._models: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._segments)

    def add(
        self,
        input_len: int,
        output_len: int,
        segments: Sequence[Segment] = (),
        images: Sequence[int] = (),
        *,
        arrival_ns: int | None = None,
        parent: int = NO_PARENT,
        think_ns: int = 0,
        priority: int = 0,
        model: str = "",
    ) -> int:
        """Returns the request's row. Without a time, a first turn is at 0."""
        check_count(len(self) + 1)
        if arrival_ns is None:
            arrival_ns = 0 if parent == NO_PARENT else UNTIMED
        number = self._models.setdefault(model, len(self._models))
        self._numbers.extend((arrival_ns, input_len, output_len, parent, priority, think_ns, number))
        self._segments.append(segments)
        self._images.append(images)
        return len(self) - 1

    def build(self) -> Trace:
        arrival_ns, input_len, output_len, *others, models = (self._numbers[n::7] for n in range(7))
        trace = Trace.of(arrival_ns, input_len, output_len, self._segments, self._images, *others)
        return trace.naming(tuple(self._models), models)


class Stream(NamedTuple):
    """Conversations that never stop coming, of which a trace is a sample: at a rate, or in a closed loop."""

    request_rate: float | None = None
    sessions: int | None = None
    """In place of a rate: so many are under way at all times."""


@dataclass(frozen=True)
class Source:
    """A trace, and what a result must say of where it came from."""

    trace: Trace
    name: str
    stand_in: bool
    """True if jsim drew any of the requests from published statistics."""
    details: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    """What the user might not expect of how the requests were obtained."""
    timed: bool = False
    """Whether the requests have times, and do not just start at once."""
    reading: str = ""
    """What was assumed of a file."""
    images_for: str = ""
    """The model by whose rule the images were counted."""
    is_drawn: bool = False
    """Whether the seed had a part in the requests."""
    without_effect: Mapping[str, str] = field(default_factory=dict)
    """Options that the reading had no use for, and why."""
    stream: Stream | None = None
    """None if the requests are a job, to be played once."""
    recorded_on: str = ""
    """The model that served it, by the name that its file has for it."""
    max_concurrency: int | None = None
    """The clients of the closed loop that sent it, if it has no times."""
    pauses_include_replies: bool = False
    """Whether the think times are from one turn's start to the next one's, for want of the replies' ends."""

    def fits_in(self, clients: int) -> bool:
        """Whether so many could send all of its requests at once, and so are no limit."""
        return clients >= len(self.trace) and not (self.stream and self.stream.request_rate)

    @property
    def request_rate(self) -> float:
        """The mean of its times, or 0 if all is due at once."""
        if self.stream:
            return self.stream.request_rate or 0.0
        return len(self.trace) / span_s if (span_s := self.trace.span_s) else 0.0


def check_count(num_requests: int) -> None:
    """To be called before they are made, or as they are read."""
    if num_requests > MAX_REQUESTS:
        raise InputError(f"there are over {MAX_REQUESTS:,} requests, the limit. Give --num-requests.")


def check_length(tokens: int) -> None:
    if tokens > MAX_TOKENS:
        raise InputError(
            f"a prompt with its images, or an output, has {tokens:,} tokens, and the limit is "
            f"{MAX_TOKENS:,}. Shorten it."
        )


def check_images(count: int) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"a request has {count:,} images, and the limit is {MAX_IMAGES:,}.")


def _check_span(span_ns: float) -> None:
    if span_ns > MAX_SPAN_S * NS_PER_S:
        raise InputError(
            f"the arrivals span {span_ns / NS_PER_S:.3g} seconds, which is over ten years. "
            "Check the unit of the trace's times, --time-scale and --request-rate."
        )
