"""Each command, with its examples and its options."""

from collections.abc import Iterator
from typing import Any

from reference.cli import all_commands, flags_of, flags_table, shared_flags
from reference.docstrings import blocks, summary
from reference.markup import anchor, codes, fence, paragraph, table


def page() -> Iterator[str]:
    yield "# Commands"
    yield paragraph(
        "`jsim COMMAND --help` prints the same in a terminal. The options that several commands share are "
        "explained once, in [Options](options.md). Bad input ends a command with a message and exit status 2."
    )
    commands = {path: command for path, command in all_commands().items() if path != "jsim"}
    yield table(
        ("command", "what it does"),
        [(f"[`{path}`](#{anchor(path)})", summary(command.help)) for path, command in commands.items()],
    )
    for path, command in commands.items():
        yield f"{'#' * len(path.split())} `{path}`"
        yield from blocks(command.help)
        yield fence(command.epilog, "sh")
        yield from _options(command)


def _options(command: Any) -> Iterator[str]:
    flags, lines = flags_of(command), []
    for heading, shared in shared_flags().items():
        if taken := [flag for flag in shared if flag in flags]:
            lacking = [flag for flag in shared if flag not in flags]
            if len(lacking) >= len(taken):
                which = codes(flag.names[0] for flag in taken)
            else:
                which = f"all but {codes(flag.names[0] for flag in lacking)}" if lacking else "all"
            lines.append(f"- [{heading}](options.md#{anchor(heading)}): {which}")
    yield flags_table(flag for flag in flags if flag not in shared_flags().get(flag.heading, ()))
    if lines:
        yield "It also takes these shared options:"
        yield "\n".join(lines)
