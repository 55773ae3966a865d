"""One simulation."""

from pathlib import Path
from typing import TYPE_CHECKING

from jsim.allocators.registry import AllocatorSpec
from jsim.api.calls import Printable, keywords_of, warn
from jsim.config.commands import RunOptions
from jsim.experiments.run import simulate
from jsim.experiments.scenario import prepare
from jsim.results.folders import RUN_FOLDER
from jsim.results.run import RunData

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import RenderableType


class Result(RunData, Printable):
    """One run. docs/results.md defines every field and column."""

    def figure(self) -> "Figure":
        """Each replica's prompt tokens and hits, its requests and its p99 TTFT, side by side.

        Raises:
            InputError: The run has one replica. `jsim.plots` has the figures of any run.
        """
        from jsim.plots.replicas import draw_replicas

        return draw_replicas(self)

    def __rich__(self) -> "RenderableType":
        from jsim.report.run import run_view

        return run_view(self.summary)

    def __repr__(self) -> str:
        form = "{alloc}: {completed:,} requests, {requests_per_s:.3g} a second, waste {waste:.1%}"
        return f"<Result of {form.format_map(self.summary)}>"


@keywords_of(RunOptions)
def run(options: RunOptions) -> Result:
    """Simulate a server, or several replicas of it, from the first request to the last.

    The keywords are the options of `jsim run`, with underscores:

        result = jsim.run(workload="arxivqa", alloc="jenga", max_num_seqs=256)
        result.summary["waste"]

    Warnings go to the logger "jsim", and into the summary.

    Raises:
        InputError: An option or a file cannot be used, or not one request can be served.
    """
    spec = AllocatorSpec.parse(options.allocator)
    scenario = prepare(options)
    with RUN_FOLDER.reserved(
        options.out, [options.trace, options.dataset, *(x.model for x in options.served)]
    ):
        if options.chrome_trace:
            from jsim.results.chrome_trace import chrome_trace

            with chrome_trace(Path(options.chrome_trace).expanduser(), scenario.model_names) as trace:
                data = simulate(scenario, options.allocator, spec, options.progress, trace)
                trace.add_counters(data.columns["timeline"])
        else:
            data = simulate(scenario, options.allocator, spec, options.progress)
        result = Result(data.summary, data.columns)
        warn(result.summary["warnings"])
        if options.out:
            result.save(options.out)
    return result
