"""The page of each kind of result."""

from pathlib import Path

from jsim.api.comparisons import Comparison
from jsim.api.folders import load
from jsim.api.runs import Result
from jsim.api.sweeps import Sweep
from jsim.gpu_validate import tiny
from jsim.plots.choice import for_runs, for_sweep
from jsim.plots.pictures import picture, pictures_of, stored_picture
from jsim.plots.validation import validation_figures
from jsim.report.harness import gpu_check_view, replay_title, validation_view
from jsim.report.page import repeating
from jsim.report.page.answers import comparison_answer, run_answer
from jsim.report.page.document import Page, Picture
from jsim.report.page.harness_answers import gpu_check_answer, validation_answer
from jsim.report.page.sweep_answers import study_answer, sweep_answer
from jsim.report.phrases import counted, label, listed, routed, subject
from jsim.report.study import study_view
from jsim.report.words import axis_label
from jsim.results.contenders import as_rows, kind_of
from jsim.results.flat import served
from jsim.results.folders import GPU_CHECK_FOLDER, STUDY_FOLDER, VALIDATION_FOLDER
from jsim.results.study import read_answer
from jsim.results.validation import read_check, read_validation

_STUDY_CAPTION = "The study's figure. Any stars are published figures, and any whiskers are 95% intervals."


def page_of(folder: Path) -> Page:
    own = {VALIDATION_FOLDER.mark: _validation, GPU_CHECK_FOLDER.mark: _gpu_check}
    if page := next((page for mark, page in own.items() if (folder / mark).is_file()), None):
        return page(folder)
    match result := load(folder):
        case Result():
            return _run(folder, result)
        case Comparison():
            return _comparison(folder, result)
        case Sweep():
            return (_study if (folder / STUDY_FOLDER.mark).is_file() else _sweep)(folder, result)


def _run(folder: Path, run: Result) -> Page:
    summary = run.summary
    return Page(
        title=", ".join(filter(None, (f"{label(summary)} serving {subject(summary)}", routed(summary)))),
        answer=run_answer(summary),
        view=run.__rich__(),
        pictures=pictures_of(for_runs(run)),
        command=repeating.run_command(folder, summary),
        runs=[summary],
        version=summary["jsim_version"],
    )


def _comparison(folder: Path, comparison: Comparison) -> Page:
    runs = served(rows := as_rows(comparison.summaries))
    return Page(
        title=f"{counted(len(rows), kind_of(rows))} compared on {subject(runs[0])}",
        answer=comparison_answer(rows),
        view=comparison.__rich__(),
        pictures=pictures_of(for_runs(comparison)),
        command=repeating.comparison_command(folder, comparison.summaries, comparison.baseline),
        runs=runs,
        version=runs[0]["jsim_version"],
    )


def _sweep(folder: Path, sweep: Sweep) -> Page:
    runs = served(sweep.summaries)
    subjects, axes = set(map(subject, runs)), listed(axis_label(axis) or "cases" for axis in sweep.axes)
    return Page(
        title=f"A sweep of {axes or 'seeds'}" + (f": {min(subjects)}" if len(subjects) == 1 else ""),
        answer=sweep_answer(sweep.by_router()),
        view=sweep.__rich__(),
        pictures=_of_sweep(sweep),
        command=repeating.sweep_command(folder, sweep),
        runs=runs,
        version=sweep.manifest["jsim_version"],
    )


def _of_sweep(sweep: Sweep) -> list[Picture]:
    return pictures_of(for_sweep(sweep.by_router(), None, None)) if served(sweep.summaries) else []


def _study(folder: Path, sweep: Sweep) -> Page:
    study = read_answer(folder)
    alt = f"Charts for the question: {study['question']}"
    return Page(
        title=study["question"],
        answer=study_answer(study, sweep),
        view=study_view(study, sweep),
        pictures=stored_picture(folder / "figure.png", _STUDY_CAPTION, alt) or _of_sweep(sweep),
        command=repeating.study_command(folder, study, sweep),
        runs=served(sweep.summaries),
        version=study["jsim_version"],
    )


def _validation(folder: Path) -> Page:
    summary = (validation := read_validation(folder)).summary
    return Page(
        title=f"Prediction against measurement: {replay_title(summary)}",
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
