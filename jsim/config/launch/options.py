"""The options that take other options from a real server."""

import os
from typing import Any, Self

from pydantic import PrivateAttr

from jsim.config.launch.launch import Launch
from jsim.config.schema import File, Heading, OptionSet, options_of

SOURCES = ("serve", "startup_log")


class LaunchOptions(OptionSet):
    """Both are read as the set is made, and are then None. So nothing that is stored has a line or its keys,
    and a result's `config` repeats the run without the files."""

    serve: str | os.PathLike[str] | None = Heading.SERVER.option(
        "Take the settings from a vllm serve or docker run line, a script with one, or vLLM's YAML config. "
        "It is parsed, never run. Other options that you give win over it.",
        metavar="TEXT_OR_FILE",
    )
    startup_log: File | None = Heading.SERVER.option(
        "Take the version, the settings and the size of the KV pool from vLLM's start-up log.", metavar="FILE"
    )

    _launch: Launch = PrivateAttr()

    def __init__(self, **values: Any) -> None:
        """`serve` may also be a `Launch`, which was read before."""
        launch = values["serve"] if isinstance(values.get("serve"), Launch) else Launch()
        if not isinstance(values.get("serve"), Launch) and any(
            values.get(each) is not None for each in SOURCES
        ):
            from jsim.config.launch.merging import read_launch  # most runs need none of it

            launch = read_launch(options_of(type(self)), values)
        taken = {name: value for name, value in launch.options.items() if values.get(name) is None}
        super().__init__(**{name: value for name, value in values.items() if name not in SOURCES} | taken)
        self._launch = launch

    @property
    def launch(self) -> Launch:
        return self._launch

    @property
    def given(self) -> frozenset[str]:
        return super().given - self._launch.names

    def replace(self, **changes: Any) -> Self:
        return super().replace(**{"serve": self._launch} | changes)
