"""From options to a replay's result, and to the file of its profile."""

from pathlib import Path
from typing import Any

from jsim.config.replay import ReplayOptions
from jsim.errors import InputError, expanded
from jsim.experiments.input_cache import InputCache
from jsim.experiments.progress import progress_bar
from jsim.experiments.replay.case import Case
from jsim.replacing import explained, replace_text
from jsim.results.replay import ReplayData, beside, replay_of
from jsim.timing.profile_file import require_replaceable, to_toml
from jsim.traces.benchmark import read_benchmarks

_USUAL_TRIALS = 40


def replay_files(options: ReplayOptions, keywords: dict[str, Any]) -> ReplayData:
    """The `keywords` are those that repeat it."""
    options.require_one_model("replay")
    target, input_cache = _target(options), InputCache()
    cases, passed_over = [], []
    for path in {(path := expanded(name)).resolve(): path for name in keywords["files"]}.values():
        benchmarks, failures = read_benchmarks(path, options.runs)
        cases += [Case.of(each, options, input_cache) for each in benchmarks]
        passed_over += failures
    if not target:
        runs = [
            beside(each.benchmark, each.simulate(progress=options.progress), each.assumptions)
            for each in cases
        ]
        return replay_of(runs, None, keywords, passed_over)

    from jsim.experiments.replay.calibration import calibrate  # it imports SciPy

    with progress_bar(_USUAL_TRIALS, "trials, or so", enabled=options.progress) as advance:
        fitted = calibrate(cases, input_cache.profile(str(options.gpu)), advance)
    replace_text(target, to_toml(fitted.profile))
    runs = []
    for case, predicted, held_out in zip(cases, fitted.predicted, fitted.held_out, strict=True):
        predicted.summary["config"]["gpu"] = str(options.calibrate)
        runs.append(beside(case.benchmark, predicted, case.assumptions, held_out))
    calibration = {"profile": target.name, **fitted.summary}
    return replay_of(runs, calibration, keywords | {"calibrate": target.name}, passed_over)


def _target(options: ReplayOptions) -> Path | None:
    """The profile to write, if that can be done without loss."""
    if not options.calibrate:
        return None
    if (path := expanded(str(options.calibrate))).suffix.lower() != ".toml":
        raise InputError(f"--calibrate takes the profile to write, which ends in .toml, and not {path.name}.")
    if path.resolve() == expanded(str(options.gpu)).resolve():
        raise InputError(f"{path} is the --gpu that the fit starts from. Choose another --calibrate.")
    with explained(path):
        require_replaceable(path, "--calibrate")
        path.parent.mkdir(parents=True, exist_ok=True)
    return path
