"""The options that a result stores, as they are passed to repeat it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jsim.results.flat import Summary
from jsim.results.paths import located

_FIRST_WITH_A_RELEASE = 2


def restored(options: Mapping[str, Any], folder: Path, format_version: int) -> dict[str, Any]:
    return unstated(format_version) | located(options, folder, format_version)


def all_restored(stored: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Of a result that holds several runs, as its JSON has it."""
    return with_options(stored, lambda options: restored(options, folder, stored["format_version"]))


def with_options(result: Mapping[str, Any], convert: Callable[[Summary], Summary]) -> dict[str, Any]:
    """With its own `options` converted, and the `config` of each run within it."""

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: (convert if key == "config" and isinstance(each, dict) else within)(each)
                for key, each in value.items()
            }
        return list(map(within, value)) if isinstance(value, list) else value

    return {**within(dict(result)), "options": convert(result["options"])}


def unstated(format_version: int) -> dict[str, Any]:
    """What jsim did when it wrote that format, and had no option for."""
    return {"async_scheduling": False} if format_version < _FIRST_WITH_A_RELEASE else {}
