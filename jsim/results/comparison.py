"""The same requests under several allocators. docs/compare.md defines every field."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.results.flat import Summary, flattened
from jsim.results.folders import COMPARISON_FOLDER
from jsim.results.json_files import versions, write_json
from jsim.results.paths import StoredPaths
from jsim.results.run import RunData
from jsim.results.tables import Columns, columns_of, stacked, write_csv

FORMAT_VERSION = 2
"""Of a comparison's folder."""


class ComparisonData:
    def __init__(self, outcomes: Mapping[str, RunData | str], baseline: str) -> None:
        """An allocator's outcome is its run, or why there is none."""
        self.baseline = baseline
        self.results: Mapping[str, RunData] = {
            alloc: each for alloc, each in outcomes.items() if isinstance(each, RunData)
        }
        """The runs of those that could serve the case."""
        self.summaries: list[dict[str, Any]] = [
            each.summary | {"baseline": baseline, "speedup": _speedup(each, self.results.get(baseline))}
            if isinstance(each, RunData)
            else {"alloc": alloc, "error": each}
            for alloc, each in outcomes.items()
        ]
        """What `jsim compare --json` prints: an entry for each allocator."""

    def columns(self) -> Columns:
        return columns_of(list(map(flattened, self.summaries)), ["alloc", "speedup"], ["error"])

    def write(self, folder: str | PathLike[str], draw: Callable[[Sequence[Summary], Path], object]) -> None:
        """`draw` is given the summaries as they are stored, and the figure's path without an ending."""
        with COMPARISON_FOLDER.writing(folder) as aside:
            paths = StoredPaths(folder, (each.get("config", each) for each in self.summaries))
            summaries = list(map(paths.summary, self.summaries))
            write_csv(aside / "results.csv", paths.texts(self.columns()))
            for name in ("requests", "timeline", "pages"):
                tables = {paths.texts(alloc): run.columns[name] for alloc, run in self.results.items()}
                write_csv(aside / f"{name}.csv", stacked(tables))
            draw(summaries, aside / "comparison")
            write_json(aside / COMPARISON_FOLDER.mark, versions(FORMAT_VERSION) | {"summaries": summaries})


def _speedup(run: RunData, baseline: RunData | None) -> float | None:
    """None unless both completed the same requests: to turn the long ones away is no speed-up."""
    if not baseline or not np.array_equal(_rejected(run), _rejected(baseline)):
        return None
    return float(run.summary["requests_per_s"] / baseline.summary["requests_per_s"])


def _rejected(run: RunData) -> NDArray[np.intp]:
    return np.flatnonzero(run.columns["requests"]["status"] != "completed")
