"""One scenario under several allocators: `compare` and `search`."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from jsim.api.calls import Printable, keywords_of, warn_of_each
from jsim.api.runs import Result
from jsim.config.experiments import (
    CompareOptions,
    SearchOptions,
)
from jsim.experiments.compare import compare_all, contenders, matched
from jsim.experiments.scenario import prepare
from jsim.experiments.search import search_rates
from jsim.results.comparison import ComparisonData
from jsim.results.flat import Summary, flattened
from jsim.results.folders import COMPARISON_FOLDER
from jsim.results.tables import columns_of, frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from rich.console import RenderableType


class Comparison(ComparisonData, Printable):
    """The same requests under several allocators. docs/compare.md defines every field."""

    results: Mapping[str, Result]

    def __init__(self, data: ComparisonData) -> None:
        self.summaries, self.baseline = data.summaries, data.baseline
        self.results = {alloc: Result(run.summary, run.columns) for alloc, run in data.results.items()}

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each allocator, with its figures flattened: `ttft_s_p50`, `memory_dead`."""
        return frame(self.columns())

    def figure(self) -> "Figure":
        """Throughput, prefix hits and the ledger, side by side."""
        from jsim.plots.bars import draw_comparison

        return draw_comparison(self.summaries)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the tables and the figure, replacing those of an earlier comparison."""
        from jsim.plots.bars import draw_comparison

        self.write(folder, draw_comparison)

    def __rich__(self) -> "RenderableType":
        from jsim.report.comparison import comparison_view

        return comparison_view(self.summaries)

    def __repr__(self) -> str:
        return f"<Comparison of {_allocs(self.summaries)}>"


class Search(Printable):
    """Each allocator's highest rate. docs/search.md defines every field."""

    def __init__(self, summaries: list[dict[str, Any]]) -> None:
        self.summaries = summaries
        """What `jsim search --json` prints."""

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each allocator: its `request_rate`, and the run at that rate."""
        is_scaled = any("time_scale" in each for each in self.summaries)
        own = ("alloc", "request_rate", *["time_scale"] * is_scaled, "speedup", "speedup_bound")
        rows = [
            flattened(each.get("summary", {})) | {key: each.get(key) for key in (*own, "error")}
            for each in self.summaries
        ]
        return frame(columns_of(rows, own, ["error"]))

    def __rich__(self) -> "RenderableType":
        from jsim.report.allocators import search_view

        return search_view(self.summaries)

    def __repr__(self) -> str:
        return f"<Search of {_allocs(self.summaries)}>"


@keywords_of(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Serve the same requests under each of several allocators.

        jsim.compare(workload="arxivqa", alloc=["vllm", "jenga"], matched=True).table

    The keywords are the options of `jsim compare`. An allocator that cannot serve the case is a row with
    its `error`. Warnings go to the logger "jsim", and into the summaries.

    Raises:
        InputError: An option or a file cannot be used, or no allocator can serve any request.
    """
    specs, baseline = contenders(options)
    specs = matched(specs, options)
    scenario = prepare(options)
    with COMPARISON_FOLDER.reserved(options.out, [options.trace, options.dataset, options.model]):
        data = compare_all(scenario, specs, baseline, matched=options.matched, progress=options.progress)
        comparison = Comparison(data)
        warn_of_each(comparison.summaries)
        if options.out:
            comparison.save(options.out)
    return comparison


@keywords_of(SearchOptions)
def search(options: SearchOptions) -> Search:
    """Find each allocator's highest request rate that meets the targets for p99 TTFT and TPOT.

        jsim.search(workload="fixed", num_requests=2000, ttft_p99=1, tpot_p99=0.05, alloc="vllm").table

    The keywords are the options of `jsim search`. An allocator with no such rate is a row with its `error`.

    Raises:
        InputError: An option or a file cannot be used, or no allocator has such a rate.
    """
    result = Search(search_rates(options))
    warn_of_each(result.summaries)
    return result


def _allocs(summaries: Iterable[Summary]) -> str:
    return ", ".join(each["alloc"] for each in summaries)
