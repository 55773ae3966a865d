"""`jsim gpu`."""

import sys
from typing import Any

import jsim
from jsim.cli.command import command
from jsim.cli.menu import Menu
from jsim.cli.output import print_json, print_view
from jsim.options.harness import CalibrateOptions, GpuCheckOptions, ValidateOptions

_HELP = """Run allocators under real kernels.

It needs the extra `gpu`. With --device cpu it runs a tiny model.

jsim gpu check --device cpu --alloc jenga --model tiny-gemma-2
jsim gpu calibrate --out mine
"""

gpu = Menu("gpu", _HELP, {"Commands": dict.fromkeys(("check", "calibrate", "validate"), "harness")})


@command(GpuCheckOptions)
def check(*, json: bool, **options: Any) -> None:
    """Test that each allocator's pages give the right logits.

    It serves tiny models, and compares every logit with that of transformers. The exit status is 1 if any
    differs.

    jsim gpu check
    jsim gpu check --device cpu --alloc mine.py --model tiny-gemma-2
    """
    from jsim.results.harness_view import gpu_check_view

    rows = jsim.check_gpu(**options)
    print_json(rows) if json else print_view(gpu_check_view(rows))
    sys.exit(0 if all(row["passed"] for row in rows) else 1)


@command(CalibrateOptions)
def calibrate(*, json: bool, **options: Any) -> None:
    """Time operators and whole passes, and fit profiles to them.

    jsim gpu calibrate --out mine
    """
    from jsim.results.harness_view import calibration_view

    summary = jsim.calibrate_gpu(**options)
    folder = options.get("out", CalibrateOptions.out)
    print_json(summary) if json else print_view(calibration_view(summary, folder))


@command(ValidateOptions)
def validate(*, json: bool, **options: Any) -> None:
    """Replay a workload for real, beside its prediction.

    It compares steps, throughput and memory.

    jsim gpu validate --gpu mine/profile.toml --num-requests 8 --out replay
    """
    validation = jsim.validate_gpu(**options)
    print_json(validation.summary) if json else print_view(validation)
