"""The library's entry points."""

import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from jsim.allocators.base import Setup
from jsim.allocators.registry import AllocatorSpec
from jsim.cache.cache import Cache
from jsim.errors import InputError, unknown
from jsim.models.toml_file import as_fields
from jsim.options import RunOptions
from jsim.results.files import check_folder
from jsim.results.progress import progress_bar
from jsim.results.result import Result
from jsim.results.summary import request_columns, summarize
from jsim.results.warnings import rejections, run_warnings
from jsim.scenario import Scenario, prepare
from jsim.sim.engine import Engine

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
    for warning in result.summary["warnings"]:
        _log.warning(warning)
    if options.out:
        result.save(options.out)
    return result


def _simulate(scenario: Scenario, spec: AllocatorSpec, progress: bool) -> Result:
    model, source, limits, config = scenario.model, scenario.source, scenario.limits, scenario.config
    allocator = spec.build(Setup(model.groups, scenario.pool_bytes, config["block_size"]))
    cache = Cache(
        allocator, prefix_caching=config["enable_prefix_caching"], max_chunk=limits.max_num_batched_tokens
    )
    with progress_bar(len(source.trace), enabled=progress) as advance:
        record = Engine(source.trace, cache, limits, scenario.executor, advance).run()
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
        "model": as_fields(model),
        "source": {
            "name": source.name,
            "stand_in": source.stand_in,
            "span_s": source.trace.span_s,
            **source.details,
        },
        "hardware": scenario.hardware,
        "config": config,
        "warnings": scenario.warnings + run_warnings(record, cache, limits, len(source.trace)),
    }
    summary = summarize(config["alloc"], requests, record, scenario.pool_bytes) | context
    return Result(summary, requests, record.accounts.timeline)
