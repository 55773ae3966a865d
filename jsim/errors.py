"""The one error that jsim raises on purpose."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """An option or a file that jsim cannot use. The message names the cause and the way out."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, suggesting the nearest."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f"Choices: {', '.join(choices)}." if choices else "There are none."
    return InputError(f"unknown {what} {name!r}.{hint} {listing}")


def expanded(name: str) -> Path:
    """With the home folder in place of `~`, or the error for a user who has none."""
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise InputError(f"{name} begins with no known user's home. Write ~/ or ./ before it.") from None
