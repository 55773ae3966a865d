"""Whether the pool of a start-up log holds on this GPU, and for this model.

A log does not name its GPU, and its model may be a path on another machine. So `--gpu` and `--model` may
only say what the log's were, and the logged sizes have to tell.
"""

from dataclasses import replace
from typing import TypeVar

from jsim.allocators.vllm_blocks import Blocks
from jsim.config.launch.launch import POOL, LoggedMemory
from jsim.config.releases import release_of
from jsim.config.server import ServerOptions
from jsim.errors import InputError
from jsim.experiments.deployment import deploy
from jsim.experiments.input_cache import InputCache
from jsim.experiments.server import set_up
from jsim.units import format_bytes

_Options = TypeVar("_Options", bound=ServerOptions)

_COUNT_THE_TOKENS = {
    *("max_model_len", "block_size", "kv_cache_dtype", "mamba_ssm_cache_dtype", "enable_prefix_caching"),
    *("async_scheduling", "window", "layers_per_cache", "split_state", "num_speculative_tokens"),
}
"""The options that change a pool's tokens, and not its bytes."""
_ROUNDING = (1 << 30) // 200
_SAME_MEMORY = 1.05
_MOST_WORKING_SHARE = 0.2
"""Of what a server may use, for all but its weights and its pool."""
_SAME_WEIGHTS = 1.2
_SAME_QUANTIZED_WEIGHTS = 2.2
"""A log names the format, and not always the bits."""


def with_logged_pool_checked(options: _Options, input_cache: InputCache | None = None) -> _Options:
    """The options, without the log's pool if it does not hold."""
    if not (logged := (launch := options.launch).logged):
        return options
    input_cache = input_cache or InputCache()
    profile = input_cache.profile(str(options.gpu))
    stated = options.gpu_memory if "gpu_memory" in options.given else None
    memory = int(stated or profile.memory_bytes)
    gpu = f"one {profile.name} with {format_bytes(memory)}"
    if not _could_be_from(memory, logged, options):
        if options.given & {"gpu", "gpu_memory"}:
            return options.replace(serve=launch.without_pool(f"it is not that of {gpu}"), **{POOL: None})
        other = f"the log is not from {gpu}. Give --gpu, on which times and the default limits depend."
        launch = replace(launch, warnings=(*launch.warnings, other))
    if cause := _other_weights(logged, options, input_cache):
        return options.replace(serve=launch.without_pool(cause), **{POOL: None})
    if logged.pool_bytes <= 0:
        raise InputError(
            f"the server in the log did not start, as it had no memory left for a KV pool "
            f"({format_bytes(logged.pool_bytes)}). Give another --gpu-memory-utilization, --max-num-seqs, "
            "--quantization or --tp, and jsim estimates the pool with that."
        )
    if (
        pool_bytes := _unrounded(logged, options, input_cache)
    ) is None and not options.given & _COUNT_THE_TOKENS:
        other = (
            f"the log has {logged.tokens:,} tokens, and jsim counts another number in the same pool. "
            "Check that the model and its settings are the log's."
        )
        launch = replace(launch, warnings=(*launch.warnings, other))
    return options.replace(serve=launch.with_pool(pool_bytes or logged.pool_bytes), **{POOL: None})


def _unrounded(logged: LoggedMemory, options: ServerOptions, input_cache: InputCache) -> int | None:
    """The size is logged to 0.01 GiB, which is several blocks. The logged tokens tell how many there were,
    unless no such number gives them."""
    if not logged.tokens:
        return logged.pool_bytes
    blocks = Blocks.of(
        set_up(options.replace(kv_cache_scale=1), str(options.model), input_cache=input_cache).setup
    )
    first, last = ((logged.pool_bytes + each) // blocks.block_bytes for each in (-_ROUNDING, _ROUNDING))
    for number in sorted(range(first, last + 1), key=lambda each: abs(each - blocks.number)):
        near = replace(blocks, setup=replace(blocks.setup, pool_bytes=number * blocks.block_bytes))
        if near.logged()["kv_cache_size_tokens"] == logged.tokens:
            return logged.pool_bytes if number == blocks.number else near.setup.pool_bytes
    return None


def _could_be_from(memory_bytes: int, logged: LoggedMemory, options: ServerOptions) -> bool:
    if logged.total_bytes:
        return _within(_SAME_MEMORY, logged.total_bytes, memory_bytes)
    release = release_of(options.engine)
    usual = 1.0 if logged.is_after_warmup else release.gpu_memory_utilization
    allowed = memory_bytes * (options.gpu_memory_utilization or usual)
    working = allowed - (logged.weights_bytes or 0) - logged.pool_bytes
    return working >= 0 and (working <= _MOST_WORKING_SHARE * allowed or not logged.weights_bytes)


def _other_weights(logged: LoggedMemory, options: ServerOptions, input_cache: InputCache) -> str | None:
    deployment = deploy(options, str(options.model), input_cache)
    if not logged.weights_bytes or not all(model.shape for model in deployment.models):
        return None
    weights = deployment.weights_bytes
    if _within(
        _SAME_QUANTIZED_WEIGHTS if options.quantization else _SAME_WEIGHTS, weights, logged.weights_bytes
    ):
        return None
    return (
        f"its weights take {format_bytes(logged.weights_bytes)}, and those of {deployment.target.name} "
        f"{format_bytes(weights)}"
    )


def _within(factor: float, one: int, other: int) -> bool:
    return max(one, other) <= factor * min(one, other)
