"""Checked access to the fields of a parsed file, with errors that name the file and the field."""

import reprlib
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from jsim.errors import InputError, unknown


class Fields:
    def __init__(self, values: Mapping[str, Any], where: str) -> None:
        self._values = values
        self._where = where

    @classmethod
    def from_toml(cls, path: Path) -> "Fields":
        try:
            return cls(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def items(self) -> Iterable[tuple[str, Any]]:
        """Unchecked."""
        return self._values.items()

    def is_text(self, key: str) -> bool:
        return isinstance(self._values.get(key), str)

    def error(self, message: str) -> InputError:
        return InputError(f"{self._where}: {message}")

    def require_version(self, newest: int) -> None:
        if self.count("format_version", 1 << 30, default=1) > newest:
            raise self.error(f"this jsim reads format_version {newest} at most. Upgrade jsim.")

    def allow_only(self, known: Collection[str]) -> None:
        for key in self._values:
            if key not in known:
                raise self.error(str(unknown("field", key, known)))

    def count(self, key: str, most: int, default: int | None = None, least: int = 1) -> int:
        value = self._get(key, default)
        if type(value) is not int or not least <= value <= most:
            raise self.error(
                f"{key} must be a whole number from {least} to {most:,}, not {reprlib.repr(value)}."
            )
        return value

    def number(self, key: str, least: float, most: float, default: float | None = None) -> float:
        value = self._get(key, default)
        if not _is_within(value, least, most):
            raise self.error(f"{key} must be a number from {least:g} to {most:g}, not {reprlib.repr(value)}.")
        return cast(float, value)

    def numbers(self, key: str, least: float, most: float) -> list[float]:
        value = self._get(key, None)
        if not (isinstance(value, list) and value and all(_is_within(each, least, most) for each in value)):
            raise self.error(f"{key} must be a list of numbers from {least:g} to {most:g}.")
        return value

    def flag(self, key: str, default: bool) -> bool:
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise self.error(f"{key} must be true or false, not {value!r}.")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        value = self._get(key, default)
        if not isinstance(value, str):
            raise self.error(f"{key} must be text in quotes, not {value!r}.")
        return value

    def texts(self, key: str) -> list[str]:
        value = self._get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise self.error(f"{key} must be a list of texts in quotes.")
        return value

    def choice(self, key: str, known: Collection[str], default: str | None = None) -> str:
        value = self.text(key, default)
        if value not in known:
            raise self.error(str(unknown(key, value, known)))
        return value

    def table(self, key: str) -> "Fields":
        value = self._get(key, None)
        if not isinstance(value, dict):
            raise self.error(f"{key} must be a table of fields, not {value!r}.")
        return Fields(value, f"{self._where}, {key}")

    def tables(self, key: str, *, may_be_empty: bool = False) -> list["Fields"]:
        value = self._get(key, None)
        if (
            not isinstance(value, list)
            or not (value or may_be_empty)
            or not all(isinstance(item, dict) for item in value)
        ):
            raise self.error(f"{key} must be one or more [[{key}]] tables.")
        return [Fields(item, f"{self._where}, entry {n} of {key}") for n, item in enumerate(value, 1)]

    def _get(self, key: str, default: object) -> object:
        value = self._values[key] if key in self else default
        if value is None:
            raise self.error(f"{key} is missing.")
        return value


def _is_within(value: object, least: float, most: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and least <= value <= most
