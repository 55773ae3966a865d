"""A real server's benchmark beside its simulation: `replay`."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from jsim.api.answers import answered
from jsim.api.calls import Printable, keywords_of, warn
from jsim.config.replay import ReplayOptions
from jsim.errors import InputError
from jsim.experiments.replay.run import replay_files
from jsim.experiments.replay.server import with_preset
from jsim.results.folders import REPLAY_FOLDER
from jsim.results.replay import ReplayData
from jsim.results.tables import frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from rich.console import RenderableType


class Replay(ReplayData, Printable):
    """What a benchmark measured, and what jsim predicts. docs/replay.md defines every field and column."""

    @property
    def requests(self) -> "pd.DataFrame":
        """A row for each request that succeeded, with its measured and its predicted latencies."""
        return frame(self.columns)

    def figure(self) -> "Figure":
        """TTFT, TPOT and the whole latency, measured and predicted."""
        from jsim.plots.replay import draw_replay

        return draw_replay(self)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write replay.json, the requests and the figure, replacing those of an earlier replay."""
        from jsim.plots.replay import draw_replay

        self.write(folder, draw_replay)

    def __rich__(self) -> "RenderableType":
        from jsim.report.replay import replay_view

        return replay_view(self.summary)

    def __repr__(self) -> str:
        return f"<Replay of {self.summary['benchmark']['name']}>"


@keywords_of(ReplayOptions)
def replay(options: ReplayOptions) -> Replay:
    """Simulate the requests of a `vllm bench serve` or SGLang result under the same load, and compare.

        jsim.replay(files="result.json", gpu="h100", calibrate="mine.toml").summary["error"]

    The keywords are the options of `jsim replay`. Warnings, and what had to be assumed, go to the logger
    "jsim" and into the summary.

    Raises:
        InputError: An option or a file cannot be used, or every request of a run failed.
    """
    if not options.files:
        raise InputError("give the file that the benchmark saved.")

    options = with_preset(options)

    def work(keywords: dict[str, Any]) -> Replay:
        data = replay_files(options, keywords)
        warn(data.summary["warnings"])
        return Replay(data.summary, data.columns)

    return answered(REPLAY_FOLDER, options, work)
