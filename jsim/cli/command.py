"""From a function and a set of options to a Typer command."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, Signature
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Union, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperOption

from jsim.cli.menu import SETTINGS, WithExamples, help_of
from jsim.config.schema import Heading, Option, OptionSet, options_of
from jsim.errors import InputError

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

_log = logging.getLogger("jsim")

_METAVARS = {int: "N", float: "X"}
_COMPARED = ("alloc", "router")
"""The options that `jsim compare` takes several of."""
_NO_AXES = (Heading.OWN, Heading.WORKERS, Heading.OUTPUT)


class Output(NamedTuple):
    """What a command's function returns."""

    data: object
    """For `--json`."""
    view: object
    """Text, or what Rich can print."""
    passed: bool = True
    """Or else the exit status is 1."""


def command(
    options: type[OptionSet], argument: str = "", **switches: str
) -> Callable[[Callable[..., Output | None]], Callable[[], typer.Typer]]:
    """A decorator for a function of the options that were given, whose docstring is the help.

    `argument` is the option that stands without a flag, as in the usage line: `FOLDER`, `[FILE]`, `FILES...`.
    `switches` are the command's own, with their help. The command is built only when its menu asks for it.
    """
    return lambda function: partial(_app, function, options, argument, {"json": "Print JSON.", **switches})


def _app(
    function: Callable[..., Output | None], options: type[OptionSet], argument: str, switches: dict[str, str]
) -> typer.Typer:
    def call(*, json: bool, **values: Any) -> None:
        """The defaults are left to the library, as a sweep's file may replace them."""
        if output := function(**{name: value for name, value in values.items() if value is not None}):
            _print(output, json=json)
            raise typer.Exit(0 if output.passed else 1)

    parameters = {name: _flag(option) for name, option in options_of(options).items()}
    for name, text in switches.items():
        parameters[name] = bool, typer.Option(False, f"--{name}", help=text, rich_help_panel=Heading.OUTPUT)
    if name := argument.strip("[]."):
        kind = list[str] if argument.endswith("...") else str
        parameters[name.lower()] = (
            kind,
            typer.Argument(None if "[" in argument else ..., metavar=argument.strip("[]")),
        )
    vars(call)["__signature__"] = Signature(
        [
            Parameter(name, Parameter.KEYWORD_ONLY, annotation=hint, default=info)
            for name, (hint, info) in parameters.items()
        ]
    )
    app = typer.Typer(**SETTINGS)
    app.command(function.__name__, cls=_UnderHeadings, **help_of(function.__doc__ or ""))(call)
    return app


def _flag(option: Option) -> tuple[Any, Any]:
    """The annotation and the default that declare it to Typer."""
    types = _types_in(option.hint)
    kind = list[str] if Sequence in types else str if str in types else types[0]
    flag, default = option.flag, option.default
    if kind is bool:
        flag, default = f"{flag}/--no-{flag[2:]}", flag[2:] if default else None
    return kind, typer.Option(
        None,
        flag,
        *filter(None, [option.alias]),
        help=option.help if default is None else f"{option.help}  [default: {default}]",
        parser=partial(_number, kind) if kind in _METAVARS else None,
        metavar=option.metavar or _METAVARS.get(kind, "NAME"),
        rich_help_panel=option.heading,
    )


def _number(kind: type, text: str) -> object:
    """Other text is left to the option's own check, whose message has the range and the value."""
    try:
        return kind(text)
    except ValueError:
        return text


def _types_in(hint: Any) -> list[Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return [each for member in arguments for each in _types_in(member)]
    return _types_in(arguments[0]) if origin is Annotated else [origin or hint]


class _UnderHeadings(WithExamples, TyperCommand):
    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        """vLLM's `--goodput` takes several words, and one of Click's options takes a fixed number."""
        words: list[str] = []
        for word in args:
            if words[-2:-1] == ["--goodput"] and re.fullmatch(r"\w\w+:[^/\\]*", word):
                words.append("--goodput")
            words.append(word)
        given, _, in_order = self.make_parser(ctx).parse_args(list(words))
        if "help" not in given:
            for each, times in Counter(in_order).items():
                if times > 1 and isinstance(each, TyperOption) and not (each.multiple or each.is_flag):
                    _object_to_repeating(each, given[str(each.name)], ctx.command_path)
            # Typer builds a validator for each flag, given or not. A command is built for one call only.
            self.params = [each for each in self.params if each.name in given or each.required]
        return super().parse_args(ctx, words)

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        flags = [each for each in self.get_params(ctx) if isinstance(each, TyperOption)]
        for heading in Heading:
            rows = [
                each.get_help_record(ctx)
                for each in flags
                if (each.rich_help_panel or Heading.OWN) == heading
            ]
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(list(filter(None, rows)))


def _object_to_repeating(option: TyperOption, last: str, command: str) -> None:
    """Click takes the last value, with which a script may override its own. But a user may expect each."""
    flag = option.opts[0]
    if option.name in _COMPARED:
        raise InputError(f"{command} takes one {flag}. Run it once for each, or use jsim compare.")
    hint = "" if option.rich_help_panel in _NO_AXES else " A sweep or jsim size can --vary it."
    _log.warning("%s is given more than once, and only the last counts: %s.%s", flag, last, hint)


def _print(output: Output, *, json: bool) -> None:
    if json:
        from jsim.results.json_files import to_json

        print(to_json(output.data))
    elif isinstance(output.view, str):
        print(output.view)
    else:
        from rich.console import Console

        Console(highlight=False).print(output.view)
