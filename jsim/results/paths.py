"""The paths in a stored result. They count from its folder, so that it can be moved and names no user."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from jsim.allocators.plugins import SUFFIX
from jsim.config.axis_names import key_of
from jsim.config.schema import PLUGIN_OPTIONS
from jsim.config.served import ServedName
from jsim.models.catalog import preset_names
from jsim.timing.profile_file import shipped_names

DEFAULT = "default"
"""As an axis's value: the option is not given."""

_PATHS = ("model", "speculative_model", "gpu", "trace", "files", "dataset", "tokenizer")
_PLUGIN_FILE = re.compile(rf"(^|(?<=evict=))[^=]*?{re.escape(SUFFIX)}(?=$|[:,])")
_FIRST_RELATIVE_FORMAT = 2

_Value = TypeVar("_Value")


def with_paths(values: Mapping[str, Any], locate: Callable[[str], str]) -> dict[str, Any]:
    """Options by name, with `locate` applied to whatever may name a file."""
    built_in = {DEFAULT, *preset_names(), *shipped_names()}

    def moved(key: str, value: Any) -> Any:
        name = key_of(key)
        if isinstance(value, dict):
            return {inner: moved(inner, each) for inner, each in value.items()}
        if isinstance(value, list):
            return [moved(name, each) for each in value]
        if not isinstance(value, str) or value in built_in:
            return value
        if name in PLUGIN_OPTIONS:
            return _PLUGIN_FILE.sub(lambda file: locate(file[0]), value)
        if name == "served_model":
            several = [value] if os.path.lexists(ServedName.parse(value).model) else value.split("+")
            named = map(ServedName.parse, several)  # an axis joins its models in one text
            return "+".join(ServedName(alias, moved("model", model)).text for alias, model in named)
        return locate(value) if name in _PATHS else value

    return {name: moved(name, value) for name, value in values.items()}


def files_in(values: Mapping[str, Any]) -> list[str]:
    """Whatever in the options may name a file."""
    names: list[str] = []

    def note(name: str) -> str:
        names.append(name)
        return name

    with_paths(values, note)
    return names


class StoredPaths:
    """How the paths in these options are written in the folder."""

    def __init__(self, folder: str | os.PathLike[str], options: Iterable[Mapping[str, Any]]) -> None:
        self._relative = partial(relative, Path(folder).expanduser().resolve())
        self._rooted: dict[str, str] = {}
        for name in (name for values in options for name in files_in(values)):
            path = Path(name).expanduser()
            if path.is_absolute() or (_home().name in path.parts and os.path.lexists(path)):
                self._rooted[name] = self._rooted[str(path)] = self._relative(name)
        longest_first = "|".join(map(re.escape, sorted(self._rooted, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w./~])(?:{longest_first})(?![\w-])")

    def options(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return with_paths(values, self._relative)

    def summary(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        config = {"config": self.options(summary["config"])} if "config" in summary else {}
        return self.texts(dict(summary)) | config

    def texts(self, value: _Value) -> _Value:
        """With no absolute path, nor one through the user's home, in any name, label or message within."""
        return self._rewritten(value) if self._rooted else value

    def _rewritten(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(lambda path: self._rooted[path[0]], value)
        if isinstance(value, Mapping):
            return {self._rewritten(key): self._rewritten(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._rewritten, value))
        if isinstance(value, np.ndarray) and value.dtype == object:
            return np.frompyfunc(self._rewritten, 1, 1)(value)
        if isinstance(value, BaseModel):
            return value.model_copy(update=self._rewritten(dict(value)))
        return value


def relative(folder: Path, name: str) -> str:
    """It starts with a dot, which tells it from a name on the Hub. Where the way from the folder would lead
    through the user's name, it starts with ~ instead."""
    path = Path(name).expanduser()
    if not (path.is_absolute() or os.path.lexists(path)):
        return name
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name  # a link keeps its ending
    home = _home()
    if path.is_relative_to(home) and not folder.is_relative_to(home):
        return f"~/{path.relative_to(home).as_posix()}"
    if path.anchor != folder.anchor:  # another drive
        return f"./{path.name}"
    way = Path(os.path.relpath(path, folder)).as_posix()
    return way if way.partition("/")[0] in (".", "..") else f"./{way}"


def without_home(text: str) -> str:
    """For what format 1 stored as it was typed."""
    home = _home()
    return re.sub(rf"(?<![\w./~+]){re.escape(str(home))}(?=[/\\])", "~", text) if home.name else text


def _home() -> Path:
    return Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 - a user without a home is no error


def located(options: Mapping[str, Any], folder: Path, format_version: int) -> dict[str, Any]:
    """Stored options, with paths that hold in any working folder. Format 1 has them as they were typed."""

    def locate(name: str) -> str:
        is_relative = name.partition("/")[0] in (".", "..")
        return os.path.normpath(folder.resolve() / name) if is_relative else name

    return with_paths(options, locate) if format_version >= _FIRST_RELATIVE_FORMAT else dict(options)
