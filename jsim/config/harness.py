"""The options of `jsim gpu`."""

from typing import Annotated

from jsim.config.commands import PROGRESS, OneRun
from jsim.config.experiments import Allocators
from jsim.config.schema import File, Files, Heading, Name, Names, OptionSet
from jsim.config.validation import Between, Switch, one_of

_Budget = Annotated[float, Between(1, 86400)]


class DeviceOptions(OptionSet):
    device: Name = Heading.OWN.option(
        "The device to run on: cuda, cuda:N, or cpu for a tiny model.", default="cuda"
    )
    backend: Name = Heading.OWN.option(
        "The attention kernels: flash (or flash2, flash3, flash4), triton, torch, or auto for the best that "
        "is there.",
        default="auto",
    )
    progress: Switch = PROGRESS


class GpuCheckOptions(Allocators, DeviceOptions):
    model: Files | None = Heading.OWN.option(
        "The model to check: tiny-gemma-2, tiny-jamba, tiny-mllama, tiny-llama-4, tiny-qwen3.5, a "
        "checkpoint's folder or its Hugging Face name. Repeat it for several. By default the first three."
    )
    block_size: Annotated[int, Between(most=256)] | None = Heading.OWN.option(
        "How many tokens a page holds. By default 4, or the fewest that the back end takes."
    )
    out: File | None = Heading.OUTPUT.option("A folder for check.json.", metavar="DIR")


class CalibrateOptions(DeviceOptions):
    model: File | None = Heading.OWN.option(
        "The model whose operators and forward passes are timed. By default ministral-8b, or a tiny one on "
        "a CPU."
    )
    gpu: File | None = Heading.OWN.option(
        "The profile from which to take what is not timed. By default this GPU's, if jsim ships one."
    )
    only: Names | None = Heading.OWN.option(
        "Time just this kind of case, such as page_size, mapping or passes. Repeat it for several.",
        metavar="KIND",
    )
    time_budget: _Budget = Heading.OWN.option("The most seconds to take.", default=480.0, metavar="SECONDS")
    out: File = Heading.OUTPUT.option(
        "A new folder for the timings and the profiles.", default="calibration", metavar="DIR"
    )


class CampaignOptions(DeviceOptions):
    stages: Annotated[int, Between(most=4)] = Heading.OWN.option(
        "How many of the four stages to run, from the first.", default=4
    )
    time_budget: _Budget = Heading.OWN.option(
        "The most seconds to take, which the stages share.", default=7200.0, metavar="SECONDS"
    )
    out: File = Heading.OUTPUT.option(
        "A new folder for the results, or that of an unfinished campaign to resume.",
        default="campaign",
        metavar="DIR",
    )


class ValidateOptions(OneRun, DeviceOptions):
    # The harness is a server of its own, whichever release it takes its limits from.
    async_scheduling: Switch | None = Heading.SCHEDULER.option(
        "Schedule each step before the one before it has ended.", default=False
    )
    gpu_memory_utilization: Annotated[float, Between(0.01, 1)] | None = Heading.HARDWARE.option(
        "The share of the GPU's memory that the harness takes.", default=0.9
    )
    gpu: File | None = Heading.HARDWARE.option(  # type: ignore[assignment]
        "The profile to test, such as calibrate's profile.toml. By default this GPU's shipped one, or "
        "else a short calibration's."
    )
    load_format: Annotated[Name, one_of("load format", ("dummy", "auto"))] = Heading.OWN.option(
        "The weights to load: dummy for random ones, or auto for those of the model's checkpoint.",
        default="dummy",
    )
    time_budget: _Budget = Heading.OWN.option(
        "Stop the replay after this many seconds.", default=480.0, metavar="SECONDS"
    )
    out: File | None = Heading.OUTPUT.option(
        "A folder for validation.json, steps.csv and a figure.", metavar="DIR"
    )
