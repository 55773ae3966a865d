"""The page of each kind of result that the harness writes, none of which `load` opens."""

from pathlib import Path

from jsim.errors import InputError
from jsim.gpu_validate import tiny
from jsim.gpu_validate.calibration.names import CAMPAIGN_FILE, FORMAT_VERSION, SUMMARY_FILE
from jsim.plots.pictures import picture
from jsim.plots.validation import validation_figures
from jsim.report.harness import (
    calibration_view,
    campaign_view,
    gpu_check_view,
    validation_title,
    validation_view,
)
from jsim.report.page import repeating
from jsim.report.page.document import Page
from jsim.report.page.harness_answers import (
    calibration_answer,
    campaign_answer,
    gpu_check_answer,
    validation_answer,
)
from jsim.results.folders import GPU_CHECK_FOLDER, VALIDATION_FOLDER, plotted_kinds
from jsim.results.json_files import read_json
from jsim.results.validation import read_check, read_validation


def harness_page(folder: Path) -> Page:
    pages = {
        CAMPAIGN_FILE: _campaign,
        SUMMARY_FILE: _calibration,
        VALIDATION_FOLDER.mark: _validation,
        GPU_CHECK_FOLDER.mark: _gpu_check,
    }
    for mark, page in pages.items():
        if (folder / mark).is_file():
            return page(folder)
    raise InputError(f"{folder} is no --out of jsim gpu, a study, {plotted_kinds()}.")


def _validation(folder: Path) -> Page:
    summary = (validation := read_validation(folder)).summary
    return Page(
        title=f"Prediction against measurement: {validation_title(summary)}",
        answer=validation_answer(summary),
        view=validation_view(summary),
        pictures=[picture(draw, said) for said, draw in validation_figures(summary, validation.columns)],
        command=repeating.validation_command(folder, summary, tiny.names()),
        runs=[summary],
        version=summary["jsim_version"],
        basis="Predicted and measured",
    )


def _gpu_check(folder: Path) -> Page:
    check = read_check(folder)
    return Page(
        title=f"Do the allocators give the right output on {check['device']}?",
        answer=gpu_check_answer(check["runs"]),
        view=gpu_check_view(check["runs"]),
        pictures=[],
        command=repeating.gpu_check_command(folder, check),
        runs=[],
        version=check["jsim_version"],
        basis="Measured",
    )


def _calibration(folder: Path) -> Page:
    if "measured" not in (summary := read_json(folder / SUMMARY_FILE, FORMAT_VERSION)):
        raise InputError(
            f"the calibration in {folder} was stopped before its fit. jsim fit can fit its rows."
        )
    return Page(
        title=f"The time of each operator on {summary['device']}",
        answer=calibration_answer(summary),
        view=calibration_view(summary, "."),
        pictures=[],
        command=repeating.measuring_command(folder, "calibrate", summary),
        runs=[],
        version=summary["jsim_version"],
        basis="Measured",
    )


def _campaign(folder: Path) -> Page:
    summary = read_json(folder / CAMPAIGN_FILE, FORMAT_VERSION)
    return Page(
        title=f"jsim against real kernels on {summary['device']}",
        answer=campaign_answer(summary),
        view=campaign_view(summary, "."),
        pictures=[],
        command=repeating.measuring_command(folder, "campaign", summary),
        runs=[],
        version=summary["jsim_version"],
        basis="Predicted and measured",
    )
