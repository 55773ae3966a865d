"""What `size`, `search`, `capacity` and `replay` share: keeping their options, and saving their answer."""

import json
from collections.abc import Callable
from os import PathLike
from typing import Any, Protocol, TypeVar

from jsim.config.experiments import AnswerOptions, WorkerOptions
from jsim.experiments.logged_pool import with_logged_pool_checked
from jsim.results.folders import Folder
from jsim.results.paths import files_in


class _Savable(Protocol):
    def save(self, folder: str | PathLike[str]) -> None: ...


_Answer = TypeVar("_Answer", bound=_Savable)
_NO_PART = {"out", *WorkerOptions.model_fields}
"""No answer depends on these."""


def answered(kind: Folder, options: AnswerOptions, work: Callable[[dict[str, Any]], _Answer]) -> _Answer:
    """`work` is given the keywords that repeat it. It begins only if its answer could be saved."""
    keywords = _keywords(with_logged_pool_checked(options))
    with kind.reserved(options.out, files_in(keywords)):
        answer = work(keywords)
        if options.out:
            answer.save(options.out)
    return answer


def _keywords(options: AnswerOptions) -> dict[str, Any]:
    """As JSON holds them, though an axis may have paths. A launch line and a log have been read by now."""
    named = options.model_fields_set - _NO_PART
    values = {name: value for name, value in options if name in named and value not in (None, {})}
    return dict(json.loads(json.dumps(values, default=str)))
