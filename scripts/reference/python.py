"""Every public name of the library."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import jsim
from reference.docstrings import Member, arguments, blocks, definition, doc_of, members, signature
from reference.markup import code, codes, fence, paragraph, table

_PLUGIN_GUIDE = Path(__file__).parents[2] / "docs" / "plugins.md"
_SIGNATURE_WIDTH = 80
_INTERNAL = {
    *("__init__", "add", "cells", "changes", "columns", "has_run", "own_notes", "ratio_columns", "records"),
    *("seeds_begun", "with_baseline", "with_seeds", "write"),
}
"""Members of results that have no underscore only because jsim's other packages use them."""


def page() -> Iterator[str]:
    yield "# Python API"
    yield paragraph(
        "These are the public names of [`jsim`](#jsim), [`jsim.plots`](#jsimplots) and "
        "[`jsim.plugin`](#jsimplugin). [Using jsim from Python](../library.md) is the guide. A function that "
        "takes `**options` takes those of [its command](commands.md), with underscores."
    )
    yield from _module("jsim", _is_for_users)
    yield from _module("jsim.plots", _is_for_users)
    yield from _module("jsim.plugin", _is_in_the_guide)


def _is_for_users(kind: type, member: Member) -> bool:
    return member.name not in _INTERNAL and (bool(member.doc) or member.name in vars(kind))


def _is_in_the_guide(kind: type, member: Member) -> bool:
    """Later releases keep only the members that the guide names in a section about their class."""
    for section in _PLUGIN_GUIDE.read_text(encoding="utf-8").split("\n## "):
        names = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", section))))
        if {kind.__name__, member.name} <= names:
            return True
    return False


def _module(name: str, is_shown: Callable[[type, Member], bool]) -> Iterator[str]:
    """Its functions, and then its classes."""
    module = import_module(name)
    yield f"## `{name}`"
    yield from blocks(module.__doc__, "python")
    things = {each: getattr(module, each) for each in module.__all__}
    defined = {each: thing for each, thing in things.items() if _is_defined_by_jsim(thing)}
    if others := [each for each in things if each not in defined]:
        yield f"Besides the functions and classes below, it has {codes(others)}."
    for each, thing in sorted(defined.items(), key=lambda item: inspect.isclass(item[1])):
        yield f"### `{name}.{each}`"
        if inspect.isclass(thing):
            yield from _doc(thing)
            yield from (_item(member) for member in members(thing).values() if is_shown(thing, member))
        else:
            yield fence(_call(thing), "python")
            yield from _doc(thing)


def _is_defined_by_jsim(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("jsim")


def _call(function: Any) -> str:
    text = _with_public_names(signature(definition(function)))
    if hasattr(function, "__signature__"):  # it takes its options as keywords
        return re.sub(r"\(.*\)", "(**options)", text)
    if len(text) <= _SIGNATURE_WIDTH:
        return text
    name, parameters, returns = re.split(r"(?<=\w)\(|\)(?= ->)", text)
    lines = re.split(r", (?=\*|\w+:)", parameters)
    return "\n".join([f"{name}(", *(f"    {line}," for line in lines), f"){returns}"])


def _with_public_names(text: str) -> str:
    """A figure takes the private base class of a result, which users know as the result itself."""
    for kind in (each for each in map(partial(getattr, jsim), jsim.__all__) if inspect.isclass(each)):
        text = re.sub(rf"\b{kind.__bases__[0].__name__}\b", kind.__name__, text)
    return text


def _doc(thing: Any) -> Iterator[str]:
    yield from blocks(doc_of(thing), "python")
    rows = [(code(name), text) for name, text in arguments(doc_of(thing)).items()]
    yield table(("argument", "meaning"), rows)


def _item(member: Member) -> str:
    text = textwrap.indent("\n\n".join(blocks(member.doc, "python")), "    ")
    return f"- {code(member.signature.removeprefix('self.'))}\n\n{text}".rstrip()
