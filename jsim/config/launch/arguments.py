"""The arguments of `vllm serve`, or the same as YAML, as a value for each flag's full name.

vLLM's own parser is argparse, which would need every flag declared and would quote a key in its errors.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from jsim.config.launch.flags import FLAGS, full_name
from jsim.config.launch.shell import is_unset, unset_in
from jsim.errors import InputError

_FLAG = re.compile(
    r"(?:--|-(?=[A-Za-z]{1,3}(?:$|[=.])))(?P<name>[A-Za-z][\w-]*)(?P<keys>(?:\.[\w+-]+)*)(?:=(?P<value>.*))?",
    re.DOTALL,
)
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_OTHER_DASHES = ("\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}")
_NEITHER = "it is neither a vllm serve or docker run line, nor vLLM's YAML config."


def read_arguments(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """With the variables that stand for further arguments, and whose values are unknown."""
    values: dict[str, Any] = {}
    strays: list[tuple[str, str]] = []
    for found, rest in _runs(words):
        place = "at its start"
        if found:
            name, negated = full_name(found["name"])
            rest[:0] = [] if found["value"] is None else [found["value"]]
            _set(values, name, found["keys"], _take(name, rest, negated=negated))
            place = f"after --{name}"
        strays += [(word, place) for word in rest]
    if strays and _is_model(strays[0][0], is_first=strays[0][0] == words[0], has_one="model" in values):
        values["model"], _ = strays.pop(0)
    for word, place in strays:
        if not is_unset(word):
            raise InputError(f"a word {place} belongs to no flag. Check the quotes and dashes there.")
    return values, [str(unset_in(word)) for word, _ in strays]


def _is_model(word: str, *, is_first: bool, has_one: bool) -> bool:
    """Of the first word that belongs to no flag."""
    if is_unset(word):  # which elsewhere stands for more flags
        return is_first and not has_one
    return not word.startswith("-") and (is_first or not has_one)


def _runs(words: Sequence[str]) -> Iterator[tuple[re.Match[str] | None, list[str]]]:
    """Each flag, with the words up to the next."""
    flag: re.Match[str] | None = None
    rest: list[str] = []
    for word in (re.sub(r"^-O=?(?=\d)", "-O=", each.strip()) for each in words):
        if word.startswith(_OTHER_DASHES):
            raise InputError("a flag begins with a long dash, as a word processor writes it. Type -- there.")
        if found := _FLAG.fullmatch(word):
            yield flag, rest
            flag, rest = found, []
        else:
            rest.append(word)
    yield flag, rest


def _take(name: str, rest: list[str], *, negated: bool) -> object:
    """The flag's value, which leaves the words that follow it."""
    flag = FLAGS.get(name)
    if not flag or flag.takes == "lists":
        taken = rest.copy()
        rest.clear()
        return taken
    if flag.is_switch:
        return negated != (_TRUTH[rest.pop(0).lower()] if rest and rest[0].lower() in _TRUTH else True)
    if not rest and flag.kind != "passed_over":
        raise InputError(f"{flag} has no value.")
    return rest.pop(0) if rest else None


def _set(values: dict[str, Any], name: str, keys: str, value: object) -> None:
    """`--speculative-config.method mtp` sets one key of a JSON value."""
    *tables, last = [name, *filter(None, keys.split("."))]
    for key in tables:
        if not isinstance(values.get(key), dict):
            values[key] = {}
        values = values[key]
    values[last] = from_json(value) if tables else value


def from_json(value: Any) -> Any:
    """A text that is no JSON stays as it is."""
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def by_full_name(table: Mapping[Any, Any]) -> dict[str, Any]:
    """Of a config's keys, or those in a log."""
    values: dict[str, Any] = {}
    for key, value in table.items():
        if not (found := _FLAG.fullmatch(f"--{str(key).lstrip('-')}")) or found["value"] is not None:
            raise InputError(_NEITHER)
        name, negated = full_name(found["name"])
        _set(values, name, found["keys"], not value if negated else value)
    return values


def read_yaml(text: str) -> dict[str, Any]:
    import yaml

    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):  # they can grow without end
            raise InputError("it has a YAML alias. Write the value in its place.")
        table = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # whose own message quotes the text
        if isinstance(error, InputError):
            raise
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            "it has no vllm serve or docker run line, and it is not valid YAML"
            + (f" at line {mark.line + 1}." if mark else ".")
        ) from None
    if not isinstance(table, dict) or not table:
        raise InputError(_NEITHER)
    if table.keys() & {"services", "apiVersion"}:
        raise InputError("it is a file for Compose or Kubernetes. Give the command that is in it.")
    return by_full_name(table)
