"""Finding a class by name: built in, given to a call, registered, in a file, or from an installed package."""

import hashlib
import inspect
import pkgutil
import re
import sys
import traceback
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from jsim.config.in_memory import in_memory
from jsim.config.settings import defaults_of, keywords, read_settings
from jsim.errors import InputError, expanded, unknown

_Base = TypeVar("_Base")

SUFFIX = ".py"
MODULE_PREFIX = "jsim_plugin_"


class Catalog(Generic[_Base]):
    def __init__(self, what: str, base: type, entry_points: str, built_in: Mapping[str, str]) -> None:
        """`built_in` has each class as `module:name`, so that a run imports only the one that it uses."""
        self.built_in = built_in
        self.base = base
        self._what = what
        self._entry_points = entry_points
        self._classes: dict[str, type[_Base]] = {}

    def register(self, name: str, plugin: type[_Base]) -> None:
        if name in self.built_in or not name.replace("-", "_").isidentifier():
            raise InputError(f"no {self._what} can be named {name!r}: it is built in, or is not one word.")
        self._classes[name] = self._checked(plugin, name)

    def find(self, name: str) -> type[_Base]:
        if name in self.built_in:
            return cast(type[_Base], pkgutil.resolve_name(self.built_in[name]))
        if given := in_memory(name):
            return self._checked(given.value, name)
        if name in self._classes:
            return self._classes[name]
        if name.endswith(SUFFIX):
            return self._from_file(expanded(name))
        from importlib.metadata import entry_points  # searching the installed packages takes a while

        installed = entry_points(group=self._entry_points)
        if name not in installed.names:
            raise unknown(self._what, name, {*self.built_in, *self._classes, *installed.names})
        try:
            plugin = installed[name].load()
        except Exception as error:
            raise InputError(f"the installed {self._what} {name!r} cannot be loaded: {error!r}.") from error
        return self._checked(plugin, name)

    def _from_file(self, path: Path) -> type[_Base]:
        module = _run_file(path)
        own: list[Any] = [
            each
            for each in dict.fromkeys(each for each in vars(module).values() if inspect.isclass(each))
            if issubclass(each, self.base) and each.__module__ == module.__name__
        ]
        last = [
            each for each in own if not any(other is not each and issubclass(other, each) for other in own)
        ]
        if len(last) != 1:
            found = ", ".join(each.__name__ for each in last) or "none"
            raise InputError(f"{path} must define one {self.base.__name__}; it has {found}.")
        return self._checked(last[0], str(path))

    def _checked(self, plugin: type[_Base], name: str) -> type[_Base]:
        if not (inspect.isclass(plugin) and issubclass(plugin, self.base)):
            raise InputError(f"{name} is not a subclass of jsim.plugin.{self.base.__name__}.")
        if missing := sorted(getattr(plugin, "__abstractmethods__", ())):
            raise InputError(f"{name} lacks the methods {', '.join(missing)}.")
        return plugin


@dataclass(frozen=True)
class PluginSpec(Generic[_Base]):
    """What `NAME:key=value,...` names, where a class takes nothing but options. Calling it makes one."""

    catalog: ClassVar[Catalog[Any]]
    checked: ClassVar[type]
    """Made of the name and an instance of a plug-in, so that its slips are errors and not wrong results."""

    name: str
    plugin: type[_Base]
    options: Mapping[str, Any]
    digests: Mapping[str, str]
    asked: Collection[str]
    """The options that were given."""

    @classmethod
    def parse(cls, text: str) -> Self:
        name, settings = split_settings(text)
        parameters = keywords(plugin := cls.catalog.find(name))
        options = defaults_of(parameters, name) | (asked := read_settings(settings, parameters, name))
        try:
            inspect.signature(plugin).bind(**options)
        except TypeError as error:
            raise InputError(f"{name} cannot be made: {error}. Its options must be keyword-only.") from None
        return cls(name, plugin, options, digests(name), tuple(asked))

    def __call__(self) -> _Base:
        made = self.plugin(**self.options)
        return made if self.name in self.catalog.built_in else self.checked(self.name, made)

    def describe(self) -> dict[str, Any]:
        """For a result."""
        described = {"name": self.name, "options": self.options}
        return described | {"sha256": self.digests} if self.digests else described


def digests(name: str) -> dict[str, str]:
    """By its name, that of a plug-in's file or class, so that a result says which version of it ran."""
    if given := in_memory(name):
        return {name: given.sha256}
    return {name: hashlib.sha256(_read(expanded(name))).hexdigest()} if name.endswith(SUFFIX) else {}


def split_settings(text: str) -> tuple[str, str]:
    """The name and the settings. A file's path may hold any of the marks that part them."""
    name, _, settings = (text := text.strip()).partition(":")
    is_path = not name.strip().replace("-", "_").isidentifier() or settings.startswith(("/", "\\"))
    if is_path and (match := re.fullmatch(rf"(.*?{re.escape(SUFFIX)})(?::(.*))?", text, re.DOTALL)):
        return match[1], match[2] or ""
    return name.strip(), settings


def split_label(text: str) -> tuple[str, str]:
    """An allocator's text without its `label=`, and what tables and figures call it.

    A label may hold commas. It ends where another setting begins.
    """
    name, settings = split_settings(text)
    kept, labels = [], []
    for setting in re.split(r",(?=\s*\w+\s*=)", settings):
        key, _, value = setting.partition("=")
        labels.append(value.strip()) if key.strip() == "label" else kept.append(setting)
    if not labels:
        return text, text
    if len(labels) > 1 or not labels[0]:
        raise InputError(f"{name} takes one label, which is not empty.")
    return f"{name}:{','.join(kept)}" if kept else name, labels[0]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def _run_file(path: Path) -> ModuleType:
    """Afresh each time, so that an edit shows without a restart."""
    source = _read(path)
    module = ModuleType(f"{MODULE_PREFIX}{hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    return module
