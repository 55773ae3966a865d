"""The options that simulate a benchmark: those that were given, and under them what its file tells."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jsim.config.commands import Options, ServingOptions
from jsim.config.launch.launch import POOL
from jsim.config.quantization import KV_DTYPES, METHODS
from jsim.config.releases import release_of
from jsim.config.replay import ReplayOptions
from jsim.config.schema import flag_of
from jsim.errors import InputError, errors_in
from jsim.experiments.deployment import deploy
from jsim.experiments.input_cache import InputCache
from jsim.models.catalog import preset_of
from jsim.models.model import Kind
from jsim.traces.benchmark import Benchmark
from jsim.traces.benchmark_file import SavedRun, ServerInfo

_SIZE_THE_POOL = (POOL, "gpu_memory_utilization", "tensor_parallel_size", "pipeline_parallel_size")
_KV_DTYPES = {"bf16": "bfloat16"} | {name: name for name in KV_DTYPES}


def options_for(benchmark: Benchmark, options: ReplayOptions, input_cache: InputCache) -> Options:
    """With the benchmark as their trace, so that `jsim run` repeats the result's `config`."""
    info, launch = benchmark.saved.server_info or ServerInfo(), options.launch
    named = options.model_fields_set & ServingOptions.model_fields.keys()
    given = {name: value for name, value in options if name in named and value is not None}
    given |= {"trace": str(benchmark.path), "trace_run": benchmark.run, "max_concurrency": benchmark.clients}
    told = dict(_of_sglang(info)) if benchmark.saved.is_sglang else {}
    if options.prefill_first:
        told.pop("scheduling_policy", None)
    if not options.model:
        told["model"] = _model(benchmark, input_cache)

    def with_told() -> Options:
        """As what a launch line states, it yields to what was given, and is not taken for a user's choice."""
        own = {name: value for name, value in told.items() if name not in given}
        below: Any = replace(launch, options={**own, **launch.options}, names=launch.names | own.keys())
        with errors_in(benchmark.name):
            return Options(**given, serve=below)

    is_its_pool = all(given[name] == told.get(name, 1) for name in _SIZE_THE_POOL if name in given)
    if info.max_total_num_tokens and is_its_pool:
        groups = deploy(own := with_told(), own.served[0].model, input_cache).stages[0].groups
        if all(group.kind is Kind.FULL for group in groups):  # SGLang keeps other kinds in pools of their own
            told[POOL] = info.max_total_num_tokens * sum(group.entry_bytes for group in groups)
    return with_told()


def with_preset(options: ReplayOptions) -> ReplayOptions:
    """A launch line's or a log's model needs no download either, if a preset has its shape."""
    name = str(options.model) if "model" in options.launch.names else ""
    preset = None if os.path.lexists(name) else preset_of(name)
    return options.replace(model=preset) if preset else options


def _names(saved: SavedRun) -> list[str]:
    """Of its model. A `model_id` may be only an alias, and then the tokenizer's name comes after it."""
    names = [each for each in ((saved.server_info or ServerInfo()).model_path, saved.model_id) if each]
    is_alias = not any("/" in name for name in names)
    return [*names, saved.tokenizer_id] if saved.tokenizer_id and is_alias else names


def _model(benchmark: Benchmark, input_cache: InputCache) -> str:
    cause = "it does not name its model."
    for name in _names(benchmark.saved):
        try:
            input_cache.model(model := name if os.path.lexists(name) else preset_of(name) or name)
        except InputError as error:
            cause = f"its model is {name}, " + (f"but {error}" if "/" in name else "which is only an alias.")
        else:
            return model
    raise InputError(
        f"{benchmark.name}: {cause} Give --model: the config.json, its folder, its name on Hugging Face, or "
        "a preset."
    )


def _of_sglang(info: ServerInfo) -> Iterator[tuple[str, Any]]:
    """By default it keeps prefills and decodes in separate steps."""
    ranks = (info.dp_size or 1) if info.enable_dp_attention else 1
    settings = {
        "scheduling_policy": None if info.enable_mixed_chunk else "prefill-first",
        "tensor_parallel_size": info.tp_size and info.tp_size // ranks,
        "data_parallel_size" if ranks > 1 else "replicas": info.dp_size,
        "pipeline_parallel_size": info.pp_size,
        "quantization": info.quantization if info.quantization in METHODS else None,
        "kv_cache_dtype": _KV_DTYPES.get(info.kv_cache_dtype or ""),
        "max_model_len": info.context_length,
        "max_num_batched_tokens": max(0, info.chunked_prefill_size or 0),
        "max_num_seqs": info.max_running_requests and info.max_running_requests // ranks,
    }
    return ((name, value) for name, value in settings.items() if value)


def assumptions(saved: SavedRun, options: ReplayOptions, own: Options) -> Iterator[str]:
    """Of the server, where neither the file nor the user has told."""
    info = saved.server_info or ServerInfo()
    if "gpu" not in options.model_fields_set:
        yield f"a benchmark's file does not name the GPU, so it is assumed to be an {own.gpu}. Give --gpu."
    if not options.model and own.model not in ((first := _names(saved)[0]), preset_of(first)):
        yield f"the model {first} is assumed to be {own.model}. If it was quantized, say, give --model."
    if saved.is_sglang:
        settings = "the settings in the file" if info.model_path else "prefills first, and its own defaults"
        yield f"the server was SGLang, whose scheduler jsim lacks. vLLM's is assumed, with {settings}."
        yield from _not_taken(info, options, own)
    elif not options.engine:
        yield (
            "the file has neither the server's version nor its flags, so vLLM "
            f"{release_of(None).version} is assumed, with its defaults for all that you did not give, such "
            "as --tp. Give --engine vllm:VERSION, --serve or --startup-log."
        )
    if saved.speculated and not own.speculates:
        yield "the server decoded speculatively, and the simulation does not. Give --speculative-config."


def _not_taken(info: ServerInfo, options: ReplayOptions, own: Options) -> Iterator[str]:
    for name, known in (("quantization", METHODS), ("kv_cache_dtype", _KV_DTYPES)):
        if (value := getattr(info, name)) and value not in known and name not in options.model_fields_set:
            yield f"jsim does not know SGLang's {name} {value}, and leaves it out. Give {flag_of(name)}."
    if info.max_total_num_tokens and not own.kv_cache_memory_bytes:
        yield (
            f"the file's pool of {info.max_total_num_tokens:,} tokens holds only for its own --tp and for "
            "plain attention, so the pool is estimated. Give --kv-cache-memory-bytes."
        )
