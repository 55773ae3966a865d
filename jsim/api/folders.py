"""Opening and drawing what a command wrote: `load` and `plot`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from jsim.api.calls import keywords_of
from jsim.api.capacities import Capacity
from jsim.api.comparisons import Comparison, Search
from jsim.api.replays import Replay
from jsim.api.runs import Result
from jsim.api.sizes import Sizing
from jsim.api.sweeps import Sweep
from jsim.config.experiments import PlotOptions
from jsim.config.schema import File
from jsim.config.validation import require_known
from jsim.errors import InputError, expanded, file_errors
from jsim.experiments.progress import progress_bar
from jsim.experiments.sweep.axes import named_values
from jsim.results.answers import AnswerData
from jsim.results.folders import (
    COMPARISON_FOLDER,
    FIGURES,
    REPLAY_FOLDER,
    RUN_FOLDER,
    SWEEP_FOLDER,
    Folder,
    kind_in,
    plotted_kinds,
)
from jsim.results.json_files import blamed
from jsim.results.run import RunData
from jsim.results.sweep import SweepData, read_sweep

if TYPE_CHECKING:
    from jsim.plots.choice import Choice


Saved = Result | Comparison | Sweep | Sizing | Search | Capacity | Replay


def load(folder: File) -> Saved:
    """Open the `out` of a run, comparison, sweep, sizing, search, capacity count or replay, as returned.

        jsim.load("windows").speedups

    Raises:
        InputError: The folder holds no result, a damaged one, or one in a newer format.
    """
    with file_errors(), blamed(path := expanded(os.fspath(folder))):
        result = _READERS[kind_in(path)](path)
        str(result)  # which reads the summaries through, so that no second list of their fields is needed
    return result


def _run(folder: Path) -> Result:
    from jsim.results.loading import read_run  # pandas loads more slowly than a count ends

    data = read_run(folder)
    return Result(data.summary, data.columns)


def _comparison(folder: Path) -> Comparison:
    from jsim.results.loading import read_comparison

    return Comparison(read_comparison(folder))


def _replay(folder: Path) -> Replay:
    from jsim.results.loading import read_replay

    data = read_replay(folder)
    return Replay(data.summary, data.columns)


_READERS: dict[Folder, Callable[[Path], Saved]] = {
    RUN_FOLDER: _run,
    COMPARISON_FOLDER: _comparison,
    REPLAY_FOLDER: _replay,
    SWEEP_FOLDER: lambda folder: Sweep(read_sweep(folder)),
    **{answer.kind: answer.read for answer in (Sizing, Search, Capacity)},
}


@keywords_of(PlotOptions)
def plot(options: PlotOptions) -> list[Path]:
    """Draw the figures that suit a result's folder, each with its data, and write its table.

        jsim.plot(folder="windows", format="pdf", columns=1)

    Returns the files. For one figure on axes of your own, see `jsim.plots`.

    Raises:
        InputError: The folder or an option cannot be used, or a file that jsim did not write is in the way.
    """
    from jsim.plots.canvas import WIDTHS_IN
    from jsim.plots.folder import FORMATS, write_figures
    from jsim.plots.legends import PLACES

    if not options.folder:
        raise InputError(f"give the folder of {plotted_kinds()}.")
    endings = dict.fromkeys(each.lower().lstrip(".") for each in options.format or FORMATS)
    formats = [require_known("format", FORMATS, ending) for ending in endings]
    legend = require_known("place for a legend", PLACES, options.legend)
    folder = expanded(os.fspath(options.folder))
    choice = _choice(load(options.folder), options)
    out = Path(options.out or Path(options.folder, FIGURES))
    widths = [options.columns] if options.columns else list(WIDTHS_IN)
    with progress_bar(len(choice.figures) * len(widths), "figures", enabled=options.progress) as advance:
        return write_figures(choice, folder, out, formats, widths, legend, advance)


def _choice(result: Saved, options: PlotOptions) -> "Choice":
    from jsim.plots.choice import for_answer, for_replay, for_runs, for_sweep
    from jsim.plots.sources import relabelled

    if isinstance(result, AnswerData | Replay):
        if idle := options.given & {"label", "metric", "over", "where"}:
            raise InputError(f"{options.folder} holds a {result.kind.what}, which takes no --{min(idle)}.")
        with blamed(str(options.folder)):
            return for_replay(result) if isinstance(result, Replay) else for_answer(result)
    source = relabelled(result.by_router() if isinstance(result, SweepData) else result, options.label or {})
    if isinstance(source, SweepData):
        return for_sweep(source, options.metric, named_values(options.where, "--where"), options.over)
    if options.where:
        raise InputError(f"--where goes with a sweep, and {options.folder} holds none.")
    if options.over and isinstance(source, RunData):
        raise InputError(f"--over goes with a comparison or a sweep, and {options.folder} holds one run.")
    return for_runs(source, options.metric, options.over)
