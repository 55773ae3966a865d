"""The one error that jsim raises on purpose, and what its messages are made of."""

import difflib
import reprlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_LONGEST_SHOWN = 250


class InputError(ValueError):
    """An option or a file that jsim cannot use. The message names the cause and the way out."""


def listed(names: Iterable[str], conjunction: str = "and", most: int | None = None) -> str:
    """As "a, b and c", with each name once. Those beyond the `most` are only counted."""
    distinct = list(dict.fromkeys(names))
    if most and len(distinct) > most:
        distinct[most:] = [f"{len(distinct) - most:,} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(distinct[:-1]), *distinct[-1:])))


def attributed(messages: Sequence[tuple[str, Collection[str]]]) -> Iterator[tuple[str, list[str]]]:
    """Given some names with their messages: each message once, and whose it is.

    That is left empty if it is everybody's, or if it begins with the name of its only owner.
    """
    for message in dict.fromkeys(each for _, own in messages for each in own):
        whose = [name for name, own in messages if message in own]
        is_clear = len(whose) == len(messages) or (len(whose) == 1 and message.startswith(f"{whose[0]} "))
        yield message, [] if is_clear else whose


def unknown(what: str, name: str, known: Iterable[str], likely: str | None = None) -> InputError:
    """The error for a misspelt name, suggesting the `likely` one, or else the nearest."""
    choices = sorted(known)
    nearest = [likely] if likely else difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f"Choices: {', '.join(choices)}." if choices else "There are none."
    return InputError(f"unknown {what} {name!r}.{hint} {listing}")


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Writes the place, such as a file, before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def file_errors() -> Iterator[None]:
    """A path that the system will not take, such as one that is too long, becomes an `InputError`."""
    try:
        yield
    except OSError as error:
        if not error.filename:
            raise
        name = str(error.filename)
        shown = name if len(name) < _LONGEST_SHOWN else reprlib.repr(name)
        raise InputError(f"cannot use {shown}: {error.strerror}.") from None


def expanded(name: str) -> Path:
    """With the home folder in place of `~`, or the error for a user who has none."""
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise InputError(f"{name} begins with no known user's home. Write ~/ or ./ before it.") from None
