"""What `--served-model` takes: `MODEL`, or `ALIAS=MODEL`."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, ValidationInfo

from jsim.config.schema import AS_LIST, Name, OrObject
from jsim.config.validation import FROM_TEXT, checked_as
from jsim.errors import InputError, expanded

_AND = "+"
"""Between several models in one text, as a sweep's axis needs them."""


class ServedName(NamedTuple):
    alias: str | None
    model: str

    @classmethod
    def parse(cls, text: str) -> Self:
        alias, equals, model = text.partition("=")
        if not equals or _is_path(text):
            return cls(None, text)
        if not (alias.strip() and model.strip()):
            raise InputError(f"{text!r} is neither MODEL nor ALIAS=MODEL.")
        return cls(alias.strip(), model.strip())

    @property
    def text(self) -> str:
        return f"{self.alias}={self.model}" if self.alias else self.model


def _is_path(text: str) -> bool:
    """A file's name may have an = or a + in it."""
    return os.path.lexists(expanded(text))


def _one_by_one(texts: list[str], info: ValidationInfo) -> list[str] | str:
    """What was typed for an axis stays one text."""
    several = [
        [text] if _is_path(ServedName.parse(text).model) else list(map(str.strip, text.split(_AND)))
        for text in texts
    ]
    names = [ServedName.parse(each).text for some in several for each in some]
    if not names or "" in names:
        raise InputError("a model's name is missing.")
    return _AND.join(names) if info.context == FROM_TEXT else names


_Model = str | os.PathLike[str]
ServedModels = OrObject[
    Annotated[_Model | Sequence[_Model], checked_as(list[Name]), AS_LIST, AfterValidator(_one_by_one)] | None,
    Sequence[_Model | Mapping[str, Any]],
]
