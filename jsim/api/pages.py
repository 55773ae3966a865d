"""The page of each kind of result."""

from collections.abc import Sequence
from pathlib import Path

from jsim.api.capacities import Capacity
from jsim.api.comparisons import Comparison, Search
from jsim.api.folders import load
from jsim.api.harness_pages import harness_page
from jsim.api.replays import Replay
from jsim.api.runs import Result
from jsim.api.sizes import Sizing
from jsim.api.sweeps import Sweep
from jsim.config.experiments import CapacityOptions, SearchOptions
from jsim.config.size import SizeOptions
from jsim.errors import listed
from jsim.plots.choice import for_answer, for_replay, for_runs, for_sweep
from jsim.plots.pictures import pictures_of, stored_picture, without_homes
from jsim.report.footer import Trust
from jsim.report.layout import view
from jsim.report.page import repeating
from jsim.report.page.answers import comparison_answer, run_answer
from jsim.report.page.document import Page, Picture
from jsim.report.page.sizing_answers import capacity_answer, capacity_basis, search_answer, size_answer
from jsim.report.page.sweep_answers import axis_name, study_answer, sweep_answer
from jsim.report.phrases import counted, model_names, subject
from jsim.report.replay import replay_title, replay_view
from jsim.report.replay_answer import replay_answer, replay_limits
from jsim.report.run import run_title
from jsim.report.study import study_view
from jsim.results.answers import AnswerData
from jsim.results.contenders import as_rows, kind_of
from jsim.results.flat import Summary, served
from jsim.results.folders import KINDS, STUDY_FOLDER
from jsim.results.json_files import read_json
from jsim.results.replay import runs_of
from jsim.results.study import read_answer
from jsim.units import NEVER

_STUDY_CAPTION = "The study's figure. Any stars are published figures, and any whiskers are 95% intervals."


def page_of(folder: Path) -> Page:
    if folder.is_dir() and not any((folder / kind.mark).is_file() for kind in KINDS if kind.is_plotted):
        return harness_page(folder)
    match result := load(folder):
        case Result():
            return _run(folder, result)
        case Comparison():
            return _comparison(folder, result)
        case Replay():
            return _replay(folder, result)
        case Sweep():
            return (_study if STUDY_FOLDER.is_in(folder) else _sweep)(folder, result)
        case Sizing():
            return _sizing(folder, result)
        case Search():
            return _search(folder, result)
        case Capacity():
            return _capacity(folder, result)


def _run(folder: Path, run: Result) -> Page:
    summary = run.summary
    return Page(
        title=run_title(summary),
        answer=run_answer(summary),
        view=run.__rich__(),
        pictures=pictures_of(for_runs(without_homes(run))),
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
        pictures=pictures_of(for_runs(without_homes(comparison))),
        command=repeating.comparison_command(folder, comparison.summaries, comparison.baseline),
        runs=runs,
        version=runs[0]["jsim_version"],
    )


def _replay(folder: Path, replay: Replay) -> Page:
    summary = replay.summary
    return Page(
        title=replay_title(summary),
        answer=[replay_answer(summary), *replay_limits(summary)],
        view=replay_view(summary, answered=False),
        pictures=pictures_of(for_replay(replay)),
        command=repeating.replay_command(folder, summary),
        runs=[each["predicted"] for each in runs_of(summary)],
        version=summary["jsim_version"],
        basis="Measured, and simulated",
    )


def _sweep(folder: Path, sweep: Sweep) -> Page:
    runs = served(sweep.summaries)
    subjects, axes = set(map(subject, runs)), listed(map(axis_name, sweep.axes))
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
    runs = served(sweep.summaries)
    return pictures_of(for_sweep(without_homes(sweep.by_router()), None, None)) if runs else []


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


def _sizing(folder: Path, sizing: Sizing) -> Page:
    runs = _runs_of(sizing)
    return Page(
        title=f"How many GPUs does it take to serve {_served(runs)}?",
        answer=size_answer(sizing.summaries),
        view=sizing.__rich__(),
        pictures=pictures_of(for_answer(sizing)),
        command=repeating.answer_command(folder, "size", SizeOptions, sizing.options),
        runs=runs,
        version=_version(folder, sizing),
    )


def _search(folder: Path, search: Search) -> Page:
    runs = _runs_of(search)
    return Page(
        title=f"At what rate can the server take {_served(runs)}?",
        answer=search_answer(search.summaries),
        view=search.__rich__(),
        pictures=pictures_of(for_answer(search)),
        command=repeating.answer_command(folder, "search", SearchOptions, search.options),
        runs=runs,
        version=_version(folder, search),
    )


def _capacity(folder: Path, capacity: Capacity) -> Page:
    return Page(
        title=f"How many requests fit? {capacity.title}",
        answer=capacity_answer(capacity.summaries),
        view=view(capacity.__rich__(), Trust(capacity_basis(capacity.summaries))),
        pictures=pictures_of(for_answer(capacity)),
        command=repeating.answer_command(folder, "capacity", CapacityOptions, capacity.options),
        runs=served(capacity.summaries),
        version=_version(folder, capacity),
    )


def _runs_of(answer: AnswerData) -> list[Summary]:
    """Each with the name and the warnings of its entry."""
    return [
        (each["summary"] or {}) | {key: each[key] for key in ("alloc", "point", "warnings") if key in each}
        for each in served(answer.summaries)
    ]


def _served(runs: Sequence[Summary]) -> str:
    told = {f"{x['source']['name']} with {listed(model_names(x))}" for x in runs if "source" in x}
    return told.pop() if len(told) == 1 else "these requests"


def _version(folder: Path, answer: AnswerData) -> str:
    return str(read_json(folder / answer.kind.mark, NEVER)["jsim_version"])
