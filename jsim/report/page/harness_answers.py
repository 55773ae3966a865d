"""What each kind of result from the harness comes to."""

from collections.abc import Sequence

from jsim.errors import listed
from jsim.report.phrases import counted, percent
from jsim.results.flat import Summary
from jsim.results.validation import is_cpu

_HARNESS = "This is jsim's own harness, and not a real server."
_ON_A_CPU = "It ran on a CPU, and says nothing of a GPU's kernels."


def validation_answer(summary: Summary) -> list[str]:
    error, measured, wrong = summary["step_error"]["all"], summary["measured"], summary["ledger_mismatches"]
    said = (
        f"Over {counted(error['steps'], 'step')} on {summary['device']}, the predicted time of a step is off "
        f"by {percent(error['median'])} at the median, and by at most {percent(error['p90'])} in nine of ten."
    )
    if measured:
        off = summary["predicted"]["requests_per_s"] / measured["requests_per_s"] - 1
        said += f" The predicted throughput is {abs(off):,.1%} too {'high' if off > 0 else 'low'}."
    return [
        said,
        "The run was cut short, so there is no throughput to compare." * (not measured),
        f"The simulated memory was not what the device held in {counted(wrong, 'step')}." * bool(wrong),
        _HARNESS,
        _ON_A_CPU * is_cpu(summary["device"]),
    ]


def gpu_check_answer(runs: Sequence[Summary]) -> list[str]:
    failed = [f"{run['alloc']} on {run['model']}" for run in runs if not run["passed"]]
    test = f"the output of the transformers library, to within {runs[0]['tolerance']:g} in every logit"
    said = f"Every run passed: served from each allocator's pages, each model gave {test}."
    if failed:
        said = f"{len(failed):,} of {counted(len(runs), 'run')} failed to give {test}: {listed(failed)}."
    return [said, "This tests correctness, and not speed.", _ON_A_CPU * is_cpu(runs[0]["device"])]


def calibration_answer(summary: Summary) -> list[str]:
    errors = [each["median"] for each in summary["measured"].values()]
    said = f"Curves were fitted for {counted(len(errors), 'term')}"
    if errors:
        said += f", with median errors of {percent(min(errors))} to {percent(max(errors))} on held-out shapes"
    return [f"{said}.", _HARNESS, _ON_A_CPU * is_cpu(summary["device"]), *summary["warnings"]]


def campaign_answer(summary: Summary) -> list[str]:
    checks, errors = summary["checks"], [each["step_error"]["median"] for each in summary["replays"].values()]
    said = (
        f"{sum(run['passed'] for run in checks):,} of {counted(len(checks), 'check')} gave the right output."
    )
    if errors:
        said += (
            f" In {counted(len(errors), 'validation')}, the predicted time of a step is off by "
            f"{percent(min(errors))} to {percent(max(errors))} at the median."
        )
    failed = f"These jobs failed: {listed(summary['failed'])}." * bool(summary["failed"])
    return [said, failed, _HARNESS, _ON_A_CPU * is_cpu(summary["device"])]
