"""The library's entry points."""

import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from jsim.allocators.registry import ALLOCATORS, AllocatorSpec
from jsim.comparing import compare_all, contenders
from jsim.errors import InputError, unknown
from jsim.models.catalog import preset_names
from jsim.models.model import Kind
from jsim.options import CapacityOptions, CheckOptions, CompareOptions, ModelOptions, RunOptions
from jsim.results.capacity import Capacity, summarize_fit
from jsim.results.comparison import Comparison
from jsim.results.description import describe_deployment
from jsim.results.files import COMPARISON_FOLDER, RUN_FOLDER
from jsim.results.progress import progress_bar
from jsim.results.result import Result
from jsim.scenario import load_requests, prepare
from jsim.server import DEFAULT_MODEL, Server, deploy, model_warnings, set_up
from jsim.sim.capacity import measure_fit
from jsim.simulation import simulate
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
        RUN_FOLDER.check(Path(options.out), keep=[options.trace, options.model])
    result = simulate(scenario, options.alloc, spec, options.progress)
    _warn(result.summary["warnings"])
    if options.out:
        result.save(options.out)
    return result


@_keywords_of(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Serve the same requests under each of several allocators.

        jsim.compare(workload="arxivqa", alloc=["vllm", "jenga"], matched=True).table

    The keywords are the options of `jsim compare`. An allocator that cannot serve the case is a row with
    its `error`. Warnings go to the logger "jsim", and into the summaries.

    Raises:
        InputError: An option or a file cannot be used, or no allocator can serve any request.
    """
    specs, baseline = contenders(options)
    scenario = prepare(options)
    if options.out:
        COMPARISON_FOLDER.check(Path(options.out), keep=[options.trace, options.model])
    comparison = compare_all(scenario, specs, baseline, matched=options.matched, progress=options.progress)
    _warn_of_each(comparison.summaries)
    if options.out:
        comparison.save(options.out)
    return comparison


@_keywords_of(CheckOptions)
def check_allocator(options: CheckOptions) -> dict[str, Any]:
    """Put an allocator and its eviction order through the invariants: what `jsim check --json` prints.

        assert jsim.check_allocator(alloc="my_allocator.py")["passed"]

    Raises:
        InputError: The allocator cannot be loaded, or refuses its options.
    """
    from jsim.invariants.check import check

    with progress_bar(options.cases, "cases", enabled=options.progress) as advance:
        return check(options.alloc, options.cases, options.seed, advance)


@_keywords_of(CapacityOptions)
def capacity(options: CapacityOptions) -> Capacity:
    """How many requests of one shape, or of a trace's lengths, fit at once under each allocator.

        jsim.capacity(model="ministral-8b", input_len=100_000).table

    The keywords are the options of `jsim capacity`. Warnings go to the logger "jsim", and into the result.

    Raises:
        InputError: An option or a file cannot be used.
    """
    specs = {text: AllocatorSpec.parse(text) for text in options.alloc or ALLOCATORS.built_in}
    server = set_up(options, options.model or DEFAULT_MODEL)
    if options.trace:
        source = load_requests(options, server, workload=None)
        requests = f"the lengths in {source.name}"
    else:
        source = load_requests(replace(options, num_requests=1), server, workload="fixed")
        requests = _check_shape(source.trace, server)

    summaries: list[dict[str, Any]] = []
    for text, spec in specs.items():
        try:
            fit = measure_fit(partial(spec.build, server.setup), source.trace, options.enable_chunked_prefill)
        except InputError as error:
            if len(specs) == 1:
                raise
            summaries.append({"alloc": text, "error": str(error)})
            continue
        summary = summarize_fit(text, fit, server.setup.pool_bytes, server.warnings + source.notes)
        config = asdict(options) | {"alloc": text, "model": options.model or DEFAULT_MODEL}
        summaries.append(summary | {"config": config})
    _warn_of_each(summaries)
    pool = format_bytes(server.setup.pool_bytes)
    return Capacity(f"{server.deployment.target.name} in a pool of {pool}: {requests}", summaries)


def _check_shape(trace: Trace, server: Server) -> str:
    """The one request's shape in words, unless it is longer than the model."""
    images, output = sum(trace.images[0]), trace.output_len.item(0)
    text = trace.input_len.item(0) - images
    length = text + output + (0 if server.deployment.target.has(Kind.CROSS) else images)
    if length > server.setup.max_model_len:
        raise InputError(
            f"{length:,} tokens exceed the limit of {server.setup.max_model_len:,}. Raise --max-model-len."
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


def _warn_of_each(summaries: list[dict[str, Any]]) -> None:
    """A warning that is not everybody's says whose it is."""
    served = [summary for summary in summaries if "warnings" in summary]
    for warning in dict.fromkeys(warning for summary in served for warning in summary["warnings"]):
        whose = [summary["alloc"] for summary in served if warning in summary["warnings"]]
        obvious = len(whose) == len(served) or (len(whose) == 1 and warning.startswith(f"{whose[0]} "))
        _log.warning(warning if obvious else f"{', '.join(whose)}: {warning}")
