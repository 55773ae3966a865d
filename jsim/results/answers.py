"""The answers of `jsim size`, `jsim search` and `jsim capacity`, which are all stored in one way."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from jsim.results.cost import COSTS
from jsim.results.flat import Summary, flattened, pairs
from jsim.results.folders import CAPACITY_FOLDER, SEARCH_FOLDER, SIZE_FOLDER, Folder
from jsim.results.json_files import blamed, read_json, versions, write_json
from jsim.results.paths import StoredPaths
from jsim.results.stored_options import all_restored, with_options
from jsim.results.tables import Columns, columns_of, frame, write_csv

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2
"""The first. It is numbered as a run's is, since the number tells how options are stored."""


class AnswerData(ABC):
    kind: ClassVar[Folder]
    _STORED: ClassVar[tuple[str, ...]] = ("options", "summaries")
    """The constructor's parameters, which are also its attributes and the fields of its JSON."""

    def __init__(self, options: Mapping[str, Any], summaries: Iterable[Summary]) -> None:
        self.options = dict(options)
        """The keywords that repeat it: those that were given, and what a launch line or a log stated."""
        self.summaries = list(map(dict, summaries))
        """What its command prints with `--json`."""

    @abstractmethod
    def columns(self) -> Columns: ...

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each entry, as in results.csv, with its figures flattened: `ttft_s_p99`."""
        return frame(self.columns())

    def save(self, folder: str | PathLike[str]) -> None:
        """Write its JSON and results.csv, in place of an earlier answer of its kind and its figures."""
        with self.kind.writing(folder) as aside:
            paths = StoredPaths(folder, [self.options])
            fields = with_options({name: getattr(self, name) for name in self._STORED}, paths.options)
            stored = paths.texts(fields)
            write_csv(aside / "results.csv", type(self)(**stored).columns())
            write_json(aside / self.kind.mark, versions(FORMAT_VERSION) | stored)

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = read_json(path := folder / cls.kind.mark, FORMAT_VERSION)
        with blamed(path):
            fields = all_restored(stored, folder)
            answer = cls(**{name: fields[name] for name in cls._STORED})
            if not (answer.summaries and answer.columns()):
                raise ValueError
        return answer


class SizingData(AnswerData):
    kind = SIZE_FOLDER

    def columns(self) -> Columns:
        own = (*self.summaries[0]["point"], "alloc", "replicas", "gpus", *COSTS)
        rows = [
            flattened(each["summary"] or {})
            | {key: each[key] for key in (*own, "reason")}
            | {"sustained_replicas": each["sustained"] and each["sustained"]["replicas"]}
            for each in self.summaries
        ]
        return columns_of(rows, own, ["sustained_replicas", "reason"])


class SearchData(AnswerData):
    kind = SEARCH_FOLDER

    def columns(self) -> Columns:
        is_scaled = any("time_scale" in each for each in self.summaries)
        own = ("alloc", "request_rate", *["time_scale"] * is_scaled, "speedup", "speedup_bound")
        rows = [
            flattened(each.get("summary", {})) | {key: each.get(key) for key in (*own, "error")}
            for each in self.summaries
        ]
        return columns_of(rows, own, ["error"])


class CapacityData(AnswerData):
    kind = CAPACITY_FOLDER
    _STORED = ("options", "title", "summaries")

    def __init__(self, options: Mapping[str, Any], title: str, summaries: Iterable[Summary]) -> None:
        super().__init__(options, summaries)
        self.title = title
        """What was counted, in words."""

    def columns(self) -> Columns:
        return columns_of([dict(pairs(each)) for each in self.summaries], ["alloc"])
