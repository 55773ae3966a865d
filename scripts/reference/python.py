"""Every public name of the library."""

import inspect
import re
import textwrap
from collections.abc import Collection, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from reference.docstrings import Member, arguments, blocks, definition, doc_of, members, signature
from reference.markup import code, codes, fence, paragraph, table

_PLUGIN_GUIDE = Path(__file__).parents[2] / "docs" / "plugins.md"


def page() -> Iterator[str]:
    yield "# Python API"
    yield paragraph(
        "These are the public names of [`jsim`](#jsim), [`jsim.plots`](#jsimplots) and "
        "[`jsim.plugin`](#jsimplugin). [The library](../library.md) shows how to use them."
    )
    yield from _module("jsim")
    yield from _module("jsim.plots")
    # A plug-in's base classes have further members, which only jsim's own subclasses may rely on.
    named = re.findall(r"`([^`\n]+)`", _PLUGIN_GUIDE.read_text(encoding="utf-8"))
    yield from _module("jsim.plugin", only=set(re.findall(r"\w+", " ".join(named))))


def _module(name: str, only: Collection[str] | None = None) -> Iterator[str]:
    """Its functions, and then its classes. `only` are the members of classes to show."""
    module = import_module(name)
    yield f"## `{name}`"
    yield from blocks(module.__doc__, "python")
    things = {each: getattr(module, each) for each in module.__all__}
    defined = {each: thing for each, thing in things.items() if _is_defined_by_jsim(thing)}
    if others := [each for each in things if each not in defined]:
        yield f"Besides the functions and classes below, it has {codes(others)}."
    for each, thing in sorted(defined.items(), key=lambda item: inspect.isclass(item[1])):
        yield f"### `{name}.{each}`"
        yield from _class(thing, only) if inspect.isclass(thing) else _function(thing)


def _is_defined_by_jsim(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("jsim")


def _function(function: Any) -> Iterator[str]:
    text = signature(definition(function))
    if hasattr(function, "__signature__"):  # it takes its options as keywords
        text = re.sub(r"\(.*\)", "(**options)", text)
    yield fence(textwrap.fill(text, 100, subsequent_indent="    "), "python")
    yield from _doc(function)


def _class(kind: type, only: Collection[str] | None) -> Iterator[str]:
    yield from _doc(kind)
    yield from (_item(each) for name, each in members(kind).items() if only is None or name in only)


def _doc(thing: Any) -> Iterator[str]:
    yield from blocks(doc_of(thing), "python")
    yield table(
        ("argument", "meaning"), [(code(name), text) for name, text in arguments(doc_of(thing)).items()]
    )


def _item(member: Member) -> str:
    text = textwrap.indent("\n\n".join(blocks(member.doc)), "    ")
    return f"- {code(member.signature.removeprefix('self.'))}" + (f"\n\n{text}" if text else "")
