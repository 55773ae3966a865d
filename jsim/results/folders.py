"""The kinds of result folder, and how a new result takes an earlier one's place."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from jsim.errors import InputError, listed
from jsim.replacing import explained, folder_aside, replace_together
from jsim.results.json_files import read_json
from jsim.results.ownership import Written, locked
from jsim.units import NEVER

FIGURES, FIGURES_INDEX = "figures", "figures.json"
"""Where `jsim plot` draws by default, and its list of what it wrote."""
REPORT = "report.html"
"""What `jsim report` writes."""

_HEADERS = {
    "requests.csv": "arrival_s,input_len,image_tokens,output_len,cached_tokens,ttft_s,tpot_s,e2e_s,"
    "preemptions,status,reason",
    "timeline.csv": "time_s,duration_s,needed_bytes,dead_bytes,padding_bytes,partial_bytes,reserved_bytes,"
    "stranded_bytes,cached_bytes,free_bytes,busy,running,waiting,decode_batch",
    "pages.csv": "time_s,page,holds,small_pages,held,cached",
}
"""Of format 1. A comparison has `alloc` before them."""
_LATER_COLUMNS = ("measured", "replica", "loaded_tokens", "load_wait_s", "model")
"""Those that a request has had since."""


@dataclass(frozen=True)
class Folder:
    """A kind of result, and its files. The last is the JSON by which it is known."""

    what: str
    names: tuple[str, ...]
    is_plotted: bool = False
    """Whether `jsim.load` opens it and `jsim plot` draws it, so that a new one outdates the figures."""

    @property
    def mark(self) -> str:
        return self.names[-1]

    def is_in(self, folder: Path) -> bool:
        """Even if damaged. Other JSON under the mark's name, such as what `--json` printed, is the user's."""
        if not (path := folder / self.mark).is_file():
            return False
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            return True
        return isinstance(content, dict) and "jsim_version" in content

    def require_no_rival(self, folder: Path) -> None:
        """Two kinds cannot share a folder if a file's name is in both, or if either could be opened as it."""
        for other in (kind for kind in KINDS if kind != self):
            is_rival = (self.is_plotted and other.is_plotted) or set(self.names) & set(other.names)
            if is_rival and other.is_in(folder):
                raise InputError(f"{folder} holds a {other.what}. Choose another --out.")

    @contextmanager
    def reserved(
        self, folder: str | PathLike[str] | None, inputs: Iterable[str | PathLike[str] | None] = ()
    ) -> Iterator[None]:
        """Around a run, so that it fails before its work if its result could not be saved."""
        if folder is None:
            yield
            return
        kept = {Path(path).expanduser().resolve() for path in inputs if path}
        for path in (Path(folder, name) for name in self.names):
            if path.expanduser().resolve() in kept:
                raise InputError(f"the result would replace {path}, an input. Choose another --out.")
        with locked(Path(folder), self._require_ours):
            yield

    @contextmanager
    def writing(self, folder: str | PathLike[str]) -> Iterator[Path]:
        """Yields a place aside for the files, and then moves them in: a failure leaves the old ones whole."""
        out = Path(folder)
        with locked(out, self._require_ours) as target, explained(out), folder_aside(target) as aside:
            yield aside
            move_in(self.names, aside, target, self.outdated(target))

    def outdated(self, folder: Path) -> list[Path]:
        """What jsim made from the folder's earlier result, and that nobody has edited since."""
        return [*_unedited([REPORT], folder), *(_figures_of(folder) if self.is_plotted else ())]

    def _require_ours(self, folder: Path) -> None:
        self.require_no_rival(folder)
        written = Written(folder)
        for name in self.names:
            written.require_unchanged(name)
        unknown = [name for name in self.names if name not in written and (folder / name).exists()]
        if unknown and not self._is_whole_in(folder):
            raise InputError(
                f"{folder / unknown[0]} exists and is no part of a jsim {self.what}. Choose another --out."
            )

    def unedited(self, folder: Path) -> list[Path]:
        """Those of its files that are as jsim wrote them, the mark first."""
        return _unedited(reversed(self.names), folder)

    def _is_whole_in(self, folder: Path) -> bool:
        """Without a record of what jsim wrote. The JSON alone is no proof, as a user may have saved it."""
        try:
            stored = read_json(folder / self.mark, NEVER)
            runs = stored.get("summaries", [stored])
            num_requests = sum(
                run.get(key, 0) for run in runs for key in ("completed", "rejected", "left_out")
            )
        except (InputError, AttributeError, TypeError):
            return False
        rows = {"requests.csv": num_requests, "results.csv": len(runs)}
        return all(_is_as_written(folder / name, rows.get(name)) for name in self.names)


def _unedited(names: Iterable[str], folder: Path) -> list[Path]:
    written = Written(folder)
    return [folder / name for name in names if name in written and not written.is_changed(name)]


def _is_as_written(path: Path, num_rows: int | None) -> bool:
    if not path.is_file() or path.suffix != ".csv":
        return path.is_file()
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header, count = file.readline().rstrip("\r\n"), sum(1 for _ in csv.reader(file))
    columns = ",".join(
        name for name in header.removeprefix("alloc,").split(",") if name not in _LATER_COLUMNS
    )
    return num_rows in (None, count) and _HEADERS.get(path.name) in (None, columns)


def move_in(names: Sequence[str], aside: Path, folder: Path, outdated: Iterable[Path] = ()) -> None:
    """The files come and the outdated ones go, all together or not at all."""
    Written(folder).add({name: aside / name for name in names})
    replace_together(names, aside, folder, outdated)


def plotted(folder: Path) -> list[str]:
    """The files that `jsim plot` wrote to the folder, and that are still as it left them."""
    if not (folder / FIGURES_INDEX).exists():
        return []
    files, written = read_json(folder / FIGURES_INDEX, NEVER).get("files"), Written(folder)
    present = {path.name for path in folder.iterdir() if path.is_file()}
    names = [name for name in files if isinstance(name, str)] if isinstance(files, list) else []
    return [name for name in (*names, FIGURES_INDEX) if name in present and not written.is_changed(name)]


def drawn_from(folder: Path) -> list[str]:
    """The results that `jsim plot` has drawn into the folder, by their paths from it."""
    if not (folder / FIGURES_INDEX).exists():
        return []
    unnamed = [".."] if folder.name == FIGURES else []  # an index of format 1 does not say
    sources = read_json(folder / FIGURES_INDEX, NEVER).get("results", unnamed)
    return list(map(str, sources)) if isinstance(sources, list) else []


def _figures_of(folder: Path) -> list[Path]:
    """Those of the folder's result and no other, in it or just below it."""
    paths = []
    for place in (folder, *(index.parent for index in folder.glob(f"*/{FIGURES_INDEX}"))):
        with suppress(InputError):  # an index that is not jsim's lists nothing of jsim's
            if drawn_from(place) == ["." if place == folder else ".."]:
                paths += [place / name for name in plotted(place)]
    return paths


def plotted_kinds() -> str:
    """In words: a run, a comparison, and so on."""
    return listed((f"a {kind.what}" for kind in KINDS if kind.is_plotted), "or")


def kind_in(folder: Path) -> Folder:
    """That of the result which `jsim.load` opens."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}.")
    marked = [kind for kind in KINDS if kind.is_plotted and (folder / kind.mark).is_file()]
    if not marked:
        raise InputError(f"{folder} is no --out of {plotted_kinds()}.")
    held = [kind for kind in marked if kind.is_in(folder)] if len(marked) > 1 else marked
    if len(held) > 1:
        raise InputError(
            f"{folder} has both {held[0].mark} and {held[1].mark}. Move one result to a folder of its own."
        )
    return (held or marked)[0]


_TABLES = tuple(f"table.{ending}" for ending in ("csv", "md", "tex"))
KINDS = (
    RUN_FOLDER := Folder("run", (*_HEADERS, "summary.json"), is_plotted=True),
    COMPARISON_FOLDER := Folder(
        "comparison",
        (*_HEADERS, "results.csv", "comparison.png", "comparison.pdf", "comparison.json"),
        is_plotted=True,
    ),
    SWEEP_FOLDER := Folder("sweep", ("results.csv", "speedups.csv", "sweep.json"), is_plotted=True),
    SIZE_FOLDER := Folder("sizing", ("results.csv", "size.json"), is_plotted=True),
    SEARCH_FOLDER := Folder("search", ("results.csv", "search.json"), is_plotted=True),
    CAPACITY_FOLDER := Folder("capacity count", ("results.csv", "capacity.json"), is_plotted=True),
    REPLAY_FOLDER := Folder(
        "replay", ("latencies.csv", "replay.png", "replay.pdf", "replay.json"), is_plotted=True
    ),
    STUDY_FOLDER := Folder(
        "study",
        (
            *(f"figure.{ending}" for ending in ("pdf", "svg", "png", "csv")),
            *_TABLES,
            "notes.md",
            "study.json",
        ),
    ),
    GPU_CHECK_FOLDER := Folder("check", ("check.json",)),
    VALIDATION_FOLDER := Folder(
        "validation", ("steps.csv", "validation.png", "validation.pdf", "validation.json")
    ),
    Folder("set of figures", (*_TABLES, "notes.md", FIGURES_INDEX)),
)
"""A study's folder also holds its sweep. Of a set of figures, only the files that every set has are named."""
