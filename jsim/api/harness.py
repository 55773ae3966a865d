"""The harness's entry points. torch is imported only once one is called."""

import logging
import tempfile
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsim.allocators.registry import AllocatorSpec
from jsim.allocators.vattention import VAttention
from jsim.api.calls import Printable, keywords_of, warn
from jsim.config.harness import (
    CalibrateOptions,
    CampaignOptions,
    DeviceOptions,
    GpuCheckOptions,
    ValidateOptions,
)
from jsim.config.model import ModelOptions
from jsim.config.schema import File
from jsim.config.validation import require_known
from jsim.errors import InputError
from jsim.experiments.deployment import deploy
from jsim.experiments.input_cache import InputCache
from jsim.experiments.progress import progress_bar
from jsim.experiments.scenario import prepare
from jsim.gpu_validate import tiny
from jsim.gpu_validate.calibration.names import KINDS, PROFILE_FILE
from jsim.gpu_validate.environment import require
from jsim.gpu_validate.network.limits import refuse_unrunnable
from jsim.results.folders import GPU_CHECK_FOLDER, VALIDATION_FOLDER
from jsim.results.json_files import versions, write_json
from jsim.results.ownership import locked
from jsim.results.paths import StoredPaths
from jsim.results.tables import frame
from jsim.results.validation import CHECK_FORMAT_VERSION, ValidationData
from jsim.timing.profile import Profile
from jsim.timing.profile_file import ROOT, load_profile

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType

    from jsim.gpu_validate.kernels.choice import Kernels

_GPU_MODEL = "ministral-8b"
_SHORT_CALIBRATION_S = 120.0

_log = logging.getLogger("jsim")


class Validation(ValidationData, Printable):
    """A replay on a device, beside its simulation. docs/gpu.md defines the fields."""

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each step."""
        return frame(self.columns)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write validation.json, steps.csv and the figure, replacing those of an earlier validation."""
        from jsim.plots.validation import draw_validation

        self.write(folder, draw_validation)

    def __rich__(self) -> "RenderableType":
        from jsim.report.harness import validation_view

        return validation_view(self.summary)

    def __repr__(self) -> str:
        form = "{alloc} on {device}: median step error {step_error[all][median]:.1%}"
        return f"<Validation of {form.format_map(self.summary)}>"


def _kernels(options: DeviceOptions) -> "Kernels":
    require("torch", "jsim gpu")
    from jsim.gpu_validate.device import Device
    from jsim.gpu_validate.kernels.choice import Kernels

    return Kernels(Device.open(options.device), options.backend)


@keywords_of(GpuCheckOptions)
def check_gpu(options: GpuCheckOptions) -> list[dict[str, Any]]:
    """Serve tiny models from each allocator's pages, and compare every logit with that of `transformers`.

        assert all(row["passed"] for row in jsim.check_gpu(device="cpu", alloc="my_allocator.py"))

    Returns what `jsim gpu check --json` prints.

    Raises:
        InputError: Something is not installed, or an option or a model cannot be used.
    """
    kernels = _kernels(options)
    from jsim.gpu_validate.checking.check import check, default_allocators, warnings_of

    assert options.model is None or isinstance(options.model, list)
    models, allocs = list(map(str, options.model or tiny.CHECKED)), options.alloc or default_allocators()
    with (
        GPU_CHECK_FOLDER.reserved(options.out),
        progress_bar(len(models) * len(allocs), "runs", enabled=options.progress) as advance,
        kernels.device.telling_of_memory("Try a smaller --model or --block-size."),
    ):
        rows = check(kernels, models, allocs, options.block_size, advance)
    warn([*kernels.warnings(), *warnings_of(rows)])
    if options.out:
        stored = StoredPaths(options.out, [{"model": models, "alloc": list(allocs)}]).texts(rows)
        with GPU_CHECK_FOLDER.writing(options.out) as aside:
            about = versions(CHECK_FORMAT_VERSION) | kernels.describe() | {"block_size": options.block_size}
            write_json(aside / GPU_CHECK_FOLDER.mark, about | {"runs": stored})
    return rows


@keywords_of(CalibrateOptions)
def calibrate_gpu(options: CalibrateOptions) -> dict[str, Any]:
    """Time operators and whole passes, and write the rows and the profiles that are fitted to them.

        jsim.calibrate_gpu(out="mine")
        jsim.run(gpu="mine/server.toml")

    Returns what `jsim gpu calibrate --json` prints.

    Raises:
        InputError: Something is not installed, an option cannot be used, or the device ran out of memory.
            The rows so far are kept.
    """
    summary = _calibrate(options, _kernels(options))
    warn(summary["warnings"])
    return summary


def _calibrate(options: CalibrateOptions, kernels: "Kernels") -> dict[str, Any]:
    from jsim.gpu_validate.calibration.calibrate import Calibration

    for kind in options.only or ():
        require_known("kind of case", KINDS, kind)
    name = str(options.model or (_GPU_MODEL if kernels.device.is_gpu else tiny.CHECKED[0]))
    refuse_unrunnable(deployment := deploy(ModelOptions(), tiny.resolve(name)))
    given = load_profile(str(options.gpu)) if options.gpu else None
    calibration = Calibration(
        kernels, deployment.target, options.only or KINDS, given, Path(options.out), options.time_budget
    )
    with progress_bar(calibration.num_cases, "cases", enabled=options.progress) as advance:
        return calibration.run(advance)


@keywords_of(CampaignOptions)
def run_gpu_campaign(options: CampaignOptions) -> dict[str, Any]:
    """Calibrate, check every allocator and replay seven workloads, and write the profiles that come of it.

        jsim.run_gpu_campaign(out="mine")
        jsim.run(gpu="mine/server.toml")

    Returns what `jsim gpu campaign --json` prints. A job that fails is among its `warnings`.

    Raises:
        InputError: Something is not installed, `out` holds other files, or no job measured anything.
    """
    _kernels(options)  # which refuses here what would fail in every job
    from jsim.gpu_validate.campaign.conclusion import conclude
    from jsim.gpu_validate.campaign.host import Host, require_campaign
    from jsim.gpu_validate.campaign.stages import stages_for

    with locked(Path(options.out), require_campaign) as folder:
        host = Host(folder, options.device, options.backend, _log.info if options.progress else _log.debug)
        stages = [each for each in stages_for(options.device)[: options.stages] if host.jobs_left(each)]
        for stage in stages:
            host.run(stage, options.time_budget * stage.seconds / sum(each.seconds for each in stages))
        summary = conclude(folder)
    warn(summary["warnings"])
    return summary


@keywords_of(ValidateOptions)
def validate_gpu(options: ValidateOptions) -> Validation:
    """Replay a workload on the device, and compare its steps, throughput and memory with the prediction.

        print(jsim.validate_gpu(gpu="mine/profile.toml", workload="sharegpt", num_requests=100))

    Beside the harness's own, the keywords are those of `jsim.run`, for one model and no offload tier.

    Raises:
        InputError: Something is not installed, the harness cannot run the case, or the device ran out of
            memory. With `out`, the steps so far are kept.
    """
    if options.step_time:
        raise InputError("--step-time leaves no prediction to validate.")
    if options.window and options.load_format == "auto":
        raise InputError("--window changes the model, so it goes with random weights only.")
    AllocatorSpec.parse(options.allocator)
    options.require_one_model("gpu validate")
    kernels = _kernels(options)
    options = _sized_for(options, on_gpu=kernels.device.is_gpu)
    with VALIDATION_FOLDER.reserved(options.out, [options.trace, options.dataset, options.model]):
        return _validate(options, kernels)


def _validate(options: ValidateOptions, kernels: "Kernels") -> Validation:
    from jsim.gpu_validate.calibration.starting import shipped_profile
    from jsim.gpu_validate.network.pretrained import require_weights
    from jsim.gpu_validate.validation import require_room, validate

    profile, input_cache = (
        load_profile(str(options.gpu)) if options.gpu else shipped_profile(kernels.device),
        InputCache(),
    )
    # A device without one borrows a profile, so that bad options are found before a calibration is spent.
    scenario = prepare(options, profile or load_profile(ROOT), input_cache)
    if any(role.host_tier for role in scenario.fleet.roles):
        raise InputError(
            "jsim gpu validate does not time an offload tier. Give --kv-offloading-size 0. "
            "jsim gpu check tests offloading."
        )
    refuse_unrunnable(scenario.server.deployment, images=any(scenario.source.trace.images))
    checkpoint = str(scenario.config["model"]) if options.load_format == "auto" else None
    if checkpoint:
        require_weights(checkpoint)
    require_room(kernels.device, scenario.server.deployment.target, int(options.kv_cache_memory_bytes or 0))
    if not profile:
        scenario = prepare(options, _calibrated(options, scenario.config["model"], kernels), input_cache)
    with progress_bar(len(scenario.source.trace), "requests", enabled=options.progress) as advance:
        data, failure = validate(
            scenario,
            options.allocator,
            kernels,
            checkpoint=checkpoint,
            budget_s=options.time_budget,
            on_done=advance,
        )
    validation = Validation(data.summary, data.columns)
    warn(validation.summary["warnings"])
    if options.out:
        validation.save(options.out)
    if isinstance(failure, InputError) and options.out:
        raise InputError(f"{failure} The steps so far are in {options.out}.")
    if failure:
        raise failure
    return validation


def _sized_for(options: ValidateOptions, *, on_gpu: bool) -> ValidateOptions:
    """A tiny model, which is the default on a CPU, gets a tiny server and workload for what is not given."""
    model = options.model or (None if on_gpu else tiny.CHECKED[0])
    if not model or tiny.resolve(str(model)) == model:
        return options
    small: dict[str, Any] = {"max_model_len": 512, "kv_cache_memory_bytes": 1 << 21, "num_requests": 24}
    if issubclass(AllocatorSpec.parse(options.allocator).allocator, VAttention):  # a request takes 20 MiB
        small["kv_cache_memory_bytes"] = 1 << 29
    if options.enable_chunked_prefill:
        small["max_num_batched_tokens"] = 128
    if not (options.trace or options.dataset or options.workload):
        small |= {"workload": "fixed", "input_len": 200, "output_len": 48}
    unset = {name: value for name, value in small.items() if getattr(options, name) is None}
    return options.replace(model=tiny.resolve(str(model)), **unset)


def _calibrated(options: ValidateOptions, model: File, kernels: "Kernels") -> Profile:
    _log.info(f"{kernels.device.name} has no shipped profile, so it is calibrated first.")
    with tempfile.TemporaryDirectory() as folder:
        short = CalibrateOptions(
            model=model, time_budget=_SHORT_CALIBRATION_S, out=folder, progress=options.progress
        )
        _calibrate(short, kernels)
        return load_profile(str(Path(folder, PROFILE_FILE)))
