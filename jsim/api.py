"""The library's entry points."""

import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from jsim.allocators.registry import ALLOCATORS, AllocatorSpec
from jsim.cache.cache import Cache
from jsim.errors import InputError, unknown
from jsim.models.catalog import preset_names
from jsim.models.model import Kind
from jsim.models.toml_file import as_fields
from jsim.options import CapacityOptions, ModelOptions, RunOptions
from jsim.results.capacity import Capacity, summarize_fit
from jsim.results.description import describe_deployment
from jsim.results.files import check_folder
from jsim.results.progress import progress_bar
from jsim.results.result import Result
from jsim.results.summary import request_columns, summarize
from jsim.results.warnings import rejections, run_warnings
from jsim.scenario import Scenario, load_requests, prepare
from jsim.server import DEFAULT_MODEL, Server, deploy, model_warnings, set_up
from jsim.sim.capacity import measure_fit
from jsim.sim.engine import Engine
from jsim.sim.speculation import Acceptance
from jsim.traces.trace import Trace
from jsim.units import format_bytes

_log = logging.getLogger("jsim")

_P = ParamSpec("_P")
_Options = TypeVar("_Options")
_Return = TypeVar("_Return")


def _keywords_of(
    options: Callable[_P, _Options],
) -> Callable[[Callable[[_Options], _Return]], Callable[_P, _Return]]:
    """Let a function of an options object be called, and type-checked, with the object's keywords."""

    known = inspect.signature(options).parameters

    def decorate(function: Callable[[_Options], _Return]) -> Callable[_P, _Return]:
        def with_keywords(*args: _P.args, **kwargs: _P.kwargs) -> _Return:
            for name in kwargs.keys() - known.keys():
                raise unknown("option", name, known)
            return function(options(*args, **kwargs))

        plain = [each.replace(annotation=each.empty) for each in known.values()]
        with_keywords.__signature__ = inspect.signature(function).replace(parameters=plain)  # type: ignore[attr-defined]
        with_keywords.__name__ = with_keywords.__qualname__ = function.__name__
        with_keywords.__doc__ = function.__doc__
        return with_keywords

    return decorate


@_keywords_of(RunOptions)
def run(options: RunOptions) -> Result:
    """Simulate one server from its first request to its last.

    The keywords are the options of `jsim run`, with underscores:

        result = jsim.run(workload="arxivqa", alloc="jenga", max_num_seqs=256)
        result.summary["waste"]

    Warnings go to the logger "jsim", and into the summary.

    Raises:
        InputError: An option or a file cannot be used, or not one request can be served.
    """
    spec = AllocatorSpec.parse(options.alloc)
    scenario = prepare(options)
    if options.out:
        check_folder(Path(options.out), keep=[options.trace, options.model])
    result = _simulate(scenario, spec, options.progress)
    _warn(result.summary["warnings"])
    if options.out:
        result.save(options.out)
    return result


def _simulate(scenario: Scenario, spec: AllocatorSpec, progress: bool) -> Result:
    server, source, limits, config = scenario.server, scenario.source, scenario.limits, scenario.config
    allocator, draft = spec.build(server.setup), server.deployment.draft
    cache = Cache(allocator, max_chunk=limits.max_num_batched_tokens)
    acceptance = Acceptance(config["acceptance_rate"], config["seed"]) if draft else None
    with progress_bar(len(source.trace), enabled=progress) as advance:
        record = Engine(source.trace, cache, limits, scenario.executor, acceptance, advance).run()
    if record.accounts is None or len(record.refusals) == len(source.trace):
        reasons = allocator.notes + rejections(record, cache, limits, len(source.trace))
        raise InputError(f"no request can be served. {' '.join(reasons)}")

    requests = request_columns(source.trace, record)
    context: dict[str, Any] = {
        "allocator": {
            "name": spec.name,
            "options": spec.options,
            **allocator.report(record.accounts.mean_usage),
        },
        "model": as_fields(server.deployment.whole),
        "draft_model": draft and draft.name,
        "source": {
            "name": source.name,
            "stand_in": source.stand_in,
            "span_s": source.trace.span_s,
            **source.details,
        },
        "hardware": scenario.hardware,
        "config": config,
        "warnings": server.warnings + source.notes + run_warnings(record, cache, limits, len(source.trace)),
    }
    summary = summarize(config["alloc"], requests, record, server.setup.pool_bytes) | context
    return Result(summary, requests, record.accounts.timeline)


@_keywords_of(CapacityOptions)
def capacity(options: CapacityOptions) -> Capacity:
    """How many requests of one shape, or of a trace's lengths, fit at once under each allocator.

        jsim.capacity(model="ministral-8b", input_len=100_000).table

    The keywords are the options of `jsim capacity`. Warnings go to the logger "jsim", and into the result.

    Raises:
        InputError: An option or a file cannot be used.
    """
    specs = {text: AllocatorSpec.parse(text) for text in options.alloc or ALLOCATORS}
    server = set_up(options, options.model or DEFAULT_MODEL)
    if options.trace:
        source = load_requests(options, server, workload=None)
        requests = f"the lengths in {source.name}"
    else:
        source = load_requests(replace(options, num_requests=1), server, workload="fixed")
        requests = _check_shape(source.trace, server)

    limits = (server.max_model_len, server.max_num_batched_tokens, options.enable_chunked_prefill)
    summaries = []
    for text, spec in specs.items():
        fit = measure_fit(partial(spec.build, server.setup), source.trace, *limits)
        summary = summarize_fit(text, fit, server.setup.pool_bytes, server.warnings + source.notes)
        config = asdict(options) | {"alloc": text, "model": options.model or DEFAULT_MODEL}
        summaries.append(summary | {"config": config})
    _warn(warning for summary in summaries for warning in summary["warnings"])
    pool = format_bytes(server.setup.pool_bytes)
    return Capacity(f"{server.deployment.target.name} in a pool of {pool}: {requests}", summaries)


def _check_shape(trace: Trace, server: Server) -> str:
    """The one request's shape in words, unless it is longer than the model."""
    images, output = sum(trace.images[0]), trace.output_len.item(0)
    text = trace.input_len.item(0) - images
    length = text + output + (0 if server.deployment.target.has(Kind.CROSS) else images)
    if length > server.max_model_len:
        raise InputError(
            f"{length:,} tokens exceed the limit of {server.max_model_len:,}. Raise --max-model-len."
        )
    return (f"{images:,} image tokens, " if images else "") + f"{text:,} in, {output:,} out"


@_keywords_of(ModelOptions)
def describe_model(options: ModelOptions) -> dict[str, Any]:
    """A model's layer groups, bytes and page sizes: what `jsim model --json` prints.

        jsim.describe_model(model="jamba-1.5-mini", split_state=True)["lcm_page_bytes"]

    Raises:
        InputError: The model cannot be read, or has a cache structure that jsim does not understand.
    """
    deployment = deploy(options, options.model or DEFAULT_MODEL)
    max_model_len = int(options.max_model_len or deployment.target.max_model_len)
    _warn(model_warnings(deployment, max_model_len))
    return describe_deployment(deployment, max_model_len, options.block_size)


def list_models() -> list[str]:
    """The names of the presets."""
    return preset_names()


def describe_presets() -> list[dict[str, Any]]:
    """For the command's list, which marks what is assumed and so needs no warnings."""
    defaults = ModelOptions()
    deployments = (deploy(defaults, name) for name in preset_names())
    return [describe_deployment(each, each.whole.max_model_len, defaults.block_size) for each in deployments]


def _warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        _log.warning(warning)
