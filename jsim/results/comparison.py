"""What `jsim.compare` returns."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsim._version import __version__
from jsim.results.files import COMPARISON_FOLDER, write_csv, write_json
from jsim.results.result import Result, same_completed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from rich.console import RenderableType

FORMAT_VERSION = 1
"""Of a comparison's folder."""

_NOT_FIGURES = (
    "format_version",
    "allocator",
    "model",
    "source",
    "hardware",
    "config",
    "warnings",
    "unmatched",
)


class Comparison:
    """The same requests under several allocators. `print` shows it as the command does.

    docs/compare.md defines every field. The constructor is private.
    """

    def __init__(self, outcomes: Mapping[str, Result | str], baseline: str) -> None:
        self.results = {alloc: each for alloc, each in outcomes.items() if isinstance(each, Result)}
        """The runs of those that could serve the case."""
        self.summaries: list[dict[str, Any]] = [
            each.summary | {"baseline": baseline, "speedup": _speedup(each, self.results.get(baseline))}
            if isinstance(each, Result)
            else {"alloc": alloc, "error": each}
            for alloc, each in outcomes.items()
        ]
        """What `jsim compare --json` prints: an entry for each allocator."""

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each allocator, with its figures flattened: `ttft_s_p50`, `memory_dead`."""
        import pandas as pd

        rows = [
            {key: value for key, value in each.items() if key not in _NOT_FIGURES} for each in self.summaries
        ]
        table = pd.json_normalize(rows, sep="_")
        table["settings"] = [each.get("config", {}).get("alloc") for each in self.summaries]
        table["kernel"] = [each.get("hardware", {}).get("kernel", {}).get("basis") for each in self.summaries]
        table["unmatched"] = [", ".join(each.get("unmatched") or ()) for each in self.summaries]
        figures = [name for name in table if name not in ("alloc", "speedup", "error")]
        return table.reindex(columns=["alloc", "speedup", *figures, "error"])

    def figure(self) -> "Figure":
        """Throughput, prefix hits and the ledger, side by side."""
        from jsim.results.comparison_figure import draw_comparison

        return draw_comparison(self.summaries)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the tables and the figure, replacing those of an earlier comparison."""
        import pandas as pd

        from jsim.results.figures import save_figure

        tables = {"results": self.table}
        for name in ("requests", "timeline"):
            frames = {alloc: getattr(result, name) for alloc, result in self.results.items()}
            tables[name] = pd.concat(frames, names=["alloc", None]).reset_index(0)
        with COMPARISON_FOLDER.writing(Path(folder)) as aside:
            for name, table in tables.items():
                write_csv(
                    aside / f"{name}.csv", {str(key): column.to_numpy() for key, column in table.items()}
                )
            save_figure(self.figure(), aside / "comparison.png", aside / "comparison.pdf")
            versions = {"format_version": FORMAT_VERSION, "jsim_version": __version__}
            write_json(aside / "comparison.json", {**versions, "summaries": self.summaries})

    def __rich__(self) -> "RenderableType":
        from jsim.results.comparison_view import ComparisonView

        return ComparisonView(self.summaries)

    def __str__(self) -> str:
        from jsim.results.console import plain_text

        return plain_text(self.__rich__())

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(each['alloc'] for each in self.summaries)}>"


def _speedup(result: Result, baseline: Result | None) -> float | None:
    """None unless both completed the same requests: to turn the long ones away is no speed-up."""
    if baseline is None or not same_completed(result, baseline):
        return None
    return float(result.summary["requests_per_s"] / baseline.summary["requests_per_s"])
