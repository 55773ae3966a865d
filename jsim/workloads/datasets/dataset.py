"""A data set's files, and which kind of data they hold."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from jsim.errors import InputError, expanded
from jsim.models import hub
from jsim.traces.rows import RecordReader
from jsim.traces.tables import files_in, is_data_file, open_table, read_text, sha256
from jsim.traces.trace import Source, Trace
from jsim.workloads.datasets.articles import TEXT_KEYS, read_articles
from jsim.workloads.datasets.chats import read_chats
from jsim.workloads.datasets.messages import LISTS
from jsim.workloads.datasets.questions import read_questions
from jsim.workloads.datasets.reading import Entry, Reading
from jsim.workloads.datasets.tokenizer import Tokenizer
from jsim.workloads.workload import Recipe, Workload

_TEXT_SUFFIXES = (".txt", ".md", ".tex")
_READERS: dict[str, Callable[[Reading, Any], Trace | None]] = {
    "sharegpt": read_chats,
    "mmmupro": read_questions,
    "arxivqa": read_articles,
}


class Dataset:
    """Good for one `read`."""

    def __init__(self, name: str) -> None:
        """`name` is a file, a folder, or `owner/name` on the Hub with any path inside it."""
        path = expanded(name)
        self.name = path.name if path.exists() else name
        self._paths: list[Path] = []
        entries = self._entries(iter(_local_files(path)) if path.exists() else _hub_files(name))
        if (first := next(entries, None)) is None:
            raise InputError(f"{name} has no records.")
        self._rest = chain([first], entries)
        self.kind = _kind(first)
        """The built-in workload that imitates it, and whose settings it takes."""

    def _entries(self, paths: Iterator[Path]) -> Iterator[Entry]:
        for path in paths:
            self._paths.append(path)
            if _is_text(path.name):
                yield Entry({"text": read_text(path)}, path, str(path))
                continue
            with open_table(path) as table:
                if not isinstance(table, RecordReader):
                    raise InputError(f"{path} is not JSON or Parquet. For a table of lengths, use --trace.")
                for place, record in table.records:
                    yield Entry(record, path, f"{path}, {table.unit} {place}")

    def read(self, workload: Workload, recipe: Recipe, tokenizer: str) -> Source:
        if workload.name != self.kind:
            raise InputError(f"{self.name} is data for --workload {self.kind}, not {workload.name}.")
        reading = Reading(self._rest, recipe, Tokenizer(tokenizer))
        trace = _READERS[self.kind](reading, workload)
        if trace is None:
            raise InputError(f"{self.name} gives no request; {reading.skipped:,} were skipped.")
        notes = list(dict.fromkeys(reading.notes))
        if reading.skipped:
            notes.append(
                f"{self.name}: unanswered, empty or filtered requests were skipped: {reading.skipped:,}."
            )
        details = {"format": self.kind, "tokenizer": tokenizer, "skipped": reading.skipped}
        assumed = f"{self.name} is read as {self.kind} data, and counted with the tokenizer {tokenizer}."
        details |= reading.details | sha256(self._paths)
        return Source(trace, self.name, reading.is_synthetic, details, notes, reading=assumed, is_drawn=True)


def _kind(entry: Entry) -> str:
    keys = entry.record.keys()
    if keys & set(LISTS):
        return "sharegpt"
    if "options" in keys and keys & {"image", "image1", "imgtype"}:
        return "mmmupro"
    if keys & set(TEXT_KEYS):
        return "arxivqa"
    raise InputError(
        f"{entry.where}: jsim knows no data set with the fields {', '.join(keys)}. It needs conversations, "
        "messages, MMMU-Pro's columns or text. For a table of lengths, use --trace."
    )


def _is_text(name: str) -> bool:
    return name.lower().endswith(_TEXT_SUFFIXES)


def _local_files(path: Path) -> list[Path]:
    """A folder is of text or of data files, whichever it has more of."""
    data = files_in(path, _is_data)
    texts = files_in(path, lambda name: _is_text(name) and not name.lower().startswith(("readme", "license")))
    if len(texts) > len(data):
        return texts
    return [path / name for name in _one_set([str(each.relative_to(path)) for each in data], str(path))]


def _is_data(name: str) -> bool:
    return is_data_file(name) and not re.search(
        r"(dataset_infos?|state|metadata)\.json$|\.[ct]sv(\.gz)?$", name
    )


def _hub_files(name: str) -> Iterator[Path]:
    """Each is downloaded when it is reached, so a few requests need only the first shard."""
    parts = name.strip("/").split("/", 2)
    if (
        len(parts) < 2
        or name.startswith((".", "/", "~"))
        or Path(parts[0]).exists()
        or is_data_file(parts[1])
    ):
        raise InputError(f"cannot read {name}: no such file or folder.")
    repository, inside = "/".join(parts[:2]), parts[2] if len(parts) > 2 else ""
    otherwise = "or give --dataset a file that you have"
    listed = [each for each in hub.dataset_files(repository, otherwise) if _is_data(each)]
    chosen = [each for each in listed if not inside or each == inside or each.startswith(f"{inside}/")]
    if not chosen:
        raise InputError(
            f"{name} has no JSON or Parquet file. The data set has: {', '.join(listed[:20]) or 'none'}."
        )
    for each in _one_set(sorted(chosen), repository):
        yield hub.download(repository, each, otherwise, dataset=True)


def _one_set(names: list[str], where: str) -> list[str]:
    """Shards differ only in their numbers. Anything else, such as two configs, is the user's choice."""
    sets = {(Path(name).parent, re.sub(r"[-_][0-9a-f]{8,}|\d+", "", Path(name).name)): name for name in names}
    if len(sets) > 1:
        folders = [folder for folder, _ in sets]
        choices = [
            str(folder) if folders.count(folder) == 1 and folder.name else name
            for (folder, _), name in sets.items()
        ]
        raise InputError(
            f"{where} has several sets of files. Add one to its name: {', '.join(choices[:20])}."
        )
    return names
