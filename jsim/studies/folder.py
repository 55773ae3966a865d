"""A sweep's folder, which is whole after every run. docs/sweeps.md defines it."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jsim._version import __version__
from jsim.errors import InputError
from jsim.options.schema import File
from jsim.replacing import explained, replace_text, replacing
from jsim.results.files import (
    COMPARISON_FOLDER,
    RUN_FOLDER,
    SWEEP_FOLDER,
    blamed,
    read_json,
    to_json,
    write_csv,
)
from jsim.results.sweep import FORMAT_VERSION, JOURNAL, MANIFEST, Sweep, add_run, read_sweep, tables_of
from jsim.studies.inputs import code_digest
from jsim.studies.sweep_file import to_toml

_RECIPE = "sweep.toml"
_OTHERS = (RUN_FOLDER.mark, COMPARISON_FOLDER.mark, *SWEEP_FOLDER.names, JOURNAL, _RECIPE)
_WRITING_SHARE = 0.05


def new_manifest(definition: Mapping[str, Any], digests: Mapping[str, Any], runs: int) -> dict[str, Any]:
    versions = {"format_version": FORMAT_VERSION, "jsim_version": __version__, "code_sha256": code_digest()}
    return {**versions, **definition, "inputs": dict(digests), "runs": runs, "finished": 0}


class SweepFolder:
    """A run is safe once it is in the journal. The tables follow from that."""

    def __init__(self, folder: Path, sweep: Sweep) -> None:
        self.sweep = sweep
        self._folder = folder
        self._due = 0.0

    def keep(self, record: dict[str, Any]) -> None:
        with explained(self._folder), (self._folder / JOURNAL).open("a", encoding="ascii") as journal:
            journal.write(json.dumps(record, allow_nan=False) + "\n")
            journal.flush()
            os.fsync(journal.fileno())
        add_run(self.sweep, record)
        if time.monotonic() >= self._due:
            self.write_tables()

    def write_tables(self) -> None:
        """So seldom, in a large sweep, that this takes a small share of its time."""
        began = time.monotonic()
        for name, columns in tables_of(self.sweep).items():
            with replacing(self._folder / f"{name}.csv") as aside:
                write_csv(aside, columns)
        replace_text(self._folder / MANIFEST, to_json(self.sweep.manifest) + "\n")
        self._due = began + (time.monotonic() - began) / _WRITING_SHARE


@contextmanager
def opened(out: Path, manifest: dict[str, Any], recipe: File | None) -> Iterator[SweepFolder]:
    """A new folder, or one with the same sweep. `recipe` is the sweep's own file, if it has one."""
    folder = out.expanduser()
    with explained(out):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{out} is a file. --out takes a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another sweep is writing to {out}.") from None
    try:
        with explained(out):
            is_new = not (folder / MANIFEST).exists()
            own = SweepFolder(
                folder, _begin(folder, manifest, recipe) if is_new else _resume(folder, manifest)
            )
            if not (folder / _RECIPE).exists():
                replace_text(folder / _RECIPE, to_toml(manifest, folder))
        try:
            yield own
        finally:
            own.write_tables()
    finally:
        lock.release()


def _begin(folder: Path, manifest: dict[str, Any], recipe: File | None) -> Sweep:
    for path in (folder / name for name in _OTHERS):
        if path.exists() and not (recipe and path.samefile(Path(recipe).expanduser())):
            raise InputError(f"{path} exists and is no part of this sweep. Choose another --out.")
    replace_text(folder / MANIFEST, to_json(manifest) + "\n")
    return Sweep(manifest)


def _resume(folder: Path, manifest: dict[str, Any]) -> Sweep:
    sweep = read_sweep(folder, to_go_on=True)
    with blamed(folder):
        if difference := next(_differences(sweep.manifest, manifest), None):
            raise InputError(
                f"{folder} holds another sweep: {difference}. It is left as it is; choose another --out."
            )
        str(sweep)  # a damaged run is found now, and not after the others have been made
    if (journal := folder / JOURNAL).exists():  # a kill may have torn its last line
        os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
    return sweep


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    def flat(manifest: Mapping[str, Any]) -> dict[str, Any]:
        axes = {f"the axis {axis['name']}": axis["values"] for axis in manifest["axes"]}
        cases = [case for axis in manifest["axes"] for case in axis.get("cases", ())]
        axes |= {f"{key} of the case {case['name']}": case[key] for case in cases for key in case}
        named = {key: manifest[key] for key in ("jsim_version", "alloc", "baseline", "matched", "seeds")}
        return named | axes | {"the order of axes": list(axes)} | dict(manifest["options"])

    was, now = flat(old), flat(new)
    for key in dict.fromkeys((*now, *was)):
        if was.get(key) != now.get(key):
            yield f"{key} was {json.dumps(was.get(key))}, and is now {json.dumps(now.get(key))}"
    yield from (
        f"the {name} has changed"
        for name, digest in new["inputs"].items()
        if old["inputs"].get(name) != digest
    )
    if old["code_sha256"] != new["code_sha256"]:
        yield "jsim's code has changed"


def drift(recipe: Path, manifest: Mapping[str, Any]) -> Iterator[str]:
    """For a file that a sweep saved: what has changed since, that the file does not hold."""
    if recipe.name != _RECIPE or not (path := recipe.with_name(MANIFEST)).exists():
        return
    old = read_json(path, FORMAT_VERSION)
    if old.get("code_sha256") != manifest["code_sha256"]:
        yield f"{recipe} was run by other code of jsim ({old['jsim_version']}), so its numbers may differ."
    with blamed(path):
        digests = list(old.get("inputs", {}).values())
    for name, digest in manifest["inputs"].items():
        if digest not in digests:
            yield f"the {name} is not what {recipe} was run with."
