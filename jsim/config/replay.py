"""The options of `jsim replay`."""

from collections.abc import Sequence
from typing import Annotated, Literal, cast

from pydantic import BeforeValidator

from jsim.config.commands import ALLOCATOR, PROGRESS, ServingOptions
from jsim.config.experiments import AnswerOptions
from jsim.config.schema import AS_LIST, File, Files, Heading, ModelOption, Name, OrObject, Plugin
from jsim.config.validation import Count, Switch, checked_as, expects

_Run = Annotated[
    Count | Literal["all"],
    BeforeValidator(lambda run: int(run) if isinstance(run, str) and run.isdecimal() else run),
    expects("a run's number, from 1, or all"),
]
_Runs = Annotated[int | str | Sequence[int | str], checked_as(list[_Run]), AS_LIST]


class ReplayOptions(ServingOptions, AnswerOptions):
    """The requests and their load are the files'."""

    files: Files | None = Heading.OWN.option("What vllm bench serve or SGLang's benchmark saved.")
    run: _Runs | None = Heading.OWN.option(
        "Which of a file's appended runs to take: its number from 1, or all. Repeat it for several. By "
        "default the last.",
        metavar="N",
    )
    calibrate: File | None = Heading.OWN.option(
        "Fit prefill, decode, the engine and the front end to what was measured, and write a profile that "
        "--gpu takes.",
        metavar="PROFILE.toml",
        excludes="step_time",
    )
    model: ModelOption = Heading.MODEL.option(
        "The model that was served: a preset that jsim model lists, a config.json or its folder, a Hugging "
        "Face name, or a TOML file. By default the one that the file names."
    )
    alloc: OrObject[Name, Plugin] = Heading.ALLOCATOR.option(ALLOCATOR, default="vllm")
    out: File | None = Heading.OUTPUT.option(
        "The folder in which to save replay.json, each request's latencies and a figure.", metavar="DIR"
    )
    progress: Switch = PROGRESS

    @property
    def runs(self) -> list[int | str]:
        return cast(list[int | str], self.run or [])
