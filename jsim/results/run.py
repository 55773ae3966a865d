"""One run's summary and tables. docs/results.md defines every field and column."""

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from jsim.results.folders import RUN_FOLDER
from jsim.results.json_files import write_json
from jsim.results.paths import StoredPaths
from jsim.results.summary import FORMAT_VERSION
from jsim.results.tables import Columns, frame, write_csv

if TYPE_CHECKING:
    import pandas as pd


class RunData:
    def __init__(self, summary: dict[str, Any], columns: Mapping[str, Columns]) -> None:
        self.summary = summary
        """What `jsim run --json` prints."""
        self.columns = columns
        """Of `requests`, `timeline` and `pages`."""

    @cached_property
    def requests(self) -> "pd.DataFrame":
        """A row for each request, in the trace's order."""
        return frame(self.columns["requests"])

    @cached_property
    def timeline(self) -> "pd.DataFrame":
        """The memory ledger and the load, averaged over equal intervals of time."""
        return frame(self.columns["timeline"])

    @cached_property
    def pages(self) -> "pd.DataFrame":
        """A row for each large page, once half of the requests have ended. Only `jenga` has any."""
        return frame(self.columns["pages"])

    def save(self, folder: str | PathLike[str]) -> None:
        """Write summary.json and the three tables, in place of an earlier run and its figures."""
        with RUN_FOLDER.writing(folder) as aside:
            paths = StoredPaths(folder, [self.summary["config"]])
            for name, columns in self.columns.items():
                write_csv(aside / f"{name}.csv", paths.texts(columns))
            write_json(
                aside / RUN_FOLDER.mark, paths.summary(self.summary) | {"format_version": FORMAT_VERSION}
            )
