"""The `jsim` command: options in, a library call, output."""

import gc
import inspect
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import jsim
from jsim.options import Option, Options, RunOptions, describe

Command = Callable[..., None]

# Plain help, because Rich's tables cut the long flags short in 80 columns.
app = typer.Typer(
    rich_markup_mode=None, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _with_options(options: type[Options]) -> Callable[[Command], Command]:
    """Give a command that takes `**options` a flag for each field."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is each.KEYWORD_ONLY]
        parameters = [*map(_parameter, describe(options)), *own]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    about = option.about
    flag = typer.Option(help=about.help, metavar=about.metavar)
    kind = str if str in option.types else option.types[0]
    annotation: Any = Annotated[kind | None if option.default is None else kind, flag]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation
    )


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jsim {jsim.__version__}")
        raise typer.Exit


@app.callback()
def _jsim(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Simulate the KV cache of an LLM server, and see where every byte goes."""


@app.command("run")
@_with_options(RunOptions)
def _run(
    *,
    json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    **options: Any,
) -> None:
    """Serve a workload or a trace with one allocator."""
    result = jsim.run(**options)
    if json:
        from jsim.results.files import to_json

        print(to_json(result.summary))
    else:
        from rich.console import Console

        Console(highlight=False).print(result)


def main() -> None:
    # jsim does no linear algebra, and NumPy's BLAS would start a spinning thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # a run makes few cycles, and a trace is many objects to search for them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not be in the terminal's encoding
    logging.basicConfig(format="Warning: %(message)s")
    try:
        app(prog_name="jsim")
    except jsim.InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
