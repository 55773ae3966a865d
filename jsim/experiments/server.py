"""From options to a server: its model, its limits and its pool."""

from dataclasses import dataclass, replace
from typing import Any

from jsim.allocators.base import Setup
from jsim.allocators.registry import AllocatorSpec
from jsim.allocators.vllm_blocks import VLLM_RULES, Blocks
from jsim.config.engine_args import BY_RELEASE, EngineArgs
from jsim.config.launch.meaning import ENGINE
from jsim.config.model import AUTO
from jsim.config.schema import File
from jsim.config.served import ServedName
from jsim.config.server import ServerOptions
from jsim.errors import InputError
from jsim.experiments.deployment import deploy, model_warnings
from jsim.experiments.input_cache import InputCache
from jsim.experiments.pool import Pool, Tenant, size_pool
from jsim.experiments.refusals import REFUSES, largest_image, refusals
from jsim.experiments.served import Served
from jsim.experiments.several_models import names_of, of_each
from jsim.models.deployment import Deployment
from jsim.models.model import Kind, Model
from jsim.timing.flops import prefill_flops
from jsim.timing.profile import Profile
from jsim.units import format_bytes

DEFAULT_MODEL = "llama-3.1-8b"


@dataclass(frozen=True)
class Server:
    """With several `models`, its `name`, `deployment` and `args` are the first one's."""

    name: str
    """By which requests ask for its model."""
    deployment: Deployment
    profile: Profile
    args: EngineArgs
    setup: Setup
    pool_basis: dict[str, Any]
    """How the pool's size was arrived at."""
    given: frozenset[str]
    """The options that the user chose."""
    refusals: list[str]
    """Why vLLM would not start, which a user is told before all else."""
    warnings: list[str]
    _models: tuple["Server", ...] = ()

    @property
    def models(self) -> tuple["Server", ...]:
        """For each served model, the server that it would have with the whole pool to itself."""
        return self._models or (self,)

    @property
    def served(self) -> list[Served]:
        """Its models, as requests see them."""
        return [Served(each.name, each.deployment.target, each.setup.max_model_len) for each in self.models]

    def with_defaults(self, spec: AllocatorSpec) -> AllocatorSpec:
        """Those that depend on the server: `vllm` retains what the release does, and some allocators have
        others for several models."""
        if self.setup.models:
            return replace(spec, given={**spec.allocator.several_models_options, **spec.given})
        retention = self.args.release.retention
        if spec.name != "vllm" or retention == VLLM_RULES["retention"]:
            return spec
        return replace(spec, given={"retention": retention, **spec.given})


def set_up(
    options: ServerOptions, model: File, profile: Profile | None = None, input_cache: InputCache | None = None
) -> Server:
    """Of the options' served models, or else of `model`. A `profile` stands in for the options' GPU."""
    input_cache = input_cache or InputCache()
    served = options.served if options.served_model else [ServedName(None, str(model))]
    deployments = [deploy(options, each.model, input_cache) for each in served]
    names = names_of(served, [each.whole for each in deployments])
    profile = profile or input_cache.profile(str(options.gpu))
    if options.gpu_memory:
        profile = profile.with_memory(int(options.gpu_memory))
    tenants = [Tenant(each, engine_args(options, each.target, profile)) for each in deployments]
    if len(tenants) == 1:
        deployment, args = tenants[0]
        pools = [size_pool(options, [Tenant(stage, args)], profile) for stage in deployment.stages]
        return _of_model(options, names[0], tenants[0], profile, pools)

    for deployment in deployments:
        deployment.require_runnable()
    pool = size_pool(options, tenants, profile)
    models = [_of_model(options, *each, profile, [pool]) for each in zip(names, tenants, strict=True)]
    return replace(
        models[0],
        setup=Setup.of_models([each.setup for each in models]),
        given=frozenset().union(*(each.given for each in models)),
        refusals=of_each({each.name: each.refusals for each in models}),
        warnings=of_each({each.name: each.warnings for each in models}),
        _models=tuple(models),
    )


def _of_model(
    options: ServerOptions, name: str, tenant: Tenant, profile: Profile, pools: list[Pool]
) -> Server:
    """There is a pool for each of its stages."""
    deployment, args = tenant
    sized = list(zip(deployment.stages, pools, strict=True))
    if options.max_model_len == AUTO:
        longest = min(_longest_that_fits(_setup(stage, args, pool.size_bytes)) for stage, pool in sized)
        args = replace(args, max_model_len=longest)
    # In a pipeline, the stage that holds the fewest requests decides.
    stages = [(stage, pool, _setup(stage, args, pool.size_bytes)) for stage, pool in sized]
    stage, pool, setup = min(stages, key=lambda each: Blocks.of(each[-1]).logged()["max_concurrency"])
    return Server(
        name,
        stage,
        profile,
        args,
        setup,
        pool.basis,
        _given(options, deployment, profile),
        refusals(stage, profile, args, Blocks.of(setup)),
        list(options.launch.warnings)
        + _release_warnings(options, args)
        + model_warnings(deployment, args.max_model_len)
        + pool.warnings,
    )


def engine_args(options: ServerOptions, model: Model, profile: Profile) -> EngineArgs:
    return EngineArgs.of(
        options,
        profile.name,
        profile.sheet.memory_gib,
        model_len=model.max_model_len,
        has_state=model.has(Kind.STATE),
        unsplit_tokens=0 if model.splits_images else largest_image(model),
    )


def _setup(deployment: Deployment, args: EngineArgs, pool_bytes: int) -> Setup:
    return Setup(
        groups=deployment.groups,
        pool_bytes=pool_bytes,
        block_size=args.block_size,
        prefix_caching=args.enable_prefix_caching,
        chunked_prefill=args.enable_chunked_prefill,
        max_num_seqs=args.max_num_seqs,
        max_model_len=args.max_model_len,
        max_num_batched_tokens=args.max_num_batched_tokens,
        max_concurrent_batches=deployment.parallelism.pipeline + args.async_scheduling,
        num_speculative_tokens=deployment.num_speculative_tokens,
        prefill_flops=prefill_flops(deployment),
        release=args.release,
    )


def _longest_that_fits(setup: Setup) -> int:
    if longest := Blocks.of(setup).longest_request():
        return longest
    raise InputError(
        f"{REFUSES}: --max-model-len {AUTO} finds no length that fits in a pool of "
        f"{format_bytes(setup.pool_bytes)}. Enlarge the pool."
    )


def _given(options: ServerOptions, deployment: Deployment, profile: Profile) -> frozenset[str]:
    """A result's `config` spells out the release's defaults, and whoever repeats it has not chosen those."""
    if not options.model_fields_set >= BY_RELEASE:
        return options.given
    defaults = engine_args(options.model_copy(update=dict.fromkeys(BY_RELEASE)), deployment.target, profile)
    return options.given - {name for name in BY_RELEASE if getattr(options, name) == getattr(defaults, name)}


def _release_warnings(options: ServerOptions, args: EngineArgs) -> list[str]:
    if options.launch.options.get("engine") == ENGINE:  # from a line or a log, and not asked for
        return [
            f"no version of vLLM was named, so jsim assumes the newest that it knows, "
            f"{args.release.version}. Name yours with --engine vllm:VERSION."
        ]
    if not (nearest := args.release.nearest):
        return []
    return [f"jsim does not know vLLM {args.release.version}, and takes the rules of the nearest, {nearest}."]
