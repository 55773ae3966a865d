"""From options to the parts of a simulation: a server, and the requests that it is sent."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jsim.errors import InputError
from jsim.models.model import Kind
from jsim.options import Options, RequestOptions, describe
from jsim.server import DEFAULT_MODEL, Server, set_up
from jsim.sim.scheduler import Limits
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
    config: dict[str, Any]
    """Options that repeat the run, with the defaults that depend on other options filled in."""


def prepare(options: Options) -> Scenario:
    workload = None if options.trace else options.workload or _DEFAULT_WORKLOAD
    model = options.model or (find_workload(workload).default_model if workload else DEFAULT_MODEL)
    server = set_up(options, model)
    setup = replace(
        server.setup,
        long_prefill_token_threshold=options.long_prefill_token_threshold,
        num_speculative_tokens=options.num_speculative_tokens if options.speculative_model else 0,
    )
    for each in server.deployment.models:
        if each.shape is None and not options.step_time:
            raise InputError(
                f"{each.name} has no [shape] to work out step times from. Add one, or give --step-time."
            )
    source = load_requests(options, server, workload, options.seed)
    limits = Limits(options.enable_chunked_prefill, options.watermark, options.scheduler_reserve_full_isl)
    config = {option.name: getattr(options, option.name) for option in describe(Options)} | {
        "workload": workload,
        "model": model,
        "max_model_len": server.setup.max_model_len,
        "max_num_batched_tokens": server.setup.max_num_batched_tokens,
    }
    source = replace(source, trace=source.trace.time_scaled(options.time_scale))
    return Scenario(replace(server, setup=setup), source, limits, config)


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
    return find_workload(workload).make(Recipe(server.setup.max_model_len, seed, *lengths))
