"""The commands and their flags, as Typer has them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from typer.core import TyperGroup, TyperOption
from typer.main import get_command

from jsim.cli import app
from jsim.config.schema import Heading
from reference.markup import code, codes, table


class Flag(NamedTuple):
    names: tuple[str, ...]
    value: str
    default: str
    help: str
    heading: Heading


@cache
def all_commands() -> dict[str, Any]:
    """By the words that call each, such as `jsim trace stats`."""
    return dict(_under("jsim", get_command(app)))


def _under(path: str, command: Any) -> Iterator[tuple[str, Any]]:
    yield path, command
    if isinstance(command, TyperGroup):
        group: Any = command
        for name in group.list_commands(None):
            yield from _under(f"{path} {name}", group.get_command(None, name))


def flags_of(command: Any) -> list[Flag]:
    """In the order of `--help`."""
    flags = [_flag(each) for each in command.params if isinstance(each, TyperOption)]
    return sorted(flags, key=lambda flag: list(Heading).index(flag.heading))


def _flag(option: TyperOption) -> Flag:
    text, _, default = (option.help or "").partition("  [default: ")
    return Flag(
        (*option.opts, *option.secondary_opts),
        "" if option.is_flag else option.metavar or "",
        default.removesuffix("]"),
        text,
        Heading(option.rich_help_panel or Heading.OWN),
    )


@cache
def shared_flags() -> dict[Heading, list[Flag]]:
    """By heading, those that several commands have. Of a flag with several help texts, the commonest."""
    counts = Counter(flag for command in all_commands().values() for flag in flags_of(command))
    commonest = {flag.names: flag for flag in sorted(counts, key=counts.__getitem__)}
    shared = [flag for flag, count in counts.items() if count > 1 and commonest[flag.names] == flag]
    headings = [each for each in Heading if each not in (Heading.OWN, Heading.ALLOCATOR, Heading.OUTPUT)]
    return {heading: [flag for flag in shared if flag.heading == heading] for heading in headings}


def flags_table(flags: Iterable[Flag]) -> str:
    rows = [
        (codes(f"{name} {each.value}".strip() for name in each.names), _default(each), each.help)
        for each in flags
    ]
    return table(("option", "default", "meaning"), rows)


def _default(flag: Flag) -> str:
    return flag.default and (code(flag.default) if flag.value else "on")
