"""One scenario under several allocators or routers: `compare` and `search`."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from jsim.api.answers import answered
from jsim.api.calls import Printable, keywords_of, warn_of_each
from jsim.api.runs import Result
from jsim.config.experiments import (
    CompareOptions,
    SearchOptions,
)
from jsim.experiments.compare import Contender, compare_all, contenders, matched, router_named
from jsim.experiments.input_cache import InputCache
from jsim.experiments.scenario import prepare
from jsim.experiments.search import search_rates
from jsim.results.answers import SearchData
from jsim.results.comparison import ComparisonData
from jsim.results.contenders import are_routers, as_rows
from jsim.results.flat import Summary
from jsim.results.folders import COMPARISON_FOLDER, SEARCH_FOLDER
from jsim.results.tables import frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from rich.console import RenderableType


class Comparison(ComparisonData, Printable):
    """The same requests under several allocators or routers. docs/compare.md defines every field."""

    results: Mapping[str, Result]

    def __init__(self, data: ComparisonData) -> None:
        self.summaries, self.baseline = data.summaries, data.baseline
        self.results = {alloc: Result(run.summary, run.columns) for alloc, run in data.results.items()}

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each allocator and router, with its figures flattened: `ttft_s_p50`, `memory_dead`."""
        return frame(self.columns())

    def figure(self) -> "Figure":
        """Throughput, prefix hits and the ledger. Of routers: TTFT, hits and each replica's load."""
        return _draw(as_rows(self.summaries))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the tables and the figure, replacing those of an earlier comparison."""
        self.write(folder, _draw)

    def __rich__(self) -> "RenderableType":
        from jsim.report.comparison import comparison_view

        return comparison_view(as_rows(self.summaries))

    def __repr__(self) -> str:
        return f"<Comparison of {_allocs(as_rows(self.summaries))}>"


def _draw(rows: Sequence[Summary], stem: Path | None = None) -> "Figure":
    from jsim.plots.bars import draw_comparison
    from jsim.plots.routers import draw_routers

    return (draw_routers if are_routers(rows) else draw_comparison)(rows, stem)


class Search(SearchData, Printable):
    """Each allocator's highest rate. docs/search.md defines every field."""

    def __rich__(self) -> "RenderableType":
        from jsim.report.allocators import search_view

        return search_view(self.summaries)

    def __repr__(self) -> str:
        return f"<Search of {_allocs(self.summaries)}>"


@keywords_of(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Serve the same requests under each of several allocators, routers, or both.

        jsim.compare(workload="arxivqa", alloc=["vllm", "jenga"], matched=True).table
        jsim.compare(workload="arxivqa", replicas=4, router=["round-robin", "kv-aware"]).table

    The keywords are the options of `jsim compare`. An allocator that cannot serve the case is a row with
    its `error`. Warnings go to the logger "jsim", and into the summaries.

    Raises:
        InputError: An option or a file cannot be used, or no allocator can serve any request.
    """
    routed = _by_router(options)
    first = router_named(options.baseline, list(routed))
    allocs = options.model_copy(update={"baseline": None}) if first else options
    specs, alloc = contenders(allocs, varies_routers=len(routed) > 1)
    specs, baseline = matched(specs, options), Contender(alloc, first or next(iter(routed)))
    input_cache = InputCache()
    scenarios = {router: prepare(each, input_cache=input_cache) for router, each in routed.items()}
    with COMPARISON_FOLDER.reserved(
        options.out, [options.trace, options.dataset, *(x.model for x in options.served)]
    ):
        data = compare_all(scenarios, specs, baseline, matched=options.matched, progress=options.progress)
        comparison = Comparison(data)
        warn_of_each(list(map(dict, as_rows(comparison.summaries))))
        if options.out:
            comparison.save(options.out)
    return comparison


def _by_router(options: CompareOptions) -> dict[str, CompareOptions]:
    if isinstance(options.router, str):
        return {options.router: options}
    return {each: options.model_copy(update={"router": each}) for each in options.router}


@keywords_of(SearchOptions)
def search(options: SearchOptions) -> Search:
    """Find each allocator's highest request rate that meets the targets for p99 TTFT and TPOT.

        jsim.search(workload="fixed", num_requests=2000, ttft_p99=1, tpot_p99=0.05, alloc="vllm").table

    The keywords are the options of `jsim search`. An allocator with no such rate is a row with its `error`.

    Raises:
        InputError: An option or a file cannot be used, or no allocator has such a rate.
    """
    result = answered(SEARCH_FOLDER, options, lambda keywords: Search(keywords, search_rates(options)))
    warn_of_each(result.summaries)
    return result


def _allocs(summaries: Iterable[Summary]) -> str:
    return ", ".join(each["alloc"] for each in summaries)
