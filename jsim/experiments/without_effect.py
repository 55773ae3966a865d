"""Which options and settings can have no effect on a case, and the warning for one that was given anyway.

Each `of_` function yields names, whether given or not, with a reason that completes "has no effect, as ...".
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from jsim.allocators.base import Allocator, Setup
from jsim.allocators.registry import AllocatorSpec
from jsim.config.commands import Options
from jsim.config.engine_args import EngineArgs
from jsim.config.offloading import OffloadingOptions
from jsim.config.requests import SourceOptions
from jsim.config.schema import flag_of, options_of
from jsim.config.server import ServerOptions
from jsim.models.deployment import Deployment
from jsim.models.model import WINDOWED, Kind
from jsim.policies.rules import COPIED_STATE_RULES
from jsim.sim.routers.registry import RouterSpec
from jsim.traces.trace import Source

Reasons = Iterable[tuple[str, str]]

FIXED_TIME = "--step-time gives every step its time"

_NO_CACHE = "no prefix is cached"
_KERNEL_FACTORS = ("prefill_factor", "decode_factor")


def warnings(given: Collection[str], *reasons: Reasons) -> list[str]:
    """An option is named as a keyword, and a setting as `jenga:lag`."""
    return [
        f"{name if ':' in name else flag_of(name)} has no effect, as {reason}."
        for name, reason in dict(chain(*reasons)).items()
        if name in given
    ]


def of_model(deployment: Deployment) -> Iterator[tuple[str, str]]:
    name, kinds = deployment.target.name, {group.kind for group in deployment.groups}
    if Kind.STATE not in kinds:
        yield from _all(("split_state", "mamba_ssm_cache_dtype"), f"{name} has no state layers")
    if kinds <= {Kind.STATE, Kind.EMBEDDING}:
        yield "kv_cache_dtype", f"{name} has no keys and values"
    if not deployment.target.shape:
        yield "quantization", f"{name} has no [shape] to count its weights from"


def of_hardware(options: ServerOptions, args: EngineArgs, timeless: str | None) -> Iterator[tuple[str, str]]:
    """`timeless` is why no step's time is worked out, if none is."""
    if options.kv_cache_memory_bytes:
        reason = "--kv-cache-memory-bytes gives the pool"
        yield from _all(("gpu_memory_utilization", "enable_extensible_kv_cache"), reason)
        if timeless:
            idle = ["quantization", "speculative_model_quantization", "enforce_eager", "engine_generation"]
            if options.max_num_seqs and options.max_num_batched_tokens:  # or else they go by the GPU
                idle += ["gpu", "gpu_memory"]
            yield from _all(idle, f"{reason} and {timeless}")
    if not args.release.extensible_kv_cache:
        yield "enable_extensible_kv_cache", f"vLLM {args.release.version} has no such cache"


def of_run(options: Options, args: EngineArgs, policy: str, source: Source) -> Iterator[tuple[str, str]]:
    has_link = options.kv_offloading_size and not options.transfer_steps
    for name, reason in of_hardware(options, args, FIXED_TIME if options.step_time else None):
        if not (has_link and name == "gpu"):
            yield name, reason
    if options.step_time:
        yield "api_server_count", "with --step-time only the steps take time"
    if not args.enable_chunked_prefill:
        yield "long_prefill_token_threshold", "chunked prefill is off"
    elif options.long_prefill_token_threshold >= args.max_num_batched_tokens:
        yield "long_prefill_token_threshold", f"a step has at most {args.max_num_batched_tokens:,} tokens"
    if options.max_concurrency and source.fits_in(options.max_concurrency) and not source.stream:
        yield "max_concurrency", f"there are only {len(source.trace):,} requests"
    if policy == "priority" and source.trace.priority.min() == source.trace.priority.max():
        yield "scheduling_policy", f"the requests of {source.name} all have one priority"
    if not args.enable_prefix_caching:
        yield "scheduler_count_hits", "prefix caching is off"
    if not options.reserves_full_isl:
        yield (
            "scheduler_count_hits",
            "--no-scheduler-reserve-full-isl leaves out the check that it is part of",
        )


def of_fleet(options: Options) -> Iterator[tuple[str, str]]:
    if not options.prefill_replicas:
        for name in ("prefill_tp", "decode_router", "link_bandwidth"):
            yield name, "there is no prefill replica"
    elif options.replicas == 1:
        yield "decode_router", "only one replica decodes"
    if (options.prefill_replicas or options.replicas) == 1:
        yield "router", "it has only one replica to choose"
    if not options.kv_offloading_size:
        settings = (name for name, each in options_of(OffloadingOptions).items() if each.needs)
        yield from _all(settings, "nothing is offloaded")
    elif options.prefill_replicas:
        yield "kv_offloading_prompt_only", "only the prefill replicas offload, and they keep no output"


def of_routers(routers: Iterable[RouterSpec]) -> Iterator[tuple[str, str]]:
    for router in routers:
        for key, reason in router.plugin.without_effect(router.options):
            if key in router.asked:
                yield f"{router.name}:{key}", reason


def of_requests(
    options: SourceOptions, source: Source, *, server_draws: bool = False
) -> Iterator[tuple[str, str]]:
    yield from source.without_effect.items()
    if not any(source.trace.images):
        yield "image_tokens", f"{source.name} has no images"
    if options.trace and not (source.timed or source.trace.has_untimed_turns):
        yield "time_scale", f"{source.name} has no times"
    if not (source.is_drawn or options.request_rate or server_draws):
        yield "seed", "nothing here is drawn at random"


def _of_allocator(
    spec: AllocatorSpec, allocator: Allocator, timeless: str | None
) -> Iterator[tuple[str, str]]:
    setup, kinds = allocator.setup, {group.kind for group in allocator.setup.groups}
    has_windows, is_likely = bool(kinds & {*WINDOWED}), setup.rules.retention == "likely"
    checkpoints = (setup.rules.checkpoint, spec.default_rules["checkpoint"])
    if not setup.prefix_caching:
        yield from _all(("evict", "alpha", "checkpoint", *["retention"] * (not is_likely)), _NO_CACHE)
    if Kind.STATE not in kinds and not (has_windows and "marconi" in checkpoints):  # which keeps windows too
        yield "checkpoint", "the model has no state layers"
    if not has_windows and not (is_likely and Kind.STATE in kinds):
        yield "lag", "the model has no windows"
    if not has_windows and Kind.STATE not in kinds:
        yield "retention", "the model has no windows or states"
    yield from _of_windows(setup, kinds)
    yield from _of_checkpoints(setup, kinds)
    if not setup.prefix_caching:
        yield from _all(("allocate_first", "backdate"), _NO_CACHE)
    elif spec.options.get("evict") != "lru":
        yield "backdate", "only evict=lru goes by dates"
    elif not kinds & {*WINDOWED, Kind.STATE, Kind.BUDGET}:
        yield "backdate", "no layer of the model leaves pages behind"
    if Kind.CROSS not in kinds:
        yield "count_image_tokens", "the model has no cross-attention layers"
    if Kind.EMBEDDING not in kinds:
        yield "keep_embeddings", "the model has no image embeddings"
    if timeless:
        yield from _all(_KERNEL_FACTORS, timeless)
    yield from allocator.without_effect.items()


def _of_windows(setup: Setup, kinds: set[Kind]) -> Iterator[tuple[str, str]]:
    if not kinds & {*WINDOWED}:
        yield "trim_prefill", "the model has no windows"
    elif setup.prefix_caching:
        yield "trim_prefill", "prefix caching is on, and so a whole prompt is stored"
    elif setup.chunked_prefill:
        yield "trim_prefill", "chunked prefill is on"
    if Kind.SLIDING not in kinds:
        yield "hit_margin", "the model has no sliding windows"
    elif not setup.prefix_caching:
        yield "hit_margin", _NO_CACHE
    elif setup.rules.retention == "likely":
        yield "hit_margin", "retention=likely keeps only the windows themselves"


def _of_checkpoints(setup: Setup, kinds: set[Kind]) -> Iterator[tuple[str, str]]:
    rules = setup.rules
    if Kind.STATE not in kinds:
        yield from _all(COPIED_STATE_RULES, "the model has no state layers")
    elif not setup.prefix_caching:
        yield from _all(COPIED_STATE_RULES, _NO_CACHE)
    elif rules.checkpoint in (0, "vllm"):
        yield from _all(COPIED_STATE_RULES, f"checkpoint={rules.checkpoint} copies no state")
    elif rules.retention in (0, "likely") or (rules.retention, rules.checkpoint) == ("all", "marconi"):
        yield "decode_checkpoints", "no state is saved at intervals"


def under_allocator(
    given: Collection[str],
    spec: AllocatorSpec,
    allocator: Allocator,
    timeless: str | None,
    *,
    offloads: bool = False,
) -> list[str]:
    """Those that depend on the allocator. A tier stores what is retained, even if nothing is cached."""
    settings = [
        (f"{spec.name}:{key}", reason)
        for key, reason in _of_allocator(spec, allocator, timeless)
        if not (offloads and (key, reason) == ("retention", _NO_CACHE))
    ]
    own = [("block_size", f"{spec.name} has pages of its own size")] * (not allocator.follows_block_size)
    asked = {*given, *(f"{spec.name}:{key}" for key in spec.asked)}
    return warnings(asked, own, allocator.without_effect.items(), settings)


def _all(names: Iterable[str], reason: str) -> Iterator[tuple[str, str]]:
    return ((name, reason) for name in names)
