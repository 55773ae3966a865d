"""From options to a model and its draft, as one GPU holds them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from jsim.config.model import ModelOptions
from jsim.config.schema import File
from jsim.config.speculative import DRAFT_MODEL, EAGLE, EAGLE3, LOOKUPS, MTP, as_table
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.models.deployment import Deployment, on_one_gpu, overridden, sharing_caches, text_only
from jsim.models.drafts import mtp_draft
from jsim.models.model import Model
from jsim.models.parallelism import Parallelism, has_experts, pipeline_stages


def deploy(options: ModelOptions, model: File, input_cache: InputCache | None = None) -> Deployment:
    input_cache = input_cache or InputCache()
    whole = overridden(
        input_cache.model(str(model)),
        int(options.window or 0),
        options.quantization,
        options.mamba_ssm_cache_dtype,
    )
    if options.language_model_only:
        whole = text_only(whole)
    if options.layers_per_cache:
        whole = sharing_caches(whole, options.layers_per_cache)
    parallelism = Parallelism(
        options.tensor_parallel_size,
        options.data_parallel_size,
        options.pipeline_parallel_size,
        options.enable_expert_parallel,
    )
    guesses = options.num_speculative_tokens if options.speculates else 0
    kv_dtype = whole.kv_cache_dtype if options.kv_cache_dtype == "auto" else options.kv_cache_dtype
    sharing = (parallelism, kv_dtype, options.split_state, guesses)
    warnings = list(_option_warnings(options, whole))
    if draft := _draft(options, whole, parallelism, input_cache, warnings.append):
        draft = overridden(draft, 0, options.speculative_model_quantization, "auto")
        draft = on_one_gpu(draft, *sharing)
    deployment = Deployment(
        whole, on_one_gpu(whole, *sharing), draft, parallelism.tensor, guesses, parallelism
    )
    if parallelism.pipeline > 1:
        deployment = deployment.in_stages(
            [on_one_gpu(stage, *sharing) for stage in pipeline_stages(whole, parallelism.pipeline)]
        )
    return replace(deployment, warnings=tuple(warnings))


def _draft(
    options: ModelOptions,
    target: Model,
    parallelism: Parallelism,
    input_cache: InputCache,
    warn: Callable[[str], None],
) -> Model | None:
    method, name = as_table(options.speculative_config).get("method"), options.speculative_model
    if name and method in (MTP, *LOOKUPS):
        raise InputError(f"the method {method} of --speculative-config takes no model. Take out {name}.")
    if not name:
        return mtp_draft(target, parallelism) if options.speculates and method not in LOOKUPS else None
    from jsim.models.eagle import Checkpoint, eagle_draft  # a run without a draft need not wait for a reader

    checkpoint, is_eagle = Checkpoint.find(str(name)), method in (EAGLE, EAGLE3)
    if checkpoint and (version := method if is_eagle else checkpoint.method):
        return eagle_draft(checkpoint, version, target, parallelism)
    if is_eagle:
        raise InputError(
            f"{name} is no EAGLE checkpoint. Name one on Hugging Face, or its config.json or folder; or take "
            f"the method {DRAFT_MODEL}."
        )
    draft = input_cache.model(str(name))
    if options.speculative_config and not method and draft.mtp_layers:  # as vLLM takes such a checkpoint
        return mtp_draft(target, parallelism)
    if len({model.shape.vocab_size for model in (target, draft) if model.shape}) > 1:
        warn("the draft's vocabulary is not the target's, which a real server would refuse.")
    return draft


def _option_warnings(options: ModelOptions, model: Model) -> Iterator[str]:
    table = as_table(options.speculative_config)
    if (
        table.get("method") in LOOKUPS
        and "acceptance_rate" in type(options).model_fields.keys() - options.given
    ):
        yield (
            f"{table['method']} proposes tokens only where text repeats, and the default --acceptance-rate "
            "is a draft model's. Give the rate of your requests."
        )
    for key in sorted(table.keys() - {"method"}):
        yield f"--speculative-config has the key {key!r}, which jsim does not know and passes over."
    if options.enable_expert_parallel and model.shape and not has_experts(model):
        yield f"vLLM would refuse to start: {model.name} has no experts. Take out --enable-expert-parallel."
    if options.pipeline_parallel_size > 1 and sum(group.heads_layers for group in model.groups) > 1:
        yield f"{model.name}'s kinds of layer are taken to be evenly mixed over the stages."


def model_warnings(deployment: Deployment, max_model_len: int) -> list[str]:
    warnings = []
    for model in deployment.models:
        if model.assumed:
            warnings.append(f"{model.name} is partly assumed. {model.assumed}")
        if max_model_len > model.max_model_len:
            warnings.append(
                f"a length of {max_model_len:,} exceeds the {model.max_model_len:,} tokens of {model.name}."
            )
    return [*warnings, *deployment.warnings]
