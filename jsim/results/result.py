"""What `jsim.run` returns."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsim.results.files import RUN_FOLDER, write_csv, write_json
from jsim.results.summary import Columns

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType


class Result:
    """One run, as `jsim.run` returns it. `print` shows it as the command does.

    docs/results.md defines every field and column. The constructor is private.
    """

    def __init__(self, summary: dict[str, Any], requests: Columns, timeline: Columns) -> None:
        self.summary = summary
        """What `jsim run --json` prints."""
        self._requests = requests
        self._timeline = timeline

    @cached_property
    def requests(self) -> "pd.DataFrame":
        """A row for each request, in the trace's order."""
        return _frame(self._requests)

    @cached_property
    def timeline(self) -> "pd.DataFrame":
        """The memory ledger and the load, averaged over equal intervals of time."""
        return _frame(self._timeline)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write summary.json, requests.csv and timeline.csv, replacing those of an earlier run."""
        with RUN_FOLDER.writing(Path(folder)) as aside:
            write_csv(aside / "requests.csv", self._requests)
            write_csv(aside / "timeline.csv", self._timeline)
            write_json(aside / "summary.json", self.summary)

    def __rich__(self) -> "RenderableType":
        from jsim.results.console import SummaryView

        return SummaryView(self.summary)

    def __str__(self) -> str:
        from jsim.results.console import plain_text

        return plain_text(self.__rich__())

    def __repr__(self) -> str:
        summary = self.summary
        return (
            f"<Result of {summary['alloc']}: {summary['completed']:,} requests, "
            f"{summary['requests_per_s']:.3g} a second, waste {summary['waste']:.1%}>"
        )


def same_completed(one: Result, other: Result) -> bool:
    return bool((one._requests["status"] == other._requests["status"]).all())


def _frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd  # it takes longer to import than most runs take

    return pd.DataFrame(columns)
