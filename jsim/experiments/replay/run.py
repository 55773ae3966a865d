"""From options to a replay's result, and to the file of its profile."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsim.config.replay import ReplayOptions
from jsim.errors import InputError, expanded
from jsim.experiments.input_cache import InputCache
from jsim.experiments.progress import progress_bar
from jsim.experiments.replay.case import Case
from jsim.replacing import explained, replace_text
from jsim.results.replay import ReplayData, beside, replay_of
from jsim.timing.profile_file import load_profile, to_toml
from jsim.traces.benchmark import Benchmark, read_benchmarks

_USUAL_TRIALS = 40


def replay_files(options: ReplayOptions, keywords: dict[str, Any]) -> ReplayData:
    """The `keywords` are those that repeat it."""
    options.require_one_model("replay")
    target, input_cache = _target(options), InputCache()
    benchmarks, passed_over = _read(keywords["files"], options.runs)
    cases = [Case.of(each, options, input_cache) for each in benchmarks]
    if not target:
        runs = [beside(x.benchmark, x.simulate(progress=options.progress), x.assumptions) for x in cases]
        return replay_of(runs, None, keywords, passed_over)

    from jsim.experiments.replay.calibration import calibrate  # it imports SciPy

    with progress_bar(_USUAL_TRIALS, "trials, or so", enabled=options.progress) as advance:
        fitted = calibrate(cases, input_cache.profile(str(options.gpu)), str(options.calibrate), advance)
    replace_text(target, to_toml(fitted.profile))
    runs = [
        beside(case.benchmark, predicted, case.assumptions, held_out)
        for case, predicted, held_out in zip(cases, fitted.predicted, fitted.held_out, strict=True)
    ]
    calibration = {"profile": target.name, **fitted.summary}
    return replay_of(runs, calibration, keywords | {"calibrate": target.name}, passed_over)


def _read(files: list[str], runs: list[int | str]) -> tuple[list[Benchmark], list[str]]:
    """Each file once, and with its folder's name if another has its own."""
    paths = list({path.resolve(): path for path in map(expanded, files)}.values())
    names, benchmarks, passed_over = Counter(path.name for path in paths), [], []
    for path in paths:
        own, failures = read_benchmarks(path, runs)
        file_name = f"{path.absolute().parent.name}/{path.name}" if names[path.name] > 1 else ""
        benchmarks += [replace(each, file_name=file_name) for each in own]
        passed_over += failures
    return benchmarks, passed_over


def _target(options: ReplayOptions) -> Path | None:
    """The profile to write, if that can be done without loss."""
    if not options.calibrate:
        return None
    if (path := expanded(str(options.calibrate))).suffix.lower() != ".toml":
        raise InputError(f"--calibrate takes the profile to write, which ends in .toml, and not {path.name}.")
    if path.resolve() == expanded(str(options.gpu)).resolve():
        raise InputError(f"{path} is the --gpu that the fit starts from. Choose another --calibrate.")
    with explained(path):
        if path.exists() and not _is_as_calibrated(path):
            raise InputError(
                f"{path} exists, and is not as a calibration wrote it. Choose another --calibrate."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _is_as_calibrated(path: Path) -> bool:
    with suppress(InputError):
        profile = load_profile(str(path.absolute()))
        return "calibration" in profile.own and to_toml(profile) == path.read_text(encoding="utf-8")
    return False
