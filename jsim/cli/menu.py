"""A group of commands, of which only the one that is asked for is imported."""

from collections.abc import Mapping
from importlib import import_module

import click

from jsim.cli.help import WithExamples
from jsim.errors import unknown


class Menu(WithExamples, click.Group):
    def __init__(self, name: str, text: str, sections: Mapping[str, Mapping[str, str]]) -> None:
        """Under each heading, `sections` has the commands and the module here that defines each."""
        super().__init__(name, text)
        self._sections = sections
        self._homes = {name: home for section in sections.values() for name, home in section.items()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._homes)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self._homes:
            ctx.fail(str(unknown("command", cmd_name, self._homes)))
        found: click.Command = getattr(import_module(f"jsim.cli.{self._homes[cmd_name]}"), cmd_name)
        return found

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self._homes))
        for heading, names in self._sections.items():
            lines = (self.get_command(ctx, name).get_short_help_str(limit=80) for name in names)
            with formatter.section(heading):
                formatter.write_dl(list(zip((name.ljust(width) for name in names), lines, strict=True)))
