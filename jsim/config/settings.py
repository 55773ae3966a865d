"""Reading `key=value,...`, by the annotations of the keyword-only arguments that the keys name."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from jsim.config.limits import MAX_TOKENS
from jsim.config.validation import FROM_TEXT, Between, Switch, expecting, expects, require_known, validated
from jsim.config.validation import Count as Count
from jsim.config.validation import Share as Share
from jsim.errors import InputError

_POSITIVE = f"above 0 and at most {MAX_TOKENS:,}"
_BY_COLONS = BeforeValidator(lambda text: text.split(":"))


def _power_of_two(text: str) -> int | None:
    """KB and MB are binary here, as they are for any page."""
    match = re.fullmatch(r"(\d+) *(?:([km])i?)?b?", text.lower())
    size = int(match[1]) << {None: 0, "k": 10, "m": 20}[match[2]] if match else 0
    return size if size.bit_count() == 1 else None


Factor = Annotated[float, Between(0.001, 1000)]
Counts = Annotated[tuple[Count, ...], _BY_COLONS, expects(f"whole numbers {_POSITIVE}, such as 500:900")]
Shares = Annotated[
    list[Annotated[float, Between(math.ulp(0), MAX_TOKENS)]],
    _BY_COLONS,
    expects(f"shares {_POSITIVE}, such as 3:1"),
]
PageBytes = Annotated[
    int,
    Between(most=1 << 30),
    BeforeValidator(_power_of_two),
    expects("a power of two of at most 1024MB, such as 64KB or 2MB"),
]
_PLAIN = {
    bool: Switch,
    int: Annotated[int, Between(least=0)],
    float: Annotated[float, Between(0, MAX_TOKENS)],
    str: Annotated[str, expects("text")],
}


def keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Its keyword-only arguments. A sweep asks at every point, so they are inspected once."""
    return dict(_keywords(function))


@lru_cache
def _keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Annotations are evaluated only if there are any such, as others may name what is not imported."""
    if all(each.kind is not each.KEYWORD_ONLY for each in inspect.signature(function).parameters.values()):
        return {}
    parameters = inspect.signature(function, eval_str=True).parameters
    return {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}


def defaults_of(parameters: Mapping[str, inspect.Parameter], whose: str) -> dict[str, Any]:
    if bare := [name for name, each in parameters.items() if each.default is each.empty]:
        raise InputError(f"{whose}'s option {bare[0]} needs a default.")
    return {name: each.default for name, each in parameters.items()}


def read_settings(text: str, parameters: Mapping[str, inspect.Parameter], whose: str) -> dict[str, Any]:
    given = {}
    for setting in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in setting.partition("="))
        parameter, name = parameters[require_known(f"{whose} option", parameters, key)], f"{whose}:{key}"
        hint = type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
        if key in given:
            raise InputError(f"{name} is given twice.")
        if not (forms := _forms(hint)):
            raise InputError(
                f"{name} cannot be given as text. Annotate it as bool, int, float, str or a Literal."
            )
        given[key] = validated(Annotated[Any, _FirstOf(forms)], value, name, context=FROM_TEXT)
    return given


def only_setting(text: str, key: str) -> str:
    """The text without its other settings."""
    return ",".join(each for each in text.split(",") if each.partition("=")[0].strip() == key)


def write_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ":".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _forms(hint: Any) -> tuple[Any, ...]:
    """Those in which a value of the annotation can be typed."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return tuple(form for member in arguments for form in _forms(member))
    if origin is Literal:
        return tuple(map(_word, arguments))
    if origin is Annotated:
        is_ours = isinstance(arguments[-1], Between) or hint in (Counts, Shares, PageBytes)
        return (hint,) if is_ours else _forms(arguments[0])
    return (_PLAIN[hint],) if hint in _PLAIN else ()


@lru_cache(typed=True)
def _word(word: Any) -> Any:
    return Annotated[Literal[str(word)], AfterValidator(lambda _: word), expects(str(word))]


@dataclass(frozen=True)
class _FirstOf:
    """A union whose error names all of its members."""

    forms: tuple[Any, ...]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        choices: list[Any] = [handler.generate_schema(form) for form in self.forms]
        what = " or ".join(each["custom_error_message"] for each in choices)
        return expecting(what, core_schema.union_schema(choices, mode="left_to_right"))
