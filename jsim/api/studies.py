"""A sweep that answers a question: `study`."""

from pathlib import Path
from typing import TYPE_CHECKING

from jsim.allocators.registry import AllocatorSpec
from jsim.api.calls import Printable, keywords_of, warn
from jsim.api.sweeps import Sweep, sweep
from jsim.config.commands import RunOptions
from jsim.config.experiments import (
    StudyOptions,
)
from jsim.errors import InputError
from jsim.experiments import without_effect
from jsim.experiments.run import simulate
from jsim.experiments.scenario import prepare
from jsim.experiments.study import questions, read_study
from jsim.results.flat import Summary
from jsim.results.folders import STUDY_FOLDER
from jsim.results.paths import StoredPaths
from jsim.results.run import RunData
from jsim.results.study import Design, StudyData
from jsim.results.sweep import read_sweep
from jsim.results.tables import frame

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType


class Study(StudyData, Printable):
    """A sweep, and the figures that answer its question. docs/studies.md defines every column."""

    sweep: Sweep

    @property
    def table(self) -> "pd.DataFrame":
        """As in table.csv."""
        return frame(self.columns())

    def __rich__(self) -> "RenderableType":
        from jsim.report.study import study_view

        return study_view(self.summary, self.sweep)

    def __repr__(self) -> str:
        return f"<Study {self.name}: {len(self.rows):,} figures from {self.sweep.manifest['runs']:,} runs>"


def list_studies() -> dict[str, str]:
    """The name and the question of each study that comes with jsim."""
    return questions()


@keywords_of(StudyOptions)
def study(options: StudyOptions) -> Study:
    """Run a named study, or one in a file: a sweep, with a table and a figure that answer a question.

        jsim.study(name="jenga-throughput", out="throughput").table

    The keywords are the options of `jsim study`. With `out`, the same call goes on from the runs that ended.

    Raises:
        InputError: There is no such study, its public traces are not in `data`, or `out` cannot be used.
    """
    if not options.name:
        raise InputError("give a study's name. jsim.list_studies() has them.")
    file = read_study(str(options.name))
    warn(
        without_effect.warnings(options.given, [("data", "the study needs no public file")] * (not file.data))
    )
    keywords = file.located(Path(options.data).expanduser() if options.data else None)
    keywords = file.shortened(keywords) if options.quick else keywords
    keywords |= {name: getattr(options, name) for name in ("out", "jobs", "cluster", "progress")}
    if options.seeds:
        keywords["seeds"] = options.seeds
    kind = {"quick": options.quick, "built_in": options.name == file.name}
    with STUDY_FOLDER.reserved(options.out):
        result = Study(file.name, file.design, sweep(**keywords), **kind)
        if options.out:
            design = StoredPaths(options.out, [keywords]).texts(file.design)
            _write(file.name, design, Path(options.out), **kind)
    return result


def _write(name: str, design: Design, out: Path, **kind: bool) -> None:
    """From the runs as they are stored, whose names have no absolute path."""
    from jsim.plots.folder import write_study

    try:
        stored = StudyData(name, design, read_sweep(out.expanduser()), **kind)
        write_study(stored, design.panels, out, _again)
    except InputError as error:
        raise InputError(f"{error} The runs are kept, and the same command goes on from them.") from None


def _again(summary: Summary) -> RunData:
    """A sweep keeps no timelines, but each of its summaries says how to repeat the run."""
    options = RunOptions(**summary["config"])
    return simulate(
        prepare(options), summary["alloc"], AllocatorSpec.parse(options.allocator), progress=False
    )
