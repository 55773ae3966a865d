"""Opening and drawing what a command wrote: `load` and `plot`."""

import os
from pathlib import Path

from jsim.api.calls import keywords_of
from jsim.api.comparisons import Comparison
from jsim.api.runs import Result
from jsim.api.sweeps import Sweep
from jsim.config.experiments import PlotOptions
from jsim.config.schema import File
from jsim.config.validation import require_known
from jsim.errors import InputError, expanded, file_errors
from jsim.experiments.progress import progress_bar
from jsim.experiments.sweep.axes import named_values
from jsim.results.comparison import ComparisonData
from jsim.results.folders import FIGURES
from jsim.results.json_files import blamed
from jsim.results.run import RunData
from jsim.results.sweep import SweepData


def load(folder: File) -> Result | Comparison | Sweep:
    """Open the `out` of a run, a comparison or a sweep, as the call that wrote it returned it.

        jsim.load("windows").speedups

    Raises:
        InputError: The folder holds no result, a damaged one, or one in a newer format.
    """
    from jsim.results.loading import load_folder  # pandas loads more slowly than a count ends

    with file_errors(), blamed(path := expanded(os.fspath(folder))):
        result = _public(load_folder(path))
        str(result)  # which reads the summaries through, so that no second list of their fields is needed
    return result


def _public(data: RunData | ComparisonData | SweepData) -> Result | Comparison | Sweep:
    if isinstance(data, RunData):
        return Result(data.summary, data.columns)
    return Comparison(data) if isinstance(data, ComparisonData) else Sweep(data)


@keywords_of(PlotOptions)
def plot(options: PlotOptions) -> list[Path]:
    """Draw the figures that suit a result's folder, each with its data, and write its table.

        jsim.plot(folder="windows", format="pdf", columns=1)

    Returns the files. For one figure on axes of your own, see `jsim.plots`.

    Raises:
        InputError: The folder or an option cannot be used, or a file that jsim did not write is in the way.
    """
    from jsim.plots.canvas import WIDTHS_IN
    from jsim.plots.choice import for_runs, for_sweep
    from jsim.plots.folder import FORMATS, write_figures
    from jsim.plots.legends import PLACES
    from jsim.plots.sources import relabelled

    if not options.folder:
        raise InputError("give the folder of a run, a comparison or a sweep.")
    endings = dict.fromkeys(each.lower().lstrip(".") for each in options.format or FORMATS)
    formats = [require_known("format", FORMATS, ending) for ending in endings]
    legend = require_known("place for a legend", PLACES, options.legend)
    result = load(options.folder)
    source = relabelled(result.by_router() if isinstance(result, SweepData) else result, options.label or {})
    if isinstance(source, SweepData):
        choice = for_sweep(source, options.metric, named_values(options.where, "--where"), options.over)
    elif options.where:
        raise InputError(f"--where goes with a sweep, and {options.folder} holds none.")
    elif options.over and isinstance(source, RunData):
        raise InputError(f"--over goes with a comparison or a sweep, and {options.folder} holds one run.")
    else:
        choice = for_runs(source, options.metric, options.over)
    folder = expanded(os.fspath(options.folder))
    out = Path(options.out or Path(options.folder, FIGURES))
    widths = [options.columns] if options.columns else list(WIDTHS_IN)
    with progress_bar(len(choice.figures) * len(widths), "figures", enabled=options.progress) as advance:
        return write_figures(choice, folder, out, formats, widths, legend, advance)
