"""The `jsim` command: options in, a library call, output."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Annotated, NoReturn

import typer

import jsim
from jsim.cli.menu import menu
from jsim.errors import file_errors

_HELP = """Simulate the KV cache of an LLM server, and see where every byte goes.

jsim run --workload arxivqa --alloc jenga
jsim compare --workload arxivqa --out runs/all
jsim report runs/all
jsim capacity --model ministral-8b --input-len 100000
jsim run --help
"""
_COMMANDS = {
    "Simulate": {"run": "runs"} | dict.fromkeys(("compare", "capacity", "search", "size"), "experiments"),
    "Experiment": dict.fromkeys(("sweep", "study", "plot", "report"), "experiments"),
    "Check against a server": {"replay": "replays"},
    "Prepare inputs": dict.fromkeys(("model", "trace", "profile", "fit"), "inputs"),
    "Test an allocator": {"check": "experiments", "gpu": "harness"},
}

app = menu("jsim", _HELP, _COMMANDS)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jsim {jsim.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # jsim does no linear algebra, and NumPy's BLAS would start a spinning thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it would search every installed package
    gc.set_threshold(1_000_000)  # a run makes few cycles, and a trace is many objects to search for them
    atexit.register(gc.freeze)  # nor need Python search them as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not be in the terminal's encoding
    logging.addLevelName(logging.INFO, "Note")
    logging.addLevelName(logging.WARNING, "Warning")
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("jsim").setLevel(logging.INFO)
    try:
        try:
            with file_errors():
                app(prog_name="jsim")
        finally:
            if sys.stdout:
                sys.stdout.flush()  # here, where a failure can still be told
    except jsim.InputError as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory. Try fewer requests, a smaller pool or a larger --block-size.")
    except OSError as error:
        sys.stdout = None  # or Python would try what is left in it again as it exits
        if isinstance(error, BrokenPipeError):  # its reader, such as head, has had enough
            sys.exit(1)
        _fail(f"input or output failed: {error.strerror or error}. Check where the output is sent.")


def _fail(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
