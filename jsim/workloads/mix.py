"""Several workloads in one, in proportions that may shift from the first request to the last."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jsim.traces.trace import NO_PARENT, Source, Trace, TraceBuilder
from jsim.workloads.lengths import Draw, Floats
from jsim.workloads.workload import Recipe, Workload

_DEFAULT_REQUESTS = 2000
_EDGES = np.linspace(0, 1, 1001)


class Part(NamedTuple):
    workload: Workload
    weight: float
    final_weight: float
    model: str = ""
    """The one that its requests name, if any."""

    def make(self, recipe: Recipe) -> Source:
        return self.naming_its_model(self.workload.make(recipe))

    def naming_its_model(self, source: Source) -> Source:
        if not self.model:
            return source
        return replace(
            source,
            trace=source.trace.naming([self.model], [0] * len(source.trace)),
            details=source.details | {"model": self.model},
            notes=[f"for {self.model}, {note}" for note in source.notes],
        )


def mix(parts: Sequence[Part], recipes: Sequence[Recipe]) -> Source:
    """The weights are shares of the requests. A conversation is placed whole, by its first turn.

    The parts' recipes differ only in the model.
    """
    recipe = recipes[0]
    count = recipe.count(_DEFAULT_REQUESTS)
    middles = (_EDGES[1:] + _EDGES[:-1]) / 2
    weights = np.array([part.weight + (part.final_weight - part.weight) * middles for part in parts])
    shares = weights / weights.sum(axis=0)
    counts = np.diff(np.rint(np.cumsum([0, *shares.mean(axis=1)]) * count)).astype(int).tolist()

    draw, sources, placed = recipe.random(), [], []
    for number, (part, share, size) in enumerate(zip(parts, shares, counts, strict=True)):
        if size:
            sources.append(
                part.make(replace(recipes[number], seed=f"{recipe.seed}/{number}", num_requests=size))
            )
            places = _places(sources[-1].trace, share, draw)
            placed += [(place, len(sources) - 1, row) for row, place in enumerate(places)]
    details = [{"name": source.name, "requests": len(source.trace), **source.details} for source in sources]
    name = "+".join(part.workload.name for part in parts)
    notes = [note for source in sources for note in source.notes]
    for part, size in zip(parts, counts, strict=True):
        if not size and (part.weight or part.final_weight):
            notes.append(f"{part.workload.name}'s share of {count:,} requests comes to none.")
    trace = _merge([each.trace for each in sources], sorted(placed))
    return Source(trace, name, True, {"parts": details}, notes, is_drawn=True)


def _places(trace: Trace, share: Floats, draw: Draw) -> list[float]:
    """Where from 0 to 1 each row belongs: at random, as densely as its part's share there."""
    openers = trace.openers()
    firsts = sorted(set(openers))
    cumulative = np.cumsum([0, *share]) / share.sum()
    places = np.interp(sorted(draw() for _ in firsts), cumulative, _EDGES)
    return list(places[np.searchsorted(firsts, openers)].tolist())


def _merge(traces: Sequence[Trace], placed: Sequence[tuple[float, int, int]]) -> Trace:
    builder = TraceBuilder()
    moved: dict[tuple[int, int], int] = {}
    for _, number, row in placed:
        trace = traces[number]
        moved[number, row] = builder.add(
            trace.input_len.item(row),
            trace.output_len.item(row),
            [(segment * len(traces) + number, end) for segment, end in trace.segments[row]] or (),
            trace.images[row],
            think_ns=trace.think_ns.item(row),
            parent=moved.get((number, trace.parent.item(row)), NO_PARENT),
            priority=trace.priority.item(row),
            model=trace.model_of(row),
        )
    return builder.build()
