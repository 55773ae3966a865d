"""The library's entry points."""

import inspect
import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from jsim.allocators.base import Setup
from jsim.allocators.registry import AllocatorSpec
from jsim.cache.cache import Cache
from jsim.errors import InputError
from jsim.models.toml_file import as_fields
from jsim.options import RunOptions
from jsim.results.files import check_folder
from jsim.results.progress import progress_bar
from jsim.results.result import Result
from jsim.results.summary import request_columns, summarize
from jsim.scenario import Scenario, prepare
from jsim.sim.engine import Engine, Record, Refusal
from jsim.units import format_bytes

_log = logging.getLogger("jsim")

_P = ParamSpec("_P")
_Options = TypeVar("_Options")
_Return = TypeVar("_Return")

_WAYS_OUT = {
    Refusal.TOO_LONG: "Raise --max-model-len.",
    Refusal.POOL: "Enlarge the pool with --kv-cache-memory-bytes or --gpu-memory-utilization.",
    Refusal.BUDGET: "Raise --max-num-batched-tokens or pass --enable-chunked-prefill.",
    Refusal.STUCK: "Enlarge the pool or raise --max-num-batched-tokens.",
}


def _keywords_of(
    options: Callable[_P, _Options],
) -> Callable[[Callable[[_Options], _Return]], Callable[_P, _Return]]:
    """Let a function of an options object be called, and type-checked, with the object's keywords."""

    def decorate(function: Callable[[_Options], _Return]) -> Callable[_P, _Return]:
        def with_keywords(*args: _P.args, **kwargs: _P.kwargs) -> _Return:
            return function(options(*args, **kwargs))

        plain = [
            each.replace(annotation=each.empty) for each in inspect.signature(options).parameters.values()
        ]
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
        raise InputError(f"no request can be served. {' '.join(_rejections(record, cache, scenario))}")

    requests = request_columns(source.trace, record)
    context: dict[str, Any] = {
        "allocator": {
            "name": spec.name,
            "options": spec.options,
            **allocator.report(record.accounts.mean_usage),
        },
        "model": as_fields(model),
        "source": {"name": source.name, "stand_in": source.stand_in, **source.details},
        "hardware": scenario.hardware,
        "config": config,
        "warnings": scenario.warnings + _run_warnings(record, cache, scenario),
    }
    summary = summarize(config["alloc"], requests, record, scenario.pool_bytes) | context
    return Result(summary, requests, record.accounts.timeline)


def _run_warnings(record: Record, cache: Cache, scenario: Scenario) -> list[str]:
    warnings, max_model_len = [], scenario.limits.max_model_len
    if cache.longest_request < max_model_len:
        warnings.append(
            f"vLLM would refuse to start: the pool cannot hold one request of {max_model_len:,} "
            f"tokens. With this allocator it has room for --max-model-len {cache.longest_request}."
        )
    warnings += _rejections(record, cache, scenario)
    if record.num_cache_resets:
        warnings.append(
            "a request with the server to itself found cached pages in its way that the allocator would not "
            f"evict, so jsim emptied the prefix cache. Times this happened: {record.num_cache_resets:,}."
        )
    return warnings


def _rejections(record: Record, cache: Cache, scenario: Scenario) -> list[str]:
    limits = scenario.limits
    bounds = {
        Refusal.TOO_LONG: f"{limits.max_model_len:,} tokens",
        Refusal.POOL: f"{format_bytes(scenario.pool_bytes)}, enough for {cache.longest_request:,} tokens",
        Refusal.BUDGET: f"{limits.max_num_batched_tokens:,} tokens",
        Refusal.STUCK: f"a pool of {format_bytes(scenario.pool_bytes)}",
    }
    return [
        f"Rejected {count:,} of {len(scenario.source.trace):,} requests: {refusal} ({bounds[refusal]}). "
        f"{_WAYS_OUT[refusal]}"
        for refusal, count in Counter(record.refusals.values()).most_common()
    ]
