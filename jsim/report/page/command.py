"""A command line, and what it needs in order to run."""

import csv
import io
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jsim.allocators.plugins import SUFFIX, split_label, split_settings
from jsim.allocators.registry import ALLOCATORS, EVICTION_ORDERS
from jsim.cache.offload.registry import TIER_POLICIES
from jsim.config.schema import PLUGIN_OPTIONS, flag_of
from jsim.config.settings import only_setting, write_value
from jsim.errors import expanded, listed
from jsim.results.paths import DEFAULT, StoredPaths, files_in
from jsim.sim.routers.registry import ROUTERS
from jsim.sim.scheduling_policies import SCHEDULING_POLICIES

_CATALOGS = (ALLOCATORS, EVICTION_ORDERS, ROUTERS, SCHEDULING_POLICIES)
_BUILT_IN = {*TIER_POLICIES, *(name for each in _CATALOGS for name in each.built_in)}
_LOCATED = (".", "~")
_ENDINGS = (SUFFIX, ".toml", ".json", ".jsonl", ".csv", ".gz", ".parquet")


class Command(NamedTuple):
    words: Sequence[str]
    """Those between `jsim` and the options."""
    options: Mapping[str, Any]
    """By keyword. A list repeats its flag, and so do the axes of `vary`."""
    notes: Sequence[str]
    """Where to run it, and what it needs."""

    def values(self, name: str) -> list[Any]:
        """One for each time that its flag is given."""
        value = self.options[name]
        if isinstance(value, dict):
            return [f"{axis}={_as_typed(values)}" for axis, values in value.items()]
        return value if isinstance(value, list) else [value]

    @property
    def phrases(self) -> Iterator[str]:
        """Quoted for a shell, each flag with its value. No flag can give cases, so those take Python."""
        if has_cases(self.options):
            keywords = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
            yield _quoted(["python", "-c", f"import jsim; print(jsim.{self.words[0]}({keywords}))"])
            return
        yield _quoted(["jsim", *self.words])
        for name in self.options:
            for each in self.values(name):
                if isinstance(each, bool):
                    yield flag_of(name if each else f"no_{name}")
                else:
                    yield _quoted([flag_of(name), write_value(each)])

    def noting(self, *notes: str) -> "Command":
        return self._replace(notes=[*self.notes, *filter(None, notes)])


def _quoted(words: Iterable[str]) -> str:
    return " ".join(map(_word, words))


def _word(text: str) -> str:
    """What cannot be shown is spelt out, as bash and zsh read it. Apostrophes read best in double quotes."""
    if not text.isprintable():
        codes = text.encode(errors="surrogateescape")
        return "$'" + "".join(chr(x) if bytes([x]).isalnum() else f"\\x{x:02x}" for x in codes) + "'"
    return f'"{text}"' if "'" in text and set(text).isdisjoint('"$`\\!') else shlex.quote(text)


def has_cases(options: Mapping[str, Any]) -> bool:
    return any(isinstance(each, dict) for values in options.get("vary", {}).values() for each in values)


def _as_typed(values: Iterable[Any]) -> str:
    """Those of an axis."""
    names = (DEFAULT if x is None else x["name"] if isinstance(x, dict) else write_value(x) for x in values)
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()


def command_in(
    folder: Path, words: Sequence[str], options: Mapping[str, Any], also: Iterable[Mapping[str, Any]] = ()
) -> Command:
    """With paths that count from the result's folder, and so name nobody's home.

    It `also` needs the inputs of these options, which a file or a name in the command stands for.
    """
    paths = StoredPaths(folder, everything := [options, *also])
    used = list(map(paths.options, everything))
    names = list(dict.fromkeys(name for each in used for name in files_in(each)))
    files = [name for name in names if name.startswith(_LOCATED) or name.endswith(_ENDINGS)]
    data = [name for name in names if name.startswith("<")]  # as `InMemory` names it
    objects = listed([*data, *(name for each in used for name in _classes(each))])
    lack = (
        f"It cannot run as it stands: {objects} came from Python, and not from a file. In Python, pass these "
        "options as keywords, with the object in place of its name."
    )
    notes = [*_where(folder, files), lack * bool(objects)] if files or not objects else [lack]
    return Command(words, used[0], []).noting(*notes)


def _where(folder: Path, files: Sequence[str]) -> Iterator[str]:
    if not files:
        yield "Run it in any folder."
    elif not any(name.startswith(_LOCATED) for name in files):  # format 1 has them as they were typed
        yield f"Run it where the first command was run. From there it reads {listed(files)}."
    else:
        yield f"Run it in the result's folder. From there it reads {listed(files)}."
        if missing := [name for name in files if not os.path.lexists(folder / expanded(name))]:
            yield f"When this page was made, there was no {listed(missing, 'or')}."


def _classes(options: Mapping[str, Any]) -> Iterator[str]:
    """The plug-ins that are neither jsim's nor a file."""
    for value in filter(None, map(options.get, PLUGIN_OPTIONS)):
        for text in value if isinstance(value, list) else [value]:
            name, settings = split_settings(split_label(text)[0])
            order = only_setting(settings, "evict").partition("=")[2].strip()
            yield from (x for x in (name, order) if x and x not in _BUILT_IN and not x.endswith(SUFFIX))
