"""The options that describe a model, its draft, and how it is split over GPUs."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import WrapValidator, model_validator

from jsim.config.quantization import KV_DTYPES, METHODS
from jsim.config.schema import File, Heading, ModelOption, Name, OptionSet, Tokens, options_of
from jsim.config.speculative import LOOKUPS, MTP, OPTIONS, SpeculativeJson, as_table
from jsim.config.validation import Between, Count, Switch, one_of, validated
from jsim.errors import InputError

_Quantization = Annotated[Name, one_of("quantization", METHODS)]
_KvDtype = Annotated[Name, one_of("dtype", KV_DTYPES)]
_StateDtype = Annotated[Name, one_of("dtype", ("auto", "bfloat16", "float16", "float32"))]
Gpus = Annotated[int, Between(most=1024)]

AUTO = "auto"
"""As `max_model_len`: the longest that fits."""


def _or_auto(value: object, as_tokens: Callable[[object], object]) -> object:
    return AUTO if str(value).strip().lower() in (AUTO, "-1") else as_tokens(value)


_TokensOrAuto = Annotated[Tokens, WrapValidator(_or_auto)]

MAX_MODEL_LEN = Heading.MODEL.option(
    "The most tokens in a prompt and its reply together. By default the model's limit.", metavar="TOKENS"
)


class ModelOptions(OptionSet):
    """Where vLLM has a name and a default for a setting, these and the options below are its."""

    model: ModelOption = Heading.MODEL.option(
        "The model to serve: a preset that jsim model lists, a config.json or its folder, a Hugging Face "
        "name, or a TOML file. By default the workload's, or else llama-3.1-8b."
    )
    max_model_len: _TokensOrAuto | None = Heading.MODEL.option(
        "The most tokens in a prompt and its reply together. By default the model's limit. With auto or -1 "
        "it is the longest that fits in memory.",
        metavar="TOKENS",
    )
    window: Tokens | None = Heading.MODEL.option(
        "Give the model's sliding windows, or its attention chunks, this length in place of their own.",
        metavar="TOKENS",
    )
    layers_per_cache: Count | None = Heading.MODEL.option(
        "Let this many attention layers of a group share one cache, as character.ai does."
    )
    quantization: _Quantization | None = Heading.MODEL.option(
        "The format of the weights: none, fp8, int4, nvfp4, mxfp4, mxfp8, or one of vLLM's names, such as "
        "awq or gptq_marlin. By default the checkpoint's."
    )
    kv_cache_dtype: _KvDtype = Heading.MODEL.option(
        "The format of cached keys and values: bfloat16, fp8, or auto, which is 16 bits unless the "
        "checkpoint asks for fp8.",
        default="auto",
    )
    mamba_ssm_cache_dtype: _StateDtype = Heading.MODEL.option(
        "The format of recurrent states: bfloat16, float32, or auto for the model's own.", default="auto"
    )
    language_model_only: Switch = Heading.MODEL.option(
        "Leave out the vision encoder, and accept no images.", default=False
    )
    split_state: Switch = Heading.MODEL.option(
        "Keep a layer's convolution state and its recurrent state in separate pages.", default=False
    )
    tensor_parallel_size: Gpus = Heading.HARDWARE.option(
        "GPUs that share the model. Each layer is split over them, and memory figures are of one GPU.",
        default=1,
        alias="--tp",
    )
    pipeline_parallel_size: Gpus = Heading.HARDWARE.option(
        "How many stages the layers are divided into. Each stage has --tp GPUs.", default=1, alias="--pp"
    )
    data_parallel_size: Gpus = Heading.HARDWARE.option(
        "How many data-parallel ranks there are. Each has its own requests and KV pool, and they share the "
        "experts.",
        default=1,
        alias="--dp",
    )
    enable_expert_parallel: Switch = Heading.HARDWARE.option(
        "Give each GPU whole experts, in place of a slice of every expert.", default=False
    )
    speculative_config: SpeculativeJson | None = Heading.DRAFT.option(
        'As in vLLM: {"method": "mtp", "num_speculative_tokens": 1}. The methods are mtp, eagle, eagle3, '
        "draft_model, ngram and suffix.",
        metavar="JSON",
    )
    speculative_model: File | None = Heading.DRAFT.option(
        "A draft model, which proposes tokens for the model to check. Its cache shares the KV pool."
    )
    speculative_model_quantization: _Quantization | None = Heading.DRAFT.option(
        "As --quantization, for the draft.", needs="speculative_model"
    )
    num_speculative_tokens: Annotated[int, Between(most=256)] = Heading.DRAFT.option(
        "How many tokens the draft proposes in a step. Under the method mtp, the default is 1.",
        default=3,
        needs="speculative_model",
    )
    block_size: Count = Heading.SCHEDULER.option("How many tokens a page of the KV cache holds.", default=16)

    @property
    def speculates(self) -> bool:
        return bool(self.speculative_config or self.speculative_model)

    @model_validator(mode="before")
    @classmethod
    def _with_keys_as_options(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Move the keys of `speculative_config` that are options too into those, unless they were given.

        Each setting then has one place, in which a result stores it and a sweep varies it.
        """
        if values.get("speculative_config") is None:
            return values
        options = options_of(ModelOptions)
        table, moved = as_table(options["speculative_config"].check(values["speculative_config"])), {}
        spells_out_defaults = values.keys() >= options.keys()  # as a result's `config` does
        for key, name in OPTIONS.items():
            is_given = values.get(name) not in (None, options[name].default if spells_out_defaults else None)
            if (value := table.pop(key, None)) is not None and not is_given:
                moved[name] = validated(options[name].hint, value, "--speculative-config", key)
        if table.get("method") == MTP and values.get("num_speculative_tokens") is None:
            moved.setdefault(
                "num_speculative_tokens", 1
            )  # vLLM's is the MTP layers, and most models have one
        return values | moved | {"speculative_config": table}

    def _check_needs(self) -> None:
        method = as_table(self.speculative_config).get("method", MTP)
        if method not in (MTP, *LOOKUPS) and not self.speculative_model:
            raise InputError(f'--speculative-config: the method {method} needs a "model".')
        # What goes with a draft model goes with any method.
        stand_in = {"speculative_model": self.speculative_model or self.speculative_config}
        super(ModelOptions, self.model_copy(update=stand_in))._check_needs()
