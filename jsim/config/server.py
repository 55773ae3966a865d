"""The options that describe a server: its release, its GPU, its pool and its limits.

One without a default here has that of the release, which `EngineArgs` fills in.
"""

import os
from typing import Annotated, Any, cast

from pydantic import AfterValidator

from jsim.config.launch.options import SOURCES, LaunchOptions
from jsim.config.model import AUTO, ModelOptions
from jsim.config.releases import DEFAULT_ENGINE, release_of
from jsim.config.schema import Bytes, File, Heading, Name, Tokens, flag_of, options_of
from jsim.config.served import ServedModels, ServedName
from jsim.config.validation import Between, Count, Switch, one_of
from jsim.errors import InputError
from jsim.units import format_bytes

GPUS = (
    "The GPU. jsim knows by measurements h100, h200, b200, b300, a100, l40s; by their data sheets a100-40gb, "
    "a10g, h100-nvl, h20, l4, mi300x, rtx4090, rtx5090, rtx-pro-6000; and any other by a profile's file."
)
GPU_MEMORY_GIB = (0.1, 4096)
"""Wide enough for any GPU, and narrow enough to catch a figure in the wrong unit."""


def _known_engine(name: str) -> str:
    release_of(name)
    return name


def _of_a_gpu(size: int) -> int:
    if not GPU_MEMORY_GIB[0] <= size / 2**30 <= GPU_MEMORY_GIB[1]:
        raise InputError(f"no GPU has {format_bytes(size)}. Give the size with its unit, such as 47.4GiB.")
    return size


class ServerOptions(ModelOptions, LaunchOptions):
    served_model: ServedModels = Heading.MODEL.option(
        "One of several models that share the GPU and its KV pool, in place of --model; repeat it for each. "
        "ALIAS=MODEL gives the name by which requests ask for it. A sweep's axis joins models with +.",
        metavar="NAME",
        excludes="model",
    )
    engine: Annotated[Name, AfterValidator(_known_engine)] | None = Heading.HARDWARE.option(
        "The release of vLLM whose defaults and memory accounting apply: vllm:VERSION, or vllm for the "
        "newest that jsim knows. It also makes vllm the default allocator. Without it, the rules are those "
        f"of {DEFAULT_ENGINE}.",
        metavar="vllm[:VERSION]",
    )
    gpu: File = Heading.HARDWARE.option(GPUS, default="h100")
    gpu_memory: Annotated[Bytes, AfterValidator(_of_a_gpu)] | None = Heading.HARDWARE.option(
        "The GPU's memory as CUDA reports it, such as 47.4GiB, in place of the profile's.", metavar="SIZE"
    )
    gpu_memory_utilization: Annotated[float, Between(0.01, 1)] | None = Heading.HARDWARE.option(
        "The share of the GPU's memory that the server takes. By default the release's, which is 0.92 in "
        "vLLM 0.30."
    )
    enable_extensible_kv_cache: Switch | None = Heading.HARDWARE.option(
        "Size the KV pool from what is free after warm-up. vLLM has this from 0.34, where it is the default."
    )
    kv_cache_memory_bytes: Bytes | None = Heading.HARDWARE.option(
        "The size of the KV pool, such as 40GiB. By default it is worked out as vLLM does.", metavar="SIZE"
    )
    kv_cache_scale: Annotated[float, Between(1e-6, 1e6)] = Heading.HARDWARE.option(
        "Multiply the size of the KV pool, whether given or worked out.", default=1.0
    )
    enforce_eager: Switch = Heading.HARDWARE.option("Run without CUDA graphs.", default=False)
    engine_generation: Annotated[Name, one_of("generation", ("current", "2024"))] = Heading.HARDWARE.option(
        "The age of the engine: current, or 2024 as in the papers of that year. It decides a step's "
        "overhead, and the memory that is set aside for images.",
        default="current",
    )
    block_size: Count | None = Heading.SCHEDULER.option(  # type: ignore[assignment]
        "How many tokens a page of the KV cache holds. By default the release's, which is 16 in vLLM 0.30."
    )
    max_num_seqs: Count | None = Heading.SCHEDULER.option(
        "The most requests that run at once. By default 1,024 on an H100, 256 on an A100 or a smaller GPU."
    )
    max_num_batched_tokens: Tokens | None = Heading.SCHEDULER.option(
        "The most tokens that a step computes. By default 8,192 on an H100, and 2,048 on an A100 or a "
        "smaller GPU. Without chunked prefill it is at least the model's length.",
        metavar="TOKENS",
    )
    enable_prefix_caching: Switch | None = Heading.SCHEDULER.option(
        "Keep full pages for later requests that start with the same tokens. On by default, though for a "
        "model with recurrent states only from vLLM 0.28."
    )
    async_scheduling: Switch | None = Heading.SCHEDULER.option(
        "Schedule each step while the one before it runs. On by default from vLLM 0.14, except with an ngram "
        "or suffix draft."
    )
    enable_chunked_prefill: Switch = Heading.SCHEDULER.option(
        "Let a long prompt be computed in chunks, over several steps.", default=True
    )
    disable_chunked_mm_input: Switch = Heading.SCHEDULER.option(
        "Do not split an image between two chunks of a prompt. Models such as Gemma 3 imply it.",
        default=False,
    )

    def __init__(self, **values: Any) -> None:
        """One served model without an alias becomes `model`."""
        if values.get("served_model") is not None and values.get("model") is None:
            first, *others = options_of(ServerOptions)["served_model"].check(values["served_model"])
            if not (others or ServedName.parse(first).alias):
                values |= {"model": first, "served_model": None}
        for name in SOURCES if values.get("served_model") is not None else ():
            if isinstance(values.get(name), str | os.PathLike):
                raise InputError(
                    f"--served-model cannot be used with {flag_of(name)}, which describes a server of one "
                    "model. Give its settings as options."
                )
        super().__init__(**values)
        if len(self.served) > 1 and self.speculates:
            raise InputError(
                "speculative decoding takes one model, whose tokens the draft proposes. Take out the draft, "
                "or all but one --served-model."
            )
        if len(self.served) > 1 and self.max_model_len == AUTO:
            raise InputError(
                f"--max-model-len {AUTO} takes one model, as the allocator decides how much of the pool each "
                "of several can have. Give a length, or leave it out for each model's own."
            )

    @property
    def served(self) -> list[ServedName]:
        """Those of `served_model`, or else `model`, if either is given."""
        if self.model:
            return [ServedName(None, str(self.model))]
        return list(map(ServedName.parse, cast(list[str], self.served_model or [])))

    @property
    def default_allocator(self) -> str:
        """A real server's own, unless there are several models, which vLLM cannot serve."""
        return "vllm" if self.engine and len(self.served) <= 1 else "jenga"

    def require_one_model(self, command: str) -> None:
        if self.served_model:
            raise InputError(f"jsim {command} takes one model. Give --model in place of --served-model.")
