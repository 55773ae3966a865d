"""Reading a small file that is parsed whole, within the limits that keep a wrong or hostile one harmless."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jsim.config.limits import MAX_NESTING
from jsim.config.validation import Count, validated
from jsim.errors import InputError
from jsim.units import format_bytes

MAX_FILE_BYTES = 1 << 24

_MOST_BITS = 1000  # a float holds it, and Python will print it
_TOO_DEEP = f"it is nested over {MAX_NESTING} deep"
# tomllib takes time and memory in the square of a key's parts.
_LONG_KEY = re.compile(rf"""^[ \t\[]*+(?:[\w"' \t-]++\.){{{MAX_NESTING}}}""", re.MULTILINE)


def load_toml(path: Path, newest_version: int) -> dict[str, Any]:
    """All but its `format_version`."""
    content = read_small(path)
    try:
        if _LONG_KEY.search(text := content.decode("utf-8-sig")):
            raise ValueError(_TOO_DEEP)
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None
    require_tame(values, path)
    if validated(Count, values.pop("format_version", 1), str(path), "format_version") > newest_version:
        raise InputError(f"{path}: this jsim reads format_version {newest_version} at most. Upgrade jsim.")
    return values


def read_small(path: Path) -> bytes:
    """A file named by mistake, such as a model's weights, is not read through."""
    content = bytearray()
    try:
        with path.open("rb") as file:
            while len(content) <= MAX_FILE_BYTES and (piece := file.read1()):
                content += piece
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over {format_bytes(MAX_FILE_BYTES)}, the limit for a TOML file or a config. "
            "Check that it is the file that you meant."
        )
    return bytes(content)


def require_tame(values: Mapping[str, Any], where: Path | str) -> None:
    """Of a parsed file, so that any later check can walk and show its values."""
    level: list[Any] = [values]
    for _ in range(MAX_NESTING):
        items = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
        if any(type(item) is int and item.bit_length() > _MOST_BITS for item in items):
            raise InputError(f"{where}: a number in it is too large to read.")
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return
    raise InputError(f"{where}: {_TOO_DEEP}.")
