"""What the source says of a function, a class and its members.

Signatures come from the source, as the text of an evaluated annotation differs between versions of libraries.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple

from reference.markup import fence, paragraph


class Member(NamedTuple):
    name: str
    signature: str
    doc: str


def blocks(doc: str | None, language: str = "text") -> Iterator[str]:
    """A docstring as Markdown, but for its `Args`. What is indented is a picture, or code in the language."""
    for part in _parts(doc):
        heading, _, body = part.partition("\n")
        if part.startswith(" "):
            yield fence(textwrap.dedent(part), language)
        elif heading == "Raises:":
            yield from (paragraph(f"Raises `{name}`: {text}") for name, text in _entries(body))
        elif re.match(r"1\. |- ", part):
            yield part
        elif heading != "Args:":
            yield paragraph(with_links(part))


def summary(doc: str | None) -> str:
    """Its first paragraph."""
    return with_links(next(iter(_parts(doc)), ""))


def arguments(doc: str | None) -> dict[str, str]:
    """What its `Args` say of each."""
    bodies = (part.partition("\n")[2] for part in _parts(doc) if part.startswith("Args:\n"))
    return {name: text for body in bodies for names, text in _entries(body) for name in names.split(", ")}


def with_links(text: str) -> str:
    """To the pages that it names."""
    return re.sub(r"\bdocs/([\w/-]+\.md)", r"[\g<0>](../\1)", text)


def _parts(doc: str | None) -> list[str]:
    """Its paragraphs. A blank line does not end an indented one."""
    text = inspect.cleandoc(doc or "") + "\n"
    return [part.rstrip() for part in re.findall(r"(?: .*\n\n?)+|(?:.+\n)+", text)]


def _entries(body: str) -> list[tuple[str, str]]:
    return re.findall(r"^ {4}(\w[\w, ]*): (.*(?:\n {5,}.*)*)", body, re.MULTILINE)


@cache
def definition(thing: Any) -> Any:
    """Of a function or a class at the top of its module."""
    return next(node for node in _module(thing.__module__) if getattr(node, "name", "") == thing.__name__)


@cache
def _module(name: str) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(import_module(name))).body


def doc_of(thing: Any) -> str:
    """Its own docstring: none that it inherits, or that a dataclass makes up."""
    return ast.get_docstring(definition(thing)) or ""


def signature(node: ast.FunctionDef) -> str:
    parameters = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args))
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    text = re.sub(r"(?<=[:>] )'([^']+)'", r"\1", f"{node.name}({parameters}){returns}")
    return re.sub(r"(?<=\S)=", " = ", text)


def members(kind: type) -> dict[str, Member]:
    """Its constructor and its public members, with those that it inherits from classes of jsim's."""
    found: dict[str, Member] = {}
    for base in (each for each in reversed(kind.__mro__) if each.__module__.startswith("jsim.")):
        for member in _members_in(definition(base).body):
            inherited = found.get(member.name, member)
            found[member.name] = member._replace(doc=member.doc or inherited.doc)
    return {name: member for name, member in found.items() if not re.match(r"_(?!_init__)", name)}


def _members_in(body: list[ast.stmt]) -> Iterator[Member]:
    for node, following in pairwise([*body, ast.Pass()]):
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            yield Member(node.name, signature(node), ast.get_docstring(node) or "")
            yield from (each for each in _members_in(node.body) if each.signature.startswith("self."))
        elif isinstance(node, ast.FunctionDef):
            is_property = any(ast.unparse(each).endswith("property") for each in node.decorator_list)
            text = signature(node).replace("() ->", ":") if is_property else signature(node)
            yield Member(node.name, text, ast.get_docstring(node) or "")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield from _attributes(node, following)


def _attributes(node: ast.Assign | ast.AnnAssign, following: ast.stmt) -> Iterator[Member]:
    """An attribute's docstring is the text that follows its assignment."""
    doc = ast.get_docstring(ast.Module([following], [])) or ""
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    hint = f": {ast.unparse(node.annotation)}".replace("'", "") if isinstance(node, ast.AnnAssign) else ""
    for name in re.findall(r"[\w.]+", " ".join(map(ast.unparse, targets))):
        yield Member(name.removeprefix("self."), name + hint, doc)
