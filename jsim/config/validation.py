"""The annotations by which pydantic checks jsim's input, and the one place where its errors become ours.

    layers: Annotated[int, Between(1, 4096)]

    toy.toml, entry 2 of groups: layers must be a whole number from 1 to 4,096, not 0.

A validator may raise an `InputError` of its own, before which the place is then written.
"""

import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import astuple, dataclass
from functools import cache, partial
from numbers import Real
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    StrictBool,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from jsim.config.limits import MAX_TOKENS
from jsim.errors import InputError, errors_in, unknown

FROM_TEXT = "text"
"""The context of a value that was typed, as in `lag=0`. In no other may text stand for a number."""

_EXPECTED = {
    "bool_type": "true or false",
    "string_type": "text in quotes",
    **dict.fromkeys(("list_type", "tuple_type"), "a list"),
    "too_short": "a list of one or more",
    **dict.fromkeys(("dict_type", "model_type", "dataclass_type"), "a table of fields"),
}
"""By pydantic's name for an error. Any other error's message says what is expected."""


def validated(hint: Any, value: object, *place: str, context: str | None = None) -> Any:
    """The value in the form that the annotation gives it. `place` is a file, a field's name, or both."""
    try:
        return _adapter(hint).validate_python(value, context=context)
    except ValidationError as error:
        raise input_error(error, *place) from None


def validated_table(
    hints: Mapping[str, Any], required: Iterable[str], values: dict[str, Any], where: str
) -> dict[str, Any]:
    """Field by field, for a file with so many kinds of table that a class for each would slow every run."""
    with errors_in(where):
        with_known_keys("field", hints, values)
        if missing := [key for key in required if key not in values]:
            raise InputError(f"{missing[0]} is missing.")
    return {key: validated(hint, values[key], where, key) for key, hint in hints.items() if key in values}


_adapter = cache(TypeAdapter)


def input_error(error: ValidationError, *place: str, name_of: Callable[[str], str] = str) -> InputError:
    """Of the first thing that is wrong."""
    first, steps = error.errors()[0], list(place)
    for key in first["loc"]:
        steps.append(name_of(key) if isinstance(key, str) else f"entry {key + 1} of {steps.pop()}")
    steps = [step for step in steps if step]
    if first["type"] == "value_error":
        fault = str(first["ctx"]["error"])
    elif first["type"] == "missing":
        fault = f"{steps.pop()} is missing."
    else:
        expected = _EXPECTED.get(first["type"], first["msg"])
        fault = f"{steps.pop()} must be {expected}, not {reprlib.repr(first['input'])}."
    return InputError(f"{', '.join(steps)}: {fault}" if steps else fault)


def expecting(what: str, schema: CoreSchema) -> CoreSchema:
    """With one error for whatever fails in it, which completes "must be ..." and names every limit."""
    return core_schema.custom_error_schema(schema, "expected", custom_error_message=what)


def expects(what: str) -> GetPydanticSchema:
    """The last of a type's annotations."""
    return GetPydanticSchema(lambda source, handler: expecting(what, handler(source)))


def checked_as(hint: Any) -> GetPydanticSchema:
    """For a type that tells a caller what may be given, and not what it becomes."""
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(hint))


def _as_number(value: Any, info: ValidationInfo) -> Any:
    if info.context == FROM_TEXT and isinstance(value, str):
        return int(value) if value.isdecimal() else float(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True)
class Between:
    """Of a `float`, or else of a whole number. It may be given as 16.0 or as NumPy's, but not as True."""

    least: float = 1
    most: float = MAX_TOKENS

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        kind: Any = core_schema.float_schema if source is float else core_schema.int_schema
        within = kind(ge=self.least, le=self.most, strict=False)
        least, most = (f"{each:,}" if isinstance(each, int) else f"{each:g}" for each in astuple(self))
        what = f"a {'number' if source is float else 'whole number'} from {least} to {most}"
        return expecting(what, core_schema.with_info_before_validator_function(_as_number, within))


def _as_written(value: Any, check: Callable[[Any], float]) -> Any:
    check(value)
    return value


AS_WRITTEN = WrapValidator(_as_written)
"""Of a file's `float`, so that a whole one is shown, saved and hashed with no decimal point."""


def _as_bool(value: Any, info: ValidationInfo) -> Any:
    if info.context == FROM_TEXT and isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    return bool(value) if value in (True, False) else value


Switch = Annotated[StrictBool, BeforeValidator(_as_bool), expects("true or false")]
"""Also 0, 1 and NumPy's, but not "no"."""
Count = Annotated[int, Between()]
Share = Annotated[float, Between(0, 1)]


def one_of(what: str, known: Collection[str]) -> AfterValidator:
    return AfterValidator(partial(require_known, what, known))


def require_known(what: str, known: Collection[str], name: str) -> str:
    if name not in known:
        raise unknown(what, name, known)
    return name


def with_known_keys(what: str, known: Collection[str], values: Any) -> Any:
    """Pydantic would refuse another key too, but suggest none."""
    for key in values if isinstance(values, dict) else ():
        require_known(what, known, key)
    return values


def _filled(block: Any, values: Any) -> Any:
    return _adapter(block).validate_python(with_known_keys("field", block.__dataclass_fields__, values))


KNOWN_FIELDS = GetPydanticSchema(
    lambda source, _: core_schema.no_info_plain_validator_function(partial(_filled, source))
)
"""Of a dataclass that a table fills. Its checks are built only if a file has that table."""


class TomlTable(BaseModel):
    """A table of a file. Its checks are built when the first is read."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, values: Any) -> Any:
        return with_known_keys("field", cls.model_fields, values)
