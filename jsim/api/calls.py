"""What the entry points share: options as keywords, warnings, and results that print."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from jsim.api.objects import Namer
from jsim.config.in_memory import known_as
from jsim.config.schema import options_of
from jsim.errors import attributed, file_errors

if TYPE_CHECKING:
    from rich.console import RenderableType

_log = logging.getLogger("jsim")

_P = ParamSpec("_P")
_Options = TypeVar("_Options")
_Return = TypeVar("_Return")


class Printable(ABC):
    """A result, which `print` and Jupyter show as its command does. Its constructor is private.

    Views and figures are imported when asked for, as Rich and matplotlib load more slowly than many runs end.
    """

    @abstractmethod
    def __rich__(self) -> "RenderableType": ...

    def __str__(self) -> str:
        from jsim.report.layout import plain_text

        return plain_text(self.__rich__())

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        from jsim.report.markup import for_notebook

        return for_notebook(self.__rich__())


def keywords_of(
    options: Callable[_P, _Options], complete: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> Callable[[Callable[[_Options], _Return]], Callable[_P, _Return]]:
    """Let a function of an options object be called, and type-checked, with the object's keywords.

    `complete` may add to those that were given.
    """
    model: Any = options

    def decorate(function: Callable[[_Options], _Return]) -> Callable[_P, _Return]:
        @wraps(function)
        def with_keywords(*args: _P.args, **kwargs: _P.kwargs) -> _Return:
            texts = (namer := Namer()).keywords(kwargs)
            with known_as(namer.objects), file_errors():
                return function(model(*args, **complete(texts)))

        keywords = [
            Parameter(each.name, Parameter.KEYWORD_ONLY, default=each.default)
            for each in options_of(model).values()
        ]
        vars(with_keywords)["__signature__"] = signature(function).replace(parameters=keywords)
        return with_keywords

    return decorate


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        _log.warning(warning)


def warn_of_each(summaries: list[dict[str, Any]]) -> None:
    """A warning that is not everybody's says whose it is."""
    warnings = [(each["alloc"], each["warnings"]) for each in summaries if "warnings" in each]
    for warning, whose in attributed(warnings):
        _log.warning(f"{', '.join(whose)}: {warning}" if whose else warning)
