"""From options to the parts of a simulation: a server, and the requests that it is sent."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jsim.errors import InputError
from jsim.models.model import Kind
from jsim.options import Options, RequestOptions, describe
from jsim.server import DEFAULT_MODEL, Server, set_up
from jsim.sim.scheduler import Limits
from jsim.step import Executor
from jsim.timing.predictors import FixedTime, estimated_terms, predictor_for
from jsim.traces.reader import read_trace
from jsim.traces.trace import Source
from jsim.workloads.catalog import find_workload
from jsim.workloads.workload import Recipe

_DEFAULT_WORKLOAD = "arxivqa"


@dataclass(frozen=True)
class Scenario:
    """All of a run but its allocator."""

    server: Server
    source: Source
    limits: Limits
    executor: Executor
    config: dict[str, Any]
    """Options that repeat the run, with the defaults that depend on other options filled in."""
    hardware: dict[str, Any]
    """Where the step times and the pool's size come from."""


def prepare(options: Options) -> Scenario:
    workload = None if options.trace else options.workload or _DEFAULT_WORKLOAD
    model = options.model or (find_workload(workload).default_model if workload else DEFAULT_MODEL)
    server = set_up(options, model)
    executor, timing = _executor(options, server)
    source = load_requests(options, server, workload, options.seed)
    limits = Limits(
        max_model_len=server.max_model_len,
        max_num_seqs=options.max_num_seqs,
        max_num_batched_tokens=server.max_num_batched_tokens,
        enable_chunked_prefill=options.enable_chunked_prefill,
        long_prefill_token_threshold=options.long_prefill_token_threshold,
        watermark=options.watermark,
        reserve_full_isl=options.scheduler_reserve_full_isl,
        num_speculative_tokens=options.num_speculative_tokens if options.speculative_model else 0,
    )
    config = {option.name: getattr(options, option.name) for option in describe(Options)} | {
        "workload": workload,
        "model": model,
        "max_model_len": server.max_model_len,
        "max_num_batched_tokens": server.max_num_batched_tokens,
    }
    source = replace(source, trace=source.trace.time_scaled(options.time_scale))
    return Scenario(server, source, limits, executor, config, timing | server.pool_basis)


def _executor(options: Options, server: Server) -> tuple[Executor, dict[str, Any]]:
    if options.step_time:
        return FixedTime(options.step_time), {"step_times": "fixed"}
    for model in server.deployment.models:
        if model.shape is None:
            raise InputError(
                f"{model.name} has no [shape] to work out step times from. Add one, or give --step-time."
            )
    basis = {"step_times": server.profile.basis, "estimated_terms": estimated_terms(server.deployment)}
    return predictor_for(server.deployment, server.profile), basis


def load_requests(options: RequestOptions, server: Server, workload: str | None, seed: int = 0) -> Source:
    """From the workload, or without one from the options' trace."""
    if not workload:
        assert options.trace is not None
        path = Path(options.trace).expanduser()
        return read_trace(path, options.trace_format, options.trace_block_size, options.num_requests)
    model = server.deployment.target
    if options.image_tokens and not model.has(Kind.CROSS, Kind.EMBEDDING):
        raise InputError(
            f"--image-tokens needs a model with a vision tower, and {model.name} is read without."
        )
    lengths = (options.num_requests, options.input_len, options.output_len, options.image_tokens)
    return find_workload(workload).make(Recipe(server.max_model_len, seed, *lengths))
