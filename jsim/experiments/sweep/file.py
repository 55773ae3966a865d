"""A sweep as a TOML file: its options by name, and a `[vary]` table. Paths count from the file's folder."""

import os
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jsim.config.axis_names import column_of
from jsim.config.experiments import SweepOptions
from jsim.config.files import load_toml
from jsim.config.launch.options import SOURCES
from jsim.config.schema import options_of
from jsim.config.validation import validated, with_known_keys
from jsim.errors import InputError, errors_in
from jsim.experiments.sweep.axes import cases_without, named_values
from jsim.results.paths import DEFAULT, StoredPaths, with_paths

FORMAT_VERSION = 1

_OPTIONS = {name: option for name, option in options_of(SweepOptions).items() if name != "file"}


def with_its_file(given: dict[str, Any]) -> dict[str, Any]:
    """Of a sweep's keywords, and with any launch lines and logs."""
    from jsim.experiments.sweep.launches import with_launches_read  # no other command need wait for it

    checked = SweepOptions(file=given.get("file"), vary=given.get("vary"))
    given = given | {"vary": checked.vary}
    return with_launches_read(_over_file(given, Path(checked.file).expanduser()) if checked.file else given)


def _over_file(given: dict[str, Any], path: Path) -> dict[str, Any]:
    """A keyword replaces what the file says of that option, or of one that it excludes."""
    filed = sweep_keywords(load_toml(path, FORMAT_VERSION), path)
    ours, theirs = named_values(given["vary"]), named_values(filed.pop("vary", None))
    pairs = [(name, option.excludes) for name, option in _OPTIONS.items() if option.excludes]
    excluded = {one for pair in pairs for one, other in (pair, pair[::-1]) if given.get(other) is not None}
    overridden = {*given, *ours, *excluded}
    axes = {name: values for name, values in theirs.items() if name in ours or name not in overridden}
    axes = cases_without(axes, overridden) | ours
    return {name: value for name, value in filed.items() if name not in overridden} | given | {"vary": axes}


def sweep_keywords(file: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Each is checked by itself, as a flag may yet replace one that does not go with the others."""
    with errors_in(path):
        values = with_known_keys("option", _OPTIONS, {column_of(key): value for key, value in file.items()})
        if not values:
            raise InputError("it has no options.")
        if "cluster" in values:  # a file may be a stranger's, and a cluster is sent the user's traces
            raise InputError(
                "a file cannot name a cluster. Take it out, and give --cluster with the command."
            )
        if "vary" in values:
            values["vary"] = dict(_flattened(validated(dict, values["vary"], "vary")))

    def locate(name: str) -> str:
        beside = named_in(path, name)
        if not beside.exists():
            return name
        plain = Path(os.path.normpath(beside))  # which is another file if a folder on the way is a link
        return str(plain if plain.exists() and plain.samefile(beside) else beside.resolve())

    if isinstance(values.get("out"), str):
        values["out"] = named_in(path, values["out"])
    values = _with_sources_beside(path, "", with_paths(values, locate))
    with errors_in(path):
        return {
            name: value if name == "serve" else _OPTIONS[name].check(value) for name, value in values.items()
        }


def _with_sources_beside(file: Path, key: str, value: Any) -> Any:
    """A launch line may be text, which is no path and is shown in no error."""
    if isinstance(value, dict):
        return {inner: _with_sources_beside(file, inner, each) for inner, each in value.items()}
    if isinstance(value, list):
        return [_with_sources_beside(file, key, each) for each in value]
    is_beside = column_of(key) in SOURCES and isinstance(value, str) and os.path.lexists(file.parent / value)
    return str(file.parent / value) if is_beside else value


def named_in(file: Path, name: str) -> Path:
    """The path that a name in the file stands for."""
    try:
        path = file.parent / Path(name).expanduser()
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"{file}: {reprlib.repr(name)} cannot be used as a path: {cause}.") from None
    return path


def keywords_in(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Those that repeat the sweep. They have the defaults too, as those may change."""
    values = {name: value for name, value in manifest["options"].items() if value is not None}
    values |= {key: manifest[key] for key in ("alloc", "baseline", "matched", "seeds")}
    values["vary"] = {axis["name"]: _written(axis.get("cases", axis["values"])) for axis in manifest["axes"]}
    return values


def to_toml(manifest: Mapping[str, Any], paths: StoredPaths, **changes: Any) -> str:
    """A file that repeats the sweep, from inside its folder."""
    import tomli_w

    values = paths.texts(paths.options(keywords_in(manifest))) | changes
    heading = f"# Run by jsim {manifest['jsim_version']}. To repeat it: jsim sweep sweep.toml --out NEW\n"
    return heading + tomli_w.dumps({"format_version": FORMAT_VERSION, **values})


def _written(value: Any) -> Any:
    """TOML has no None."""
    if isinstance(value, dict):
        return {key: _written(each) for key, each in value.items()}
    return list(map(_written, value)) if isinstance(value, list) else DEFAULT if value is None else value


def _flattened(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """`jenga.lag = [...]` is TOML's way to write `"jenga:lag" = [...]`. So it is within a case."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}:{inner}", each) for inner, each in value.items())
        elif isinstance(value, list):
            yield key, [dict(_flattened(each)) if isinstance(each, dict) else each for each in value]
        else:
            yield key, value
