"""Inputs that are objects and not files: a DataFrame, a dictionary or a class.

A call gives each a name, by which it is found for as long as the call lasts. So options hold only text, and
are stored, compared and varied in one way. A stored name finds nothing later, and so never the wrong thing.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

from jsim.errors import InputError

_SHOWN_DIGITS = 12
_OF_DATA = re.compile(rf"<.+ [0-9a-f]{{{_SHOWN_DIGITS}}}>").fullmatch


class InMemory(NamedTuple):
    value: Any
    sha256: str

    def name(self, title: str) -> str:
        """Of data, which unlike a class has no name that tells it from other data: `<chats 3fa2b1c40d9e>`."""
        plain = re.sub(r"[^\w. -]", "_", title)
        return f"<{plain} {self.sha256[:_SHOWN_DIGITS]}>"


_named: ContextVar[Mapping[str, InMemory]] = ContextVar("named", default=MappingProxyType({}))


@contextmanager
def known_as(objects: Mapping[str, InMemory]) -> Iterator[None]:
    before = _named.set({**_named.get(), **objects})
    try:
        yield
    finally:
        _named.reset(before)


def in_memory(name: str) -> InMemory | None:
    """None for the name of anything else, such as a file."""
    if (found := _named.get().get(name)) is None and _OF_DATA(name):
        raise InputError(
            f"{name} was an object in Python, of which only the name and the digest were kept. Pass the "
            "object again in place of its name."
        )
    return found
