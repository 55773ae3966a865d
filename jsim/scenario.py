"""From options to the parts of a simulation. Every default is settled, and every input checked, here."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from jsim.errors import InputError
from jsim.models.catalog import load_model
from jsim.models.model import Model
from jsim.options import Options, describe
from jsim.sim.scheduler import Limits
from jsim.step import Executor
from jsim.timing.memory import footprint
from jsim.timing.predictors import FixedTime, OperatorTime
from jsim.timing.profile import Profile, load_profile
from jsim.traces.reader import read_trace
from jsim.traces.trace import Source
from jsim.units import format_bytes
from jsim.workloads.catalog import find_workload
from jsim.workloads.workload import Recipe

_DEFAULT_WORKLOAD = "arxivqa"
_DEFAULT_TRACE_MODEL = "llama-3.1-8b"
_DEFAULT_BATCHED_TOKENS = 8192


@dataclass(frozen=True)
class Scenario:
    """All of a run but its allocator."""

    model: Model
    source: Source
    limits: Limits
    pool_bytes: int
    executor: Executor
    config: dict[str, Any]
    """Options that repeat the run, with the defaults that depend on other options filled in."""
    hardware: dict[str, Any]
    """Where the step times and the pool's size come from."""
    warnings: list[str]


def prepare(options: Options) -> Scenario:
    warnings: list[str] = []
    workload = None if options.trace else options.workload or _DEFAULT_WORKLOAD
    model_name = options.model or (
        find_workload(workload).default_model if workload else _DEFAULT_TRACE_MODEL
    )
    model = load_model(model_name)
    if model.shape is None and not (options.step_time and options.kv_cache_memory_bytes):
        raise InputError(
            f"{model_name} has no [shape] to work out step times and the pool from. "
            "Add one, or give both --step-time and --kv-cache-memory-bytes."
        )
    profile = load_profile(options.gpu)
    limits = _limits(options, model, warnings)
    pool_bytes, pool_basis = _pool(options, model, profile, limits, warnings)
    source = _source(options, workload, limits.max_model_len)

    config = {option.name: getattr(options, option.name) for option in describe(Options)} | {
        "workload": workload,
        "model": model_name,
        "max_model_len": limits.max_model_len,
        "max_num_batched_tokens": limits.max_num_batched_tokens,
    }
    return Scenario(
        model=model,
        source=source,
        limits=limits,
        pool_bytes=pool_bytes,
        executor=FixedTime(options.step_time) if options.step_time else OperatorTime(model, profile),
        config=config,
        hardware={"step_times": "fixed" if options.step_time else profile.basis, **pool_basis},
        warnings=warnings + source.notes,
    )


def _limits(options: Options, model: Model, warnings: list[str]) -> Limits:
    max_model_len = int(options.max_model_len or model.max_model_len)
    if max_model_len > model.max_model_len:
        warnings.append(f"--max-model-len exceeds the {model.max_model_len:,} tokens of {model.name}.")
    chunked = options.enable_chunked_prefill
    default_budget = _DEFAULT_BATCHED_TOKENS if chunked else max(_DEFAULT_BATCHED_TOKENS, max_model_len)
    budget = int(options.max_num_batched_tokens or default_budget)
    if budget < max_model_len and not chunked:
        warnings.append(
            "vLLM would refuse to start: without chunked prefill, --max-num-batched-tokens must be at least "
            f"--max-model-len ({max_model_len:,}). jsim goes on, and rejects prompts over {budget:,} tokens."
        )
    return Limits(
        max_model_len=max_model_len,
        max_num_seqs=options.max_num_seqs,
        max_num_batched_tokens=budget,
        enable_chunked_prefill=chunked,
        long_prefill_token_threshold=options.long_prefill_token_threshold,
        watermark=options.watermark,
        reserve_full_isl=options.scheduler_reserve_full_isl,
    )


def _pool(
    options: Options, model: Model, profile: Profile, limits: Limits, warnings: list[str]
) -> tuple[int, dict[str, Any]]:
    """The pool's bytes, and how they were arrived at."""
    given = int(options.kv_cache_memory_bytes or 0)
    if model.shape is None:
        return given, {"pool": "given"}
    used = footprint(model, limits.max_num_batched_tokens, limits.max_num_seqs)
    weights, memory = format_bytes(used.weights_bytes), format_bytes(profile.memory_bytes)
    if given:
        if given + used.weights_bytes > profile.memory_bytes:
            warnings.append(
                f"a pool of {format_bytes(given)} and {weights} of weights would not fit in one "
                f"{profile.name}'s {memory}."
            )
        return given, {"pool": "given"}

    if used.weights_bytes >= profile.memory_bytes:
        raise InputError(
            f"{model.name} needs {weights} for its weights in bf16; one {profile.name} has {memory}. "
            "Choose a smaller model, or give a pool outright with --kv-cache-memory-bytes."
        )
    allowed = int(profile.memory_bytes * options.gpu_memory_utilization)
    if used.total_bytes >= allowed:
        raise InputError(
            f"{model.name} needs {weights} for its weights and "
            f"{format_bytes(used.total_bytes - used.weights_bytes)} to run, which leaves no KV pool in the "
            f"{format_bytes(allowed)} that it may use. Raise --gpu-memory-utilization, or lower "
            "--max-num-batched-tokens and --max-num-seqs."
        )
    return allowed - used.total_bytes, {
        "pool": "estimated",
        "memory_bytes": profile.memory_bytes,
        **asdict(used),
    }


def _source(options: Options, workload: str | None, max_model_len: int) -> Source:
    if workload:
        recipe = Recipe(
            max_model_len, options.seed, options.num_requests, options.input_len, options.output_len
        )
        return find_workload(workload).make(recipe)
    assert options.trace is not None
    path = Path(options.trace).expanduser()
    source = read_trace(path, options.trace_format, options.trace_block_size, options.num_requests)
    return replace(source, trace=source.trace.time_scaled(options.time_scale))
