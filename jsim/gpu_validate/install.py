"""Saying what to install. This module imports nothing that may be missing."""

from importlib.util import find_spec

from jsim.errors import InputError

EXTRA = "pip install 'jenga-sim[gpu]', or in a clone pip install '.[gpu]'"


def require(module: str, purpose: str) -> None:
    """`module` is a top-level one."""
    if find_spec(module) is None:
        raise InputError(f"{purpose} needs {module}, which is not installed: {EXTRA}.")
