"""What several served models have to agree on, and how a user is told of each."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from jsim.config.in_memory import in_memory
from jsim.config.served import ServedName
from jsim.errors import InputError, attributed
from jsim.models.model import Model

_Value = TypeVar("_Value")


def names_of(served: Sequence[ServedName], models: Sequence[Model]) -> list[str]:
    """By which requests ask for them: the alias, or else as each was given. A dictionary has its own."""
    names = [
        alias or (model.name if in_memory(text) else text)
        for (alias, text), model in zip(served, models, strict=True)
    ]
    for number, name in enumerate(names):
        if name in names[:number]:
            raise InputError(
                f"two served models are called {name}. Give one of them another name, as in --served-model "
                f"second={served[number].model}."
            )
    return names


def of_each(messages: dict[str, list[str]]) -> list[str]:
    """Each once. One that does not hold for all the models says which it is about, unless it begins so."""
    told = attributed(list(messages.items()))
    return [f"for {' and '.join(whose)}, {message}" if whose else message for message, whose in told]


def common(tables: Sequence[dict[str, _Value]]) -> dict[str, _Value]:
    """The entries that are the same in all."""
    return {key: value for key, value in tables[0].items() if all(each[key] == value for each in tables)}


def for_all(reasons: Sequence[Iterable[tuple[str, str]]]) -> list[tuple[str, str]]:
    """The options that have no effect on any of the models, given those that have none on each."""
    tables = list(map(dict, reasons))
    return [
        (name, " and ".join(dict.fromkeys(each[name] for each in tables)))
        for name in tables[0]
        if all(name in each for each in tables)
    ]
