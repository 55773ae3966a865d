"""For each kind of result, the shortest command that gives its numbers again.

Only what is stored is read: no model is fetched, and no plug-in is run.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jsim.allocators.registry import ALLOCATORS
from jsim.config.commands import Options
from jsim.config.engine_args import BY_RELEASE
from jsim.config.harness import ValidateOptions
from jsim.config.releases import DEFAULT_ENGINE, release_of
from jsim.config.schema import OptionSet, options_of
from jsim.errors import InputError, listed
from jsim.experiments.server import engine_args
from jsim.experiments.study import questions, read_study
from jsim.experiments.sweep.file import keywords_in
from jsim.models.toml_file import from_fields
from jsim.report.page.command import Command, command_in, has_cases
from jsim.results.contenders import ROUTER
from jsim.results.flat import Summary, served
from jsim.results.paths import StoredPaths, files_in, with_paths
from jsim.results.sweep import RECIPE, SweepData
from jsim.results.validation import is_cpu
from jsim.timing.profile_file import load_profile

_FILLED_IN = sorted({"max_model_len", *BY_RELEASE})
_OF_A_TINY_MODEL = ("max_model_len", "max_num_batched_tokens")
"""The harness has defaults of its own for these."""
_CHOOSE_ALLOCATORS = {"engine", "served_model", ROUTER}
"""With any of these, a comparison may not be of all allocators by default."""
_MEASURED = "It measures anew, so its figures will be like these only on the same kind of device."


def needed(summary: Summary, declared: type[Options] = Options) -> dict[str, Any]:
    """A run's options but the allocator, without those that would be the same if they were not given."""
    config = summary["config"]
    options = changed(config, declared)
    if options.get("engine") == DEFAULT_ENGINE:
        del options["engine"]
    with suppress(InputError):  # without its GPU's file the defaults are not known, and all stay
        if options.get(name := "scheduler_reserve_full_isl") == getattr(
            release_of(config.get("engine")), name
        ):
            del options[name]
        profile = load_profile(config["gpu"] or summary["hardware"]["gpu"])  # the harness may choose it
        profile = profile.with_memory(config["gpu_memory"]) if config.get("gpu_memory") else profile
        models = [from_fields(each["model"], "the model") for each in summary.get("models") or [summary]]

        def servers(values: Mapping[str, Any]) -> list[object]:
            given = declared.model_construct(**values)
            return [engine_args(given, model, profile) for model in models]

        as_run = servers(options)
        for name in _FILLED_IN:
            if servers(fewer := {key: options[key] for key in options if key != name}) == as_run:
                options = fewer
    return options


def changed(values: Mapping[str, Any], declared: type[OptionSet] = Options) -> dict[str, Any]:
    """Those that are not at their declared defaults, but the allocator."""
    return {
        name: values[name]
        for name, option in options_of(declared).items()
        if name != "alloc" and values.get(name) not in (None, option.default)
    }


def run_command(folder: Path, summary: Summary) -> Command:
    return command_in(folder, ["run"], {"alloc": as_given(summary, "alloc")} | needed(summary))


def as_given(entry: Summary, option: str) -> str:
    """Its allocator or router as it was typed, with any label, but with the paths that its `config` has."""
    paths = {Path(each).name: each for each in files_in({option: entry.get("config", {}).get(option)})}
    return str(with_paths({option: entry[option]}, lambda file: paths.get(Path(file).name, file))[option])


def contenders(entries: Sequence[Summary], baseline: Summary | None) -> dict[str, Any]:
    """The allocators and routers of entries that stand side by side, and their baseline if not the first."""
    options: dict[str, Any] = {}
    for option in ("alloc", ROUTER) if ROUTER in entries[0] else ("alloc",):
        with_runs_last = [*entries, *served(entries)]
        texts = {each[option]: as_given(each, option) for each in with_runs_last}
        options[option] = list(texts.values())
        if baseline and baseline[option] != entries[0][option]:
            options["baseline"] = texts[baseline[option]]
    return options


def comparison_command(folder: Path, entries: Sequence[Summary], baseline: str) -> Command:
    first = served(entries)[0]
    own = contenders(entries, next(each for each in entries if each.get("name", each["alloc"]) == baseline))
    own |= {"matched": True} if first.get("unmatched") is not None else {}
    options = own | {name: value for name, value in needed(first).items() if name not in own}
    if options["alloc"] == [*ALLOCATORS.built_in] and not options.keys() & _CHOOSE_ALLOCATORS:
        del options["alloc"]
    return command_in(folder, ["compare"], options)


def replay_command(folder: Path, summary: Summary) -> Command:
    """A file's last run is named, as more may be appended."""
    options = {name: value for name, value in summary["options"].items() if name != "files"}
    files = {"files": summary["options"]["files"]}
    if not summary["earlier"] and summary["benchmark"]["runs"] > 1:
        options["run"] = summary["benchmark"]["run"]
    words = ["replay", *StoredPaths(folder, []).options(files)["files"]]
    return command_in(folder, words, options, [files])


def sweep_command(folder: Path, sweep: SweepData) -> Command:
    """Flags cannot give cases. And only the sweep's own file says where the files of its axes are."""
    keywords, configs = keywords_in(sweep.manifest), [each["config"] for each in served(sweep.summaries)]
    grid = {name: keywords[name] for name in ("alloc", "vary")}
    if has_cases(grid) or any(map(_is_a_path, files_in(grid))):
        return command_in(folder, ["sweep", RECIPE], {"out": "again"}, [{"trace": f"./{RECIPE}"}, *configs])
    usual = {"baseline": keywords["alloc"][0], "matched": False, "seeds": 1}
    own = {name: keywords[name] for name, default in usual.items() if keywords[name] != default}
    options = {"alloc": grid["alloc"], **own, "vary": grid["vary"], **changed(keywords)}
    return command_in(folder, ["sweep"], options, configs)


def _is_a_path(name: str) -> bool:
    return bool(Path(name).suffix) or Path(name).name != name


def answer_command(folder: Path, name: str, declared: type[OptionSet], given: Summary) -> Command:
    """Of `size`, `search` or `capacity`."""
    allocs = {"alloc": given["alloc"]} if "alloc" in given else {}
    return command_in(folder, [name], allocs | changed(given, declared))


def study_command(folder: Path, study: Summary, sweep: SweepData) -> Command:
    """A study of 0.1.0 does not say whose it was, and would now run with other defaults."""
    name, seeds = study["name"], sweep.manifest["seeds"]
    if "built_in" not in study:
        return sweep_command(folder, sweep).noting(f"It repeats the runs of the study {name}, as they were.")
    if not study["built_in"] or name not in questions():
        options = {"quick": True} if study["quick"] else {"seeds": seeds}
        return Command(["study", f"{name}.toml"], options, []).noting(
            f"Run it in the folder that has {name}.toml, which is not part of the result. Without that file, "
            f"jsim sweep {RECIPE} --out again in the result's folder repeats the runs."
        )
    file = read_study(name)
    options = {"seeds": seeds} if seeds != file.keywords.get("seeds", 1) else {}
    options = ({"quick": True} if study["quick"] else options) | ({"data": "DATA"} if file.data else {})
    public = listed(f"{each} (from {where})" for each, where in file.data.items())
    return Command(["study", name], options, ["Run it in any folder."]).noting(
        public and f"In place of DATA, name a folder that has {public}."
    )


def validation_command(folder: Path, summary: Summary, tiny_models: Collection[str]) -> Command:
    config = summary["config"]
    options = {"alloc": as_given(summary, "alloc"), **_device([summary])} | needed(summary, ValidateOptions)
    if (model := Path(config["model"])).stem in tiny_models:
        options |= {name: config[name] for name in _OF_A_TINY_MODEL}
        options |= {"model": model.stem} if model.parent.name == "tiny" else {}
    options |= {"load_format": "auto"} if summary["weights"] == "checkpoint" else {}
    return command_in(folder, ["gpu", "validate"], options).noting(_MEASURED)


def gpu_check_command(folder: Path, check: Summary) -> Command:
    of_runs = partial(_distinct, check["runs"])
    options = {"alloc": of_runs("alloc"), "model": of_runs("model"), **_device(check["runs"])}
    options |= {"block_size": check["block_size"]} if check.get("block_size") else {}
    return command_in(folder, ["gpu", "check"], options).noting(_MEASURED)


def measuring_command(folder: Path, name: str, summary: Summary) -> Command:
    """Of a calibration or a campaign, neither of which stores how far it was told to go."""
    options = {key: summary[key] for key in ("model", "backend") if key in summary}
    options |= {"device": "cpu"} if is_cpu(summary["device"]) else {}
    limits = "Any limit on its time or its cases was not recorded."
    return command_in(folder, ["gpu", name], options | {"out": "again"}).noting(_MEASURED, limits)


def _distinct(runs: Sequence[Summary], field: str) -> list[str]:
    return list(dict.fromkeys(run[field] for run in runs))


def _device(runs: Sequence[Summary]) -> dict[str, str]:
    """Flash attention is what a GPU takes by itself where it can."""
    backend, *others = _distinct(runs, "backend")
    on_cpu = is_cpu(runs[0]["device"])
    is_chosen = not others and backend in (("triton",) if on_cpu else ("triton", "torch"))
    return ({"device": "cpu"} if on_cpu else {}) | ({"backend": backend} if is_chosen else {})
