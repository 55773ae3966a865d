"""The digest of a class that has no file, as in a notebook."""

import dis
import hashlib
import inspect
import pickle
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any


def class_digest(plugin: type) -> str:
    """Of its code, and of the values, functions and classes that this refers to, as another cell may change
    those. Running the same cell again leaves it as it is. What is imported counts by its name alone."""
    modules = {base.__module__ for base in plugin.__mro__} - {"abc", "builtins"}
    own = {module for module in modules if not module.startswith("jsim.")}
    return hashlib.sha256(repr(_Outline(own).of(plugin)).encode()).hexdigest()


class _Outline:
    """An object as nested lists of text, with no address, file name or line number."""

    def __init__(self, modules: Set[str]) -> None:
        self._modules = modules
        self._within: set[int] = set()

    def of(self, value: object) -> object:
        if id(value) in self._within:
            return "..."
        self._within.add(id(value))
        outline = self._parts(value)
        self._within.remove(id(value))
        return outline

    def _parts(self, value: Any) -> object:
        match value:
            case None | str() | bytes() | int() | float():
                return repr(value)
            case list() | tuple():
                return list(map(self.of, value))
            case Set():
                return sorted(repr(self.of(each)) for each in value)
            case Mapping():
                return self.of(list(value.items()))
            case CodeType():
                return self.of((value.co_code, value.co_names, value.co_consts))
            case type() | FunctionType() if value.__module__ not in self._modules:
                return f"{value.__module__}.{value.__qualname__}"
            case type():
                return self.of((value.__name__, value.__bases__, _members(value)))
            case FunctionType():
                return self.of((value.__code__, value.__defaults__, value.__kwdefaults__, list(_used(value))))
            case property():
                return self.of(value.fget)
            case cached_property():
                return self.of(value.func)
            case staticmethod() | classmethod():
                return self.of(value.__func__)
        if hasattr(value, "__wrapped__"):
            return self.of(value.__wrapped__)
        if type(value).__module__ in self._modules and hasattr(value, "__dict__"):
            return self.of((type(value), vars(value)))
        with suppress(pickle.PicklingError, TypeError, AttributeError):  # such as an array
            return hashlib.sha256(pickle.dumps(value)).hexdigest()
        return value.__name__ if inspect.ismodule(value) else type(value).__qualname__


def _members(of: type) -> list[tuple[str, object]]:
    """Without what Python itself notes on a class. A copy that was sent elsewhere has its own order."""
    names = [name for name, each in vars(of).items() if not name.startswith("__") or callable(each)]
    return [(name, vars(of)[name]) for name in sorted(names)]


def _used(function: FunctionType) -> Iterator[object]:
    """What it takes from around it."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not set yet
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        names = (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
        yield from map(function.__globals__.get, names)
