"""Runs of a benchmark beside their simulations. docs/replay.md defines every field and column."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.results.flat import Summary
from jsim.results.folders import REPLAY_FOLDER
from jsim.results.json_files import versions, write_json
from jsim.results.latencies import OF_A_REQUEST, STATISTICS, distribution
from jsim.results.paths import StoredPaths
from jsim.results.run import RunData
from jsim.results.stored_options import with_options
from jsim.results.tables import Columns, write_csv
from jsim.traces.benchmark import Benchmark

FORMAT_VERSION = 2
"""The first. It is numbered as a run's is, since the number tells how options are stored."""

LATENCIES = ("ttft_s", "tpot_s", "itl_s", "e2e_s")
_RATES = ("requests_per_s", "output_tokens_per_s")

Statistics = Mapping[str, Mapping[str, float | None]]
"""By a latency's name, and then by a statistic's."""


class ReplayData:
    kind = REPLAY_FOLDER

    def __init__(self, summary: dict[str, Any], columns: Columns) -> None:
        self.summary = summary
        """What `jsim replay --json` prints. It is of the last run, and `earlier` has the others."""
        self.columns = columns
        """Of the requests of all runs."""

    def write(self, folder: str | PathLike[str], draw: Callable[["ReplayData", Path], object]) -> None:
        """`draw` is given it as it is stored, and the figure's path without an ending."""
        with REPLAY_FOLDER.writing(folder) as aside:
            configs = [each["predicted"]["config"] for each in runs_of(self.summary)]
            paths = StoredPaths(folder, [self.summary["options"], *configs])
            stored = paths.texts(with_options(self.summary, paths.options))
            write_csv(aside / "latencies.csv", self.columns)
            draw(ReplayData(stored, self.columns), aside / "replay")
            write_json(aside / REPLAY_FOLDER.mark, stored)


def runs_of(summary: Summary) -> list[Summary]:
    """In the order in which they were given."""
    return [*summary["earlier"], summary]


def compared(summary: Summary) -> list[dict[str, Any]]:
    """A row for each statistic of each run that was measured."""
    return [
        {"run": run["benchmark"]["name"], "latency": name, "statistic": statistic}
        | {side: run[side][name][statistic] for side in ("measured", "predicted", "error")}
        for run in runs_of(summary)
        for name in LATENCIES
        for statistic, value in run["measured"][name].items()
        if value is not None
    ]


def replay_of(
    runs: Sequence[tuple[dict[str, Any], Columns]],
    calibration: Summary | None,
    options: Summary,
    warnings: list[str],
) -> ReplayData:
    """Of what `beside` gave for each. The `warnings` are those that are no run's."""
    entries, tables = zip(*runs, strict=True)
    numbers = np.repeat(np.arange(len(tables)) + 1, [len(each["input_len"]) for each in tables])
    columns = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    warnings = warnings + [each for entry in entries for each in entry["predicted"]["warnings"]]
    summary = {
        **versions(FORMAT_VERSION),
        **entries[-1],
        "earlier": list(entries[:-1]),
        "calibration": calibration,
        "options": options,
        "warnings": list(dict.fromkeys(warnings)),
    }
    return ReplayData(summary, {"run": numbers, **columns})


def beside(
    benchmark: Benchmark,
    predicted: RunData,
    assumptions: Sequence[str],
    held_out: NDArray[np.bool_] | None = None,
) -> tuple[dict[str, Any], Columns]:
    """One run's part of the summary, and its requests."""
    own, summary, requests = measured(benchmark), predicted.summary, predicted.columns["requests"]
    unknown = np.full(len(benchmark.input_len), np.nan)
    entry = {
        "benchmark": {
            "name": benchmark.name,
            "run": benchmark.run,
            "runs": benchmark.runs,
            "load": benchmark.load,
            "lengths": "assumed" if benchmark.assumed_lengths else "recorded",
            "arrivals": "assumed" if benchmark.arrivals.assumed else "recorded",
        },
        "assumptions": list(assumptions),
        "measured": own,
        "predicted": summary,
        "error": errors(own, summary) | {name: _error(own[name], summary[name]) for name in _RATES},
    }
    columns = {name: requests[name] for name in ("arrival_s", "input_len", "output_len")}
    for name in OF_A_REQUEST:
        columns |= {
            f"measured_{name}": benchmark.latencies.get(name, unknown),
            f"predicted_{name}": requests[name],
        }
    return entry, columns | {"held_out": np.zeros(len(unknown), bool) if held_out is None else held_out}


def measured(benchmark: Benchmark) -> dict[str, Any]:
    """From the requests that succeeded, as far as the file has them, and else as it states."""
    count, duration_s = len(benchmark.input_len), benchmark.duration_s or None
    own = {name: distribution(values) for name, values in benchmark.latencies.items()}
    return {
        "completed": count,
        "failed": benchmark.failed,
        "duration_s": duration_s,
        "requests_per_s": duration_s and count / duration_s,
        "output_tokens_per_s": duration_s and int(benchmark.output_len.sum()) / duration_s,
        **benchmark.saved.statistics_s() | own,
    }


def errors(real: Statistics, predicted: Statistics) -> dict[str, Any]:
    """For each latency that both have: a prediction over its measurement, less 1."""
    return {
        name: {each: _error(value, predicted[name][each]) for each, value in real[name].items()}
        for name in LATENCIES
        if name in real and name in predicted
    }


def worst(errors: Sequence[Statistics]) -> dict[str, dict[str, float | None]]:
    """For each statistic of a request's latencies, the largest of its errors in several runs."""

    def largest(name: str, statistic: str) -> float | None:
        known = (error for each in errors if (error := each.get(name, {}).get(statistic)) is not None)
        return max(known, key=abs, default=None)

    return {name: {each: largest(name, each) for each in STATISTICS} for name in OF_A_REQUEST}


def _error(real: float | None, predicted: float | None) -> float | None:
    return predicted / real - 1 if real and real > 0 and predicted is not None else None
