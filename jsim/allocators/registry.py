"""Allocators by name, and the `NAME:key=value,...` form of `--alloc`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from jsim.allocators.base import Allocator, Setup
from jsim.allocators.jenga import Jenga
from jsim.allocators.paged import Paged
from jsim.errors import InputError, unknown
from jsim.units import MAX_TOKENS

ALLOCATORS: dict[str, Callable[..., Allocator]] = {"paged": Paged, "jenga": Jenga}

_SWITCHES = {"true": True, "false": False}


@dataclass(frozen=True)
class AllocatorSpec:
    name: str
    options: dict[str, int | bool]
    """Every option, defaults included."""

    @classmethod
    def parse(cls, text: str) -> "AllocatorSpec":
        name, _, settings = (part.strip() for part in text.partition(":"))
        if name not in ALLOCATORS:
            raise unknown("allocator", name, ALLOCATORS)
        parameters = inspect.signature(ALLOCATORS[name]).parameters.values()
        options = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
        for setting in filter(None, settings.split(",")):
            key, _, value = (part.strip() for part in setting.partition("="))
            if key not in options:
                raise unknown(f"{name} option", key, options)
            options[key] = _parse_like(options[key], value, f"{name}:{key}")
        return cls(name, options)

    def build(self, setup: Setup) -> Allocator:
        return ALLOCATORS[self.name](setup, **self.options)


def _parse_like(default: int | bool, text: str, what: str) -> int | bool:
    if isinstance(default, bool):
        if text.lower() not in _SWITCHES:
            raise InputError(f"{what} must be true or false, not {text!r}.")
        return _SWITCHES[text.lower()]
    if not (text.isdecimal() and float(text) <= MAX_TOKENS):
        raise InputError(f"{what} must be a whole number from 0 to {MAX_TOKENS:,}, not {text!r}.")
    return int(text)
