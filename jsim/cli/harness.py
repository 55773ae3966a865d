"""`jsim gpu`."""

from functools import partial
from typing import Any

import jsim
from jsim.cli.command import Output, command
from jsim.cli.menu import menu
from jsim.config.harness import CalibrateOptions, CampaignOptions, GpuCheckOptions, ValidateOptions

_HELP = """Run allocators under real kernels.

It needs the extra `gpu`. With --device cpu it runs a tiny model.

jsim gpu check --device cpu --alloc jenga --model tiny-gemma-2
jsim gpu campaign --out mine
"""

gpu = partial(
    menu, "gpu", _HELP, {"Commands": dict.fromkeys(("campaign", "check", "calibrate", "validate"), "harness")}
)


@command(CampaignOptions)
def campaign(**options: Any) -> Output:
    """Calibrate, check and replay, and write a profile of this GPU.

    It runs the other three commands, in four stages. The exit status is 1 if one of them fails.

    jsim gpu campaign --out mine
    """
    from jsim.report.harness import campaign_view

    summary = jsim.run_gpu_campaign(**options)
    folder = str(CampaignOptions(**options).out)
    return Output(summary, campaign_view(summary, folder), not summary["failed"])


@command(GpuCheckOptions)
def check(**options: Any) -> Output:
    """Test that each allocator's pages give the right logits.

    It serves tiny models, without and with an offload tier, and compares every logit with that of
    transformers. The exit status is 1 if any differs.

    jsim gpu check
    jsim gpu check --device cpu --alloc mine.py --model tiny-gemma-2
    """
    from jsim.report.harness import gpu_check_view

    rows = jsim.check_gpu(**options)
    return Output(rows, gpu_check_view(rows), all(row["passed"] for row in rows))


@command(CalibrateOptions)
def calibrate(**options: Any) -> Output:
    """Time operators and whole passes, and fit profiles to them.

    jsim gpu calibrate --out mine
    """
    from jsim.report.harness import calibration_view

    summary = jsim.calibrate_gpu(**options)
    folder = str(CalibrateOptions(**options).out)
    return Output(summary, calibration_view(summary, folder))


@command(ValidateOptions)
def validate(**options: Any) -> Output:
    """Replay a workload for real, beside its prediction.

    It compares steps, throughput and memory.

    jsim gpu validate --gpu mine/profile.toml --num-requests 8 --out replay
    """
    validation = jsim.validate_gpu(**options)
    return Output(validation.summary, validation)
