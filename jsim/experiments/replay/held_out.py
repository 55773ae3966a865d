"""Which requests a fit does not see, and its error on those."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jsim.experiments.replay.residuals import Rows, side_by_side
from jsim.results.latencies import distribution
from jsim.results.replay import errors, measured, worst
from jsim.results.run import RunData
from jsim.traces.benchmark import Benchmark

_BLOCKS, _EVERY, _FIRST_HELD = 12, 4, 2


def hold_out(benchmarks: Sequence[Benchmark]) -> list[Rows]:
    """Every fourth block of consecutive requests, as neighbours share their steps. A summary is one block.

    . . x . . . x . . . x .
    """
    held, first = [], 0
    for each in benchmarks:
        count = len(each.input_len)
        blocks = np.arange(count) * (min(_BLOCKS, count) if each.is_detailed else 1) // count
        held.append((first + blocks) % _EVERY == _FIRST_HELD)
        first += blocks[-1] + 1
    return held


def tested(
    benchmarks: Sequence[Benchmark],
    held_out: Sequence[Rows],
    before: Sequence[RunData],
    after: Sequence[RunData],
) -> dict[str, Any] | None:
    """Each error is that of the run in which it is largest."""
    if not (count := sum(int(rows.sum()) for rows in held_out)):
        return None
    found = {
        when: worst(
            [_errors(*each) for each in zip(benchmarks, runs, held_out, strict=True) if each[-1].any()]
        )
        for when, runs in (("before", before), ("after", after))
    }
    return {"requests": count, "of": sum(map(len, held_out)), **found}


def _errors(benchmark: Benchmark, predicted: RunData, rows: Rows) -> dict[str, Any]:
    if not benchmark.is_detailed:
        return errors(measured(benchmark), predicted.summary)
    pairs = side_by_side(benchmark, predicted, rows).items()
    return errors(*({name: distribution(both[side]) for name, both in pairs} for side in (0, 1)))
