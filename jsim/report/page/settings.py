"""A page's settings: those that its command names, and then all others."""

from collections.abc import Sequence

from jsim.config.commands import Options
from jsim.config.schema import flag_of, options_of
from jsim.report.captions import values_in_words
from jsim.report.page.command import Command
from jsim.results.flat import Summary
from jsim.results.sweep import value_text

Settings = dict[str, list[str]]


def settings_of(command: Command, runs: Sequence[Summary]) -> tuple[Settings, Settings]:
    """Each by its flag. One that has no value in any run is left out."""
    chosen = {
        flag_of(name): [value_text(name, each) for each in command.values(name)]
        for name in command.options
        if name != "out"
    }
    others = {
        option.flag: [run["config"].get(name) for run in runs if "config" in run]
        for name, option in options_of(Options).items()
        if name not in command.options
    }
    return chosen, {
        flag: [values_in_words(values)]
        for flag, values in others.items()
        if any(x is not None for x in values)
    }
