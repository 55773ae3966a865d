"""The table of a class's settings: its keyword-only arguments, or the fields of a table in a file."""

import dataclasses
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from jsim.config.settings import keywords, write_value
from reference.docstrings import arguments, doc_of, members, with_links
from reference.markup import code, table

_WORDS = {bool: "`true` or `false`", int: "a whole number", float: "a number", str: "a name"}


def settings_table(owner: Any, **names: str) -> str:
    """Of those that are typed as `key=value`. `names` are the defaults of those that name a class."""
    meanings, parameters = _meanings(owner), keywords(owner)
    parameters |= {key: parameters[key].replace(annotation=str, default=name) for key, name in names.items()}
    rows = [
        (code(key), _values(each.annotation), shown(each.default), meanings.get(key, ""))
        for key, each in parameters.items()
    ]
    return table(("setting", "values", "default", "meaning"), rows)


def fields_table(owner: Any) -> str:
    """Of a pydantic model or a dataclass that a table of a TOML file is read into."""
    meanings = _meanings(owner)
    rows = [(code(name), default, meanings.get(name, "")) for name, default in _defaults(owner).items()]
    return table(("key", "default", "meaning"), rows)


def shown(value: object) -> str:
    """As a user would type it. What cannot be typed, such as None, is left blank."""
    return code(write_value(value)) if isinstance(value, int | float | str) and value != "" else ""


def _meanings(owner: Any) -> Mapping[str, str]:
    fields = {name: each.doc for name, each in members(owner).items()} if isinstance(owner, type) else {}
    return {name: with_links(text) for name, text in (fields | arguments(doc_of(owner))).items()}


def _defaults(owner: Any) -> dict[str, str]:
    if issubclass(owner, BaseModel):
        return {
            name: "required" if each.is_required() else shown(each.default)
            for name, each in owner.model_fields.items()
        }
    return {
        each.name: "required" if each.default is each.default_factory else shown(each.default)
        for each in dataclasses.fields(owner)
    }


def _values(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_values(each) for each in parts if each is not NoneType)
    if origin is Literal:
        return " or ".join(map(code, parts))
    if origin in (list, tuple):
        return "numbers joined by colons"
    return _values(parts[0]) if origin is Annotated else _WORDS[hint]
