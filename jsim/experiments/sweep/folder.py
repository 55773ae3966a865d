"""A sweep's folder, which is whole after every run. docs/sweeps.md defines it."""

import json
import logging
import os
import time
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jsim.config.schema import File
from jsim.errors import InputError
from jsim.experiments.sweep.file import keywords_in, to_toml
from jsim.experiments.workers import code_digest
from jsim.replacing import explained, folder_aside, replace_text
from jsim.results.folders import STUDY_FOLDER, SWEEP_FOLDER
from jsim.results.json_files import blamed, read_json, to_json, versions
from jsim.results.ownership import Written, locked
from jsim.results.paths import StoredPaths
from jsim.results.sweep import FORMAT_VERSION, JOURNAL, MANIFEST, RECIPE, SweepData, read_sweep
from jsim.results.tables import write_csv

_FILES = (*SWEEP_FOLDER.names, JOURNAL, RECIPE)
_TABLES = SWEEP_FOLDER.names[:-1]
_WRITING_SHARE = 0.05

_log = logging.getLogger("jsim")
_FREE = ("seeds", "baseline")
"""No run depends on these, so a folder can go on with others."""


def new_manifest(definition: Mapping[str, Any], digests: Mapping[str, Any], runs: int) -> dict[str, Any]:
    writer = versions(FORMAT_VERSION) | {"code_sha256": code_digest()}
    return {**writer, **definition, "inputs": dict(digests), "runs": runs, "finished": 0}


class SweepFolder:
    """A run is safe once it is in the journal. The tables follow from that."""

    def __init__(self, folder: Path, manifest: dict[str, Any], recipe: File | None) -> None:
        """A new folder, or one with the same sweep. `recipe` is the sweep's own file, if it has one."""
        self.sweep = SweepData(manifest)
        """With all of the folder's seeds, which may be more than the manifest asks for."""
        self._folder, self._paths = folder, StoredPaths(folder, [keywords_in(manifest)])
        self._due = 0.0
        baseline = manifest["baseline"]
        if (folder / MANIFEST).exists():
            baseline = self._resume()
        else:
            self._begin(recipe)
        self._write_manifest()  # before any run of a new seed, which the old one would have no row for
        if not (folder / RECIPE).exists() or self._recipe_is_ours():
            replace_text(folder / RECIPE, to_toml(self.sweep.manifest, self._paths))
        self._outdated = [*STUDY_FOLDER.unedited(folder), *SWEEP_FOLDER.outdated(folder)]
        """What was made from the runs so far, and goes with the first new one, or with their baseline."""
        if baseline != manifest["baseline"]:
            self._remove_outdated()

    def _remove_outdated(self) -> None:
        while self._outdated:
            self._outdated.pop(0).unlink(missing_ok=True)

    def _begin(self, recipe: File | None) -> None:
        SWEEP_FOLDER.require_no_rival(self._folder)
        for path in (self._folder / name for name in _FILES):
            if path.exists() and not (recipe and path.samefile(Path(recipe).expanduser())):
                raise InputError(f"{path} exists and is no part of this sweep. Choose another --out.")

    def _resume(self) -> str:
        """Returns the baseline that it had."""
        folder, stored = self._folder, read_sweep(self._folder, to_go_on=True)
        with blamed(folder):
            if difference := _difference(stored.manifest, self.sweep.manifest, self._paths):
                raise InputError(
                    f"{folder} holds another sweep: {difference}. It is left as it is; choose another --out."
                )
            self.sweep = self.sweep.with_seeds(max(self.sweep.manifest["seeds"], stored.seeds_begun))
            as_given = dict(zip(stored.manifest["alloc"], self.sweep.manifest["alloc"], strict=True))
            for record in stored.records.values():
                alloc = {"alloc": as_given[record["alloc"]]}
                summary = {"summary": record["summary"] | alloc} if "summary" in record else {}
                self.sweep.add({**record, **alloc, **summary})
        written = Written(folder)
        for name in _TABLES:
            written.require_unchanged(name)
        if (journal := folder / JOURNAL).exists():  # a kill may have torn its last line
            os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
        return str(as_given.get(stored.manifest["baseline"]))

    def _recipe_is_ours(self) -> bool:
        """Whether it is as this sweep saves it, with any seeds and baseline. If not, it is the user's."""
        with suppress(ValueError, KeyError):
            text = (self._folder / RECIPE).read_text(encoding="utf-8")
            values = tomllib.loads(text)
            return text == to_toml(self.sweep.manifest, self._paths, **{key: values[key] for key in _FREE})
        return False

    def _write_manifest(self) -> None:
        replace_text(self._folder / MANIFEST, to_json(_as_stored(self.sweep.manifest, self._paths)) + "\n")

    def keep(self, record: dict[str, Any]) -> None:
        summary = {"summary": self._paths.summary(record["summary"])} if "summary" in record else {}
        with explained(self._folder), (self._folder / JOURNAL).open("a", encoding="ascii") as journal:
            journal.write(json.dumps(self._paths.texts(record) | summary, allow_nan=False) + "\n")
            journal.flush()
            os.fsync(journal.fileno())
            self._remove_outdated()
        self.sweep.add(record)
        if time.monotonic() >= self._due:
            self.write_tables()

    def write_tables(self) -> None:
        """So seldom, in a large sweep, that this takes a small share of its time."""
        began = time.monotonic()
        with explained(self._folder), folder_aside(self._folder) as aside:
            write_csv(aside / "results.csv", self._paths.texts(self.sweep.result_columns()))
            write_csv(aside / "speedups.csv", self._paths.texts(self.sweep.speedup_columns()))
            Written(self._folder).add({name: aside / name for name in _TABLES})
            for name in _TABLES:
                (aside / name).replace(self._folder / name)
        self._write_manifest()
        self._due = began + (time.monotonic() - began) / _WRITING_SHARE


@contextmanager
def opened(out: Path, manifest: dict[str, Any], recipe: File | None) -> Iterator[SweepFolder]:
    with locked(out) as folder:
        with explained(out):
            own = SweepFolder(folder, manifest, recipe)
        try:
            yield own
        finally:
            own.write_tables()


def home_of(recipe: Path, manifest: Mapping[str, Any]) -> Path | None:
    """The folder that saved the file, if it holds this same sweep, but for the seeds or the baseline."""
    if recipe.name != RECIPE or not recipe.with_name(MANIFEST).exists():
        return None
    with blamed(folder := recipe.parent):
        stored = read_sweep(folder, to_go_on=True).manifest
        difference = _difference(stored, manifest, StoredPaths(folder, [keywords_in(manifest)]))
    if difference:
        _log.warning(f"nothing will be saved without --out, as {folder} holds another sweep: {difference}.")
    return None if difference else folder


def _as_stored(manifest: Mapping[str, Any], paths: StoredPaths) -> dict[str, Any]:
    return paths.texts(dict(manifest)) | {"options": paths.options(manifest["options"])}


def _difference(stored: Mapping[str, Any], manifest: Mapping[str, Any], paths: StoredPaths) -> str | None:
    """The first, between a manifest that was read from the folder and a new one."""
    was = {**stored, "options": paths.options(stored["options"])}
    return next(_differences(was, _as_stored(manifest, paths)), None)


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    def flat(manifest: Mapping[str, Any]) -> dict[str, Any]:
        axes = {f"the axis {axis['name']}": axis["values"] for axis in manifest["axes"]}
        cases = [case for axis in manifest["axes"] for case in axis.get("cases", ())]
        axes |= {f"{key} of the case {case['name']}": case[key] for case in cases for key in case}
        named = {key: manifest[key] for key in ("jsim_version", "alloc", "matched")}
        return named | axes | {"the order of axes": list(axes)} | dict(manifest["options"])

    was, now = flat(old), flat(new)
    for key in dict.fromkeys((*now, *was)):
        if was.get(key) != now.get(key):
            yield f"{key} was {json.dumps(was.get(key))}, and is now {json.dumps(now.get(key))}"
    earlier = iter(old["inputs"].values())  # by their order, as a path may be spelt in another way
    for name, digest in new["inputs"].items():
        if digest != next(earlier, None):
            yield f"the {name} has changed"
    if old["code_sha256"] != new["code_sha256"]:
        yield "jsim's code has changed"


def drift(recipe: Path, manifest: Mapping[str, Any]) -> Iterator[str]:
    """For a file that a sweep saved: what has changed since, that the file does not hold."""
    if recipe.name != RECIPE or not (path := recipe.with_name(MANIFEST)).exists():
        return
    old = read_json(path, FORMAT_VERSION)
    if old.get("code_sha256") != manifest["code_sha256"]:
        yield f"{recipe} was run by other code of jsim ({old['jsim_version']}), so its numbers may differ."
    with blamed(path):
        digests = list(old.get("inputs", {}).values())
    for name, digest in manifest["inputs"].items():
        if digest not in digests:
            yield f"the {name} is not what {recipe} was run with."
