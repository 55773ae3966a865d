"""How an option is declared: as one field of an `OptionSet`.

    block_size: Count = Heading.SCHEDULER.option("Tokens in a page.", default=16)

That makes the flag `--block-size` with its help, the keyword `block_size`, their check, a sweep's axis, and
the entry in a result's `config`.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Generic, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
)

from jsim.config.limits import MAX_POOL_BYTES, MAX_RUNS
from jsim.config.validation import Between, checked_as, expects, input_error, validated, with_known_keys
from jsim.errors import InputError, expanded
from jsim.units import parse_size


def _as_name(value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise ValueError
    return text


def _with_known_home(name: str) -> str:
    expanded(name)
    return name


def _as_axes(value: object, as_names: Callable[[object], object]) -> object:
    if not isinstance(value, Mapping):
        return as_names(value)
    return {str(name): _axis_values(values) for name, values in value.items()}


def _axis_values(values: object) -> list[object]:
    """Plain ones, whether they came in a list, a range or an array, or there is just one."""
    many = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if len(taken := list(islice(many, MAX_RUNS + 1))) > MAX_RUNS:
        raise InputError(f"an axis has over {MAX_RUNS:,} values, the limit of a sweep's rows. Split it.")
    return [each.item() if hasattr(each, "item") else each for each in taken]


_WITH_UNITS = BeforeValidator(lambda value: parse_size(value) if isinstance(value, str) else value)
AS_LIST = BeforeValidator(lambda value: list(value) if isinstance(value, list | tuple) else [value])

# Each type is what a caller may give. A checked option holds a plain int, a str, or a list or dict of such.
Name = Annotated[str, BeforeValidator(_as_name), expects("a name or a path")]
File = Annotated[str | os.PathLike[str], checked_as(Name), AfterValidator(_with_known_home)]
Tokens = Annotated[int | str, Between(), _WITH_UNITS]
Bytes = Annotated[int | str, Between(most=MAX_POOL_BYTES), _WITH_UNITS]
Names = Annotated[str | Sequence[str], checked_as(list[Name]), AS_LIST]
Files = Annotated[File | Sequence[File], checked_as(list[File]), AS_LIST]
Axes = Annotated[Mapping[str, Iterable[Any]] | Names, checked_as(Names), WrapValidator(_as_axes)]

Plugin = str | type | tuple[str | type, Mapping[str, Any]]
"""A name or a class, perhaps with its options."""
PLUGIN_OPTIONS = (
    *("alloc", "baseline", "evict", "scheduling_policy"),
    *("router", "decode_router", "kv_offloading_policy"),
)
"""The options and settings that name one."""

_Text = TypeVar("_Text")
_Object = TypeVar("_Object")


class OrObject(Generic[_Text, _Object]):
    """The type of an option that also takes an object, which a call replaces with a name: see `in_memory`.

    To a type checker the option is given as either and read as text. To pydantic it is only the text.
    """

    if TYPE_CHECKING:

        def __get__(self, options: object, owner: object) -> _Text: ...
        def __set__(self, options: object, value: _Text | _Object) -> None: ...

    def __class_getitem__(cls, types: tuple[object, object]) -> object:
        return types[0]


ModelOption = OrObject[File | None, Mapping[str, Any]]


class Heading(StrEnum):
    """In `--help`, in this order."""

    OWN = "Options"
    ALLOCATOR = "Allocator"
    REQUESTS = "Requests"
    LOAD = "Load"
    SERVER = "A real server"
    MODEL = "Model"
    DRAFT = "Speculative decoding"
    HARDWARE = "Hardware"
    FLEET = "Replicas"
    OFFLOADING = "Offloading"
    SCHEDULER = "Scheduler"
    WORKERS = "Workers"
    OUTPUT = "Output"

    def option(self, help: str, *, default: object = None, **more: str) -> Any:
        """The field of an option under this heading. `more` are the optional fields of `Option`."""
        return Field(default, description=help, json_schema_extra={"heading": self, **more})


class Option(NamedTuple):
    """A field, for code that treats all options alike."""

    name: str
    hint: Any
    default: Any
    help: str
    heading: Heading
    metavar: str | None = None
    alias: str | None = None
    """A second flag."""
    needs: str | None = None
    """An option without which this one would do nothing."""
    excludes: str | None = None

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    def check(self, value: object, context: str | None = None) -> Any:
        return validated(self.hint, value, self.flag, context=context)


class OptionSet(BaseModel):
    """Options that were checked, or an `InputError`. The checks are built when the first set is made."""

    model_config = ConfigDict(defer_build=True, frozen=True, strict=True, protected_namespaces=())

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**with_known_keys("option", type(self).model_fields, values))
        except ValidationError as error:
            raise input_error(error, name_of=flag_of) from None
        self._check_needs()
        for each in (changed := self._changed()):
            if each.excludes and options_of(type(self)).get(each.excludes) in changed:
                raise InputError(f"{each.flag} cannot be used with {flag_of(each.excludes)}.")

    def _check_needs(self) -> None:
        for each in self._changed():
            if each.needs and getattr(self, each.needs) is None:
                raise InputError(f"{each.flag} goes with {flag_of(each.needs)}.")

    def _changed(self) -> list[Option]:
        options = options_of(type(self)).values()
        return [each for each in options if getattr(self, each.name) != each.default]

    @property
    def given(self) -> frozenset[str]:
        """The options that the user chose. Of a result's `config`, which names all, those that it changes."""
        named = frozenset(name for name in self.model_fields_set if getattr(self, name) is not None)
        is_config = 2 * len(self.model_fields_set) >= len(type(self).model_fields)
        return named & {each.name for each in self._changed()} if is_config else named

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)


@cache
def options_of(options: type[OptionSet]) -> Mapping[str, Option]:
    fields: Mapping[str, Any] = options.model_fields
    return {
        name: Option(
            name, each.rebuild_annotation(), each.default, each.description, **each.json_schema_extra
        )
        for name, each in fields.items()
    }


def values_of(options: OptionSet, part: type[OptionSet]) -> dict[str, Any]:
    """Those of the options that one of their base classes declares."""
    return {name: getattr(options, name) for name in part.model_fields}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
