"""What the runs of one command have read or generated, so that none of it is made twice."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache

from jsim.models.catalog import load_model
from jsim.timing.profile_file import load_profile
from jsim.traces.trace import Source

_MOST_REQUESTS = 250_000
_FEWEST_SOURCES = 4
"""So many are kept however long they are."""


class InputCache:
    """It lasts for one command, so a file that is edited between two calls is read again."""

    def __init__(self) -> None:
        self.model, self.profile = cache(load_model), cache(load_profile)
        self._sources: dict[Hashable, Source] = {}  # the least recently used first
        self._num_requests = 0

    def source(self, key: Hashable, make: Callable[[], Source]) -> Source:
        """`key` is all that the requests depend on. Only the first to ask is told how they were read."""
        if not (source := self._sources.pop(key, None)):
            source = make()
            self._num_requests += len(source.trace)
        self._sources[key] = replace(source, reading="")
        while self._num_requests > _MOST_REQUESTS and len(self._sources) > _FEWEST_SOURCES:
            self._num_requests -= len(self._sources.pop(next(iter(self._sources))).trace)
        return replace(source, notes=list(source.notes))
