"""The entry points that describe and prepare a run's inputs: models, traces and GPU profiles."""

import math
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jsim._version import __version__
from jsim.api.calls import keywords_of, warn
from jsim.config.in_memory import in_memory
from jsim.config.inputs import FitOptions, ProfileOptions, TraceOptions, WriteOptions
from jsim.config.model import AUTO, ModelOptions
from jsim.errors import InputError
from jsim.experiments import without_effect
from jsim.experiments.deployment import deploy, model_warnings
from jsim.experiments.server import DEFAULT_MODEL
from jsim.experiments.sources import Requests
from jsim.models.catalog import preset_names
from jsim.models.deployment import Deployment
from jsim.models.model import Kind
from jsim.models.toml_file import as_fields, group_fields
from jsim.models.weights import count_params, known_sizes
from jsim.replacing import replace_text
from jsim.timing.profile import TERMS, Profile
from jsim.timing.profile_file import load_profile, to_toml
from jsim.traces.own_format import check_target, write_own
from jsim.traces.reader import NotATraceError
from jsim.traces.stats import describe_trace
from jsim.traces.trace import Source
from jsim.workloads.catalog import settings_in


@keywords_of(ModelOptions)
def describe_model(options: ModelOptions) -> dict[str, Any]:
    """A model's layer groups, bytes and page sizes: what `jsim model --json` prints.

        jsim.describe_model(model="jamba-1.5-mini", split_state=True)["lcm_page_bytes"]

    Raises:
        InputError: The model cannot be read, or has a cache structure that jsim does not understand.
    """
    deployment = deploy(options, options.model or DEFAULT_MODEL)
    given = None if options.max_model_len == AUTO else options.max_model_len
    max_model_len = int(given or deployment.target.max_model_len)
    warn(without_effect.warnings(options.given, without_effect.of_model(deployment)))
    warn(model_warnings(deployment, max_model_len))
    return _model_fields(deployment, max_model_len, options.block_size)


def list_models() -> list[str]:
    """The names of the presets."""
    return preset_names()


def describe_presets() -> list[dict[str, Any]]:
    """For the command's list, which marks what is assumed and so needs no warnings."""
    defaults = ModelOptions()
    deployments = (deploy(defaults, name) for name in preset_names())
    return [_model_fields(each, each.whole.max_model_len, defaults.block_size) for each in deployments]


def _model_fields(deployment: Deployment, max_model_len: int, block_size: int) -> dict[str, Any]:
    whole = deployment.whole
    sized = all(map(known_sizes, deployment.models))
    # Embeddings borrow another group's page, so they have none of their own.
    pages = [
        None if group.kind is Kind.EMBEDDING else group.page_bytes(group.block_size(block_size))
        for group in deployment.groups
    ]
    own_pages = [size for size in pages if size]
    growing = [
        group for group in deployment.groups if group.kind not in (Kind.STATE, Kind.CROSS, Kind.EMBEDDING)
    ]
    growth = sum(group.growth_bytes for group in deployment.groups)
    return as_fields(whole) | {
        "params": count_params(whole) if whole.shape else None,
        "max_model_len": max_model_len,
        "tensor_parallel_size": deployment.gpus,
        "weights_bytes": deployment.weights_bytes if sized else None,
        "groups": [group_fields(group) for group in deployment.groups],
        "draft_groups": len(deployment.draft.groups) if deployment.draft else 0,
        "kv_bytes_per_token": sum(group.entry_bytes for group in growing),
        "growth_bytes_per_token": growth.numerator if growth.denominator == 1 else float(growth),
        "state_bytes": sum(group.layers * group.state_bytes for group in deployment.groups),
        "block_size": block_size,
        "small_page_bytes": pages,
        "gcd_page_bytes": math.gcd(*own_pages),
        "max_page_bytes": max(own_pages),
        "lcm_page_bytes": math.lcm(*own_pages),
    }


@keywords_of(TraceOptions)
def trace_stats(options: TraceOptions) -> dict[str, Any]:
    """The lengths, rate, burstiness and ceiling on prefix hits of a trace, a data set or a workload.

        jsim.trace_stats(trace="conversation_trace.jsonl")["ideal_hit_rate"]

    The keywords are the options of `jsim trace stats`, and the result is what its `--json` prints.

    Raises:
        InputError: An option or a file cannot be used.
    """
    return _trace_fields(*_load_trace(options))


@keywords_of(WriteOptions)
def write_trace(options: WriteOptions) -> dict[str, Any]:
    """Save a trace, a data set or a workload in jsim's own format. Returns its `trace_stats`.

        jsim.write_trace(workload="sharegpt", request_rate=5, out="chat.jsonl")

    This is both `jsim trace convert` and `jsim trace make`, whose options are the keywords.

    Raises:
        InputError: An option or a file cannot be used, or `out` is some other file.
    """
    if not options.out:
        raise InputError("give --out, the file to write.")
    out = Path(options.out).expanduser()
    if options.trace and out.resolve() == Path(options.trace).expanduser().resolve():
        raise InputError(f"{out} is the input. Choose another --out.")
    check_target(out)
    source, needless = _load_trace(options)
    write_own(source, out)
    return _trace_fields(source, needless)


def _trace_fields(source: Source, warnings: list[str]) -> dict[str, Any]:
    return describe_trace(replace(source, notes=warnings + source.notes))


def _load_trace(options: TraceOptions) -> tuple[Source, list[str]]:
    """With the warnings that are about the options, and no part of the trace. Here a data set may be named as
    the trace."""
    source = None
    with suppress(NotATraceError):  # whose traceback would keep the parsed file in memory
        model, longest = str(options.model or ""), int(options.max_model_len or 0)
        source = Requests(options).as_named(model or None, longest or None)
    if source is None:
        if in_memory(str(options.trace)):
            raise InputError(f"{options.trace} holds text, and not its lengths. Add columns of token counts.")
        return _load_trace(options.replace(trace=None, dataset=options.trace))
    reasons = dict(without_effect.of_requests(options, source))
    if options.trace:
        reasons["max_model_len"] = "a trace is not shortened or filtered"
        if not any(source.trace.images):
            reasons["model"] = f"{source.name} has no images to count"
    needless = without_effect.warnings(options.given | settings_in(options.workload or ""), reasons.items())
    warn(needless + source.notes)
    return source, needless


@keywords_of(ProfileOptions)
def describe_profile(options: ProfileOptions) -> dict[str, Any]:
    """A GPU's data sheet and terms, each with where it came from: what `jsim profile --json` prints.

        jsim.describe_profile(gpu="l4")["terms"]["gemm"]["basis"]

    Raises:
        InputError: The profile cannot be read.
    """
    return _profile_fields(load_profile(str(options.gpu)))


@keywords_of(FitOptions)
def fit_profile(options: FitOptions) -> dict[str, Any]:
    """Fit a profile to a folder of operator timings, and write it. Returns it as `describe_profile` does.

        jsim.fit_profile(tables="timings", gpu="my_gpu.toml", out="fitted.toml")

    Raises:
        InputError: A file cannot be used, or `out` is a file that is no profile.
    """
    from jsim.experiments.fitting import fit

    if not (options.tables and options.gpu):
        raise InputError("give the folder of timings, and the --gpu that they are of.")
    tables, out = Path(options.tables).expanduser(), Path(options.out).expanduser() if options.out else None
    if out and out.exists():
        _require_profile(out)
    runs = Path(options.runs).expanduser() if options.runs else None
    source = options.source or f"Timings in {tables.resolve().name}"
    result = fit(
        load_profile(str(options.gpu)), tables, runs, "measured" if options.measured else "fitted", source
    )
    warn(result.notes)
    if not result.terms:
        raise InputError(f"{tables} lacks the rows to fit any term.")
    if out:
        replace_text(out, to_toml(result.profile))
    return _profile_fields(result.profile) | {"fitted": list(result.terms)}


def _require_profile(path: Path) -> None:
    try:
        load_profile(str(path.absolute()))
    except InputError:
        raise InputError(f"{path} exists and is no profile. Choose another --out.") from None


def _profile_fields(profile: Profile) -> dict[str, Any]:
    terms = {name: profile.term(name) for name in TERMS}
    described = {
        name: {
            "basis": term.basis,
            "source": term.source,
            "error": term.error or None,
            "curve": asdict(term.curve),
        }
        for name, term in terms.items()
    }
    return {"jsim_version": __version__, "name": profile.name, **asdict(profile.sheet), "terms": described}
