"""A grid of runs: `sweep`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsim.api.calls import Printable, keywords_of, warn
from jsim.api.objects import Namer
from jsim.config.experiments import SweepOptions
from jsim.config.schema import Plugin
from jsim.errors import expanded
from jsim.experiments.sweep.file import with_its_file
from jsim.experiments.sweep.run import run_sweep
from jsim.report.notes import counted_warnings
from jsim.results.contenders import ROUTER
from jsim.results.json_files import blamed, read_json
from jsim.results.stored_options import unstated
from jsim.results.sweep import FORMAT_VERSION, MANIFEST, RECIPE, SweepData, read_sweep
from jsim.results.tables import frame

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType


_MOST_WARNINGS = 8


class Sweep(SweepData, Printable):
    """A grid of runs. docs/sweeps.md defines every field and column."""

    def __init__(self, data: SweepData) -> None:
        super().__init__(data.manifest)
        for record in data.records.values():
            self.add(record)

    @property
    def results(self) -> "pd.DataFrame":
        """A row for each run, as in results.csv."""
        return frame(self.result_columns())

    @property
    def speedups(self) -> "pd.DataFrame":
        """A row for each point and allocator, over its seeds, as in speedups.csv."""
        return frame(self.speedup_columns())

    def ratios(self, metric: str = "requests_per_s", *, over: Plugin | None = None) -> "pd.DataFrame":
        """Each allocator's metric over another's, paired by seed, with a 95% interval at each point.

            sweep.ratios("ttft_s_p99", over="jenga")

        `metric` is a column of `results`. `over` is an allocator or its label, by default the baseline.

        A row has `alloc`, `label`, the axes, the `seeds` that were paired, `ratio`, `ratio_low`, `ratio_high`
        and `speedup_bound`. The ratio is a geometric mean. It is empty if the two did not complete the same
        requests, or if the metric is 0 or missing with any seed.

        In a sweep of several routers under one allocator, the ratios are between routers: `over` is one of
        them, by default the first, and a row has `router` in place of `alloc`.

        Raises:
            InputError: The sweep has no such metric or allocator.
        """
        rows = self.by_router()
        baseline = str(Namer().plugin(over or rows.manifest["baseline"]))
        table = frame(rows.with_baseline(baseline).ratio_columns(metric))
        return table if rows is self else table.rename(columns={"alloc": ROUTER})

    def __rich__(self) -> "RenderableType":
        from jsim.report.sweep import sweep_view

        return sweep_view(self.by_router())

    def __repr__(self) -> str:
        over = f" over {', '.join(self.axes)}" if self.axes else ""
        return f"<Sweep{over}: {self.manifest['finished']:,} of {self.manifest['runs']:,} runs>"


def _as_it_was_run(given: dict[str, Any]) -> dict[str, Any]:
    """With the options of the sweep's file; and if a sweep saved that, what its jsim took for granted."""
    keywords, file = with_its_file(given), given.get("file")
    if not (file and (path := Path(file).expanduser()).name == RECIPE and path.with_name(MANIFEST).exists()):
        return keywords
    assumed = unstated(read_json(path.with_name(MANIFEST), FORMAT_VERSION)["format_version"])
    return {name: value for name, value in assumed.items() if name not in keywords["vary"]} | keywords


@keywords_of(SweepOptions, _as_it_was_run)
def sweep(options: SweepOptions) -> Sweep:
    """Run a grid of options, allocators and seeds, on all cores or on a Dask cluster.

        jsim.sweep(alloc=["paged", "jenga"], vary={"window": [1024, 8192]}, seeds=3, out="windows").speedups

    The keywords are the options of `jsim sweep`. With `out`, each run is saved as it ends, and the same
    call goes on from there, also with more `seeds` or another `baseline`. A point that cannot run is a row
    with its `error`.

    Raises:
        InputError: An axis, a value or a file cannot be used; or `out` holds another sweep.
    """
    if options.out and (out := expanded(os.fspath(options.out))).joinpath(MANIFEST).exists():
        with blamed(out):  # so that a damaged run is found now, and not after the others have been made
            str(Sweep(read_sweep(out, to_go_on=True)))
    result = Sweep(run_sweep(options))
    warnings = counted_warnings(result.summaries)
    warn(warnings[:_MOST_WARNINGS])
    if rest := warnings[_MOST_WARNINGS:]:
        warn([f"each run's summary has its own warnings, {len(rest):,} more in all."])
    return result
