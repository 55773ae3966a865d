"""The same requests under several allocators or routers. docs/compare.md defines every field."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.results.bounds import speedup_bound
from jsim.results.contenders import as_rows, identity
from jsim.results.flat import Summary, flattened, served
from jsim.results.folders import COMPARISON_FOLDER
from jsim.results.gains import gains
from jsim.results.json_files import versions, write_json
from jsim.results.paths import StoredPaths
from jsim.results.run import RunData
from jsim.results.tables import Columns, columns_of, stacked, write_csv

FORMAT_VERSION = 2
"""Of a comparison's folder."""
OVER_BASELINE = ("baseline", "speedup", "speedup_bound", "gain", "matched_speedup")
"""The fields of an entry that are not its run's, and are worked out again when a folder is opened."""
_MATCHED_FIGURES = ("requests_per_s", "goodput_per_s", "prefix_hit_rate", "waste", "mean_decode_batch")


class ComparisonData:
    def __init__(
        self, outcomes: Mapping[str, RunData | str], baseline: str, identities: Mapping[str, Summary]
    ) -> None:
        """An outcome is a run, or why there is none. It is keyed by its allocator; or, where routers contend,
        by a name, whose `identities` has its `alloc`, its `router` and that `name`."""
        self.baseline = baseline
        self.results: Mapping[str, RunData] = {
            alloc: each for alloc, each in outcomes.items() if isinstance(each, RunData)
        }
        """The runs of those that could serve the case."""
        self.summaries: list[dict[str, Any]] = [
            (
                _entry(each, baseline, self.results.get(baseline))
                if isinstance(each, RunData)
                else {"alloc": name, "error": each}
            )
            | dict(identities.get(name, {}))
            for name, each in outcomes.items()
        ]
        """What `jsim compare --json` prints: an entry for each allocator and router."""

    def columns(self) -> Columns:
        first = [*identity(self.summaries[0]), "speedup"]
        return columns_of(list(map(flattened, self.summaries)), first, ["error"])

    def write(self, folder: str | PathLike[str], draw: Callable[[Sequence[Summary], Path], object]) -> None:
        """`draw` is given the rows as they are stored, and the figure's path without an ending."""
        with COMPARISON_FOLDER.writing(folder) as aside:
            paths = StoredPaths(folder, (each.get("config", each) for each in self.summaries))
            summaries = list(map(paths.summary, self.summaries))
            write_csv(aside / "results.csv", paths.texts(self.columns()))
            owners = list(map(identity, served(summaries)))
            for name in ("requests", "timeline", "pages"):
                tables = [paths.texts(run.columns[name]) for run in self.results.values()]
                write_csv(aside / f"{name}.csv", stacked(tables, owners))
            draw(as_rows(summaries), aside / "comparison")
            write_json(aside / COMPARISON_FOLDER.mark, versions(FORMAT_VERSION) | {"summaries": summaries})


def identities_of(entries: Iterable[Summary]) -> dict[str, Summary]:
    return {each["name"]: identity(each) for each in entries if "name" in each}


def matched_figures(run: RunData, baseline: RunData | None, unmatched: list[str]) -> dict[str, Any]:
    """What is kept of the run that an allocator makes at equal policies. `baseline` had them too."""
    summary = run.summary
    figures = {name: summary[name] for name in _MATCHED_FIGURES}
    return _beside(run, baseline) | figures | {"alloc": summary["config"]["alloc"], "unmatched": unmatched}


def _entry(run: RunData, baseline: str, other: RunData | None) -> dict[str, Any]:
    matched_speedup = (run.summary.get("matched") or {}).get("speedup")
    return run.summary | {"baseline": baseline, **_beside(run, other), "matched_speedup": matched_speedup}


def _beside(run: RunData, baseline: RunData | None) -> dict[str, Any]:
    """There is no speed-up unless both completed the same requests: to turn the long ones away is none."""
    if not baseline or not np.array_equal(_rejected(run), _rejected(baseline)):
        return dict.fromkeys(("speedup", "speedup_bound", "gain"))
    ours, theirs = run.summary, baseline.summary
    return {
        "speedup": float(ours["requests_per_s"] / theirs["requests_per_s"]),
        "speedup_bound": speedup_bound(ours, theirs),
        "gain": gains(ours, theirs),
    }


def _rejected(run: RunData) -> NDArray[np.intp]:
    return np.flatnonzero(run.columns["requests"]["status"] != "completed")
