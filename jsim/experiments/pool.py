"""The size of one GPU's KV pool: as it is given, or as vLLM would work it out."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from fractions import Fraction
from typing import Any, NamedTuple

from jsim.allocators.base import Setup
from jsim.config.engine_args import EngineArgs
from jsim.config.limits import MAX_POOL_BYTES
from jsim.config.schema import flag_of
from jsim.config.server import ServerOptions
from jsim.errors import InputError
from jsim.experiments.refusals import REFUSES, highest_utilization
from jsim.models.deployment import Deployment
from jsim.models.weights import shape_of
from jsim.timing.memory import Footprint, footprint, in_turns
from jsim.timing.profile import Profile
from jsim.units import format_bytes


class Pool(NamedTuple):
    size_bytes: int
    basis: dict[str, Any]
    """How the size was arrived at."""
    warnings: list[str]


class Tenant(NamedTuple):
    """A served model, or a stage of one, as a GPU holds it."""

    deployment: Deployment
    args: EngineArgs


def size_pool(options: ServerOptions, tenants: Sequence[Tenant], profile: Profile) -> Pool:
    deployments = [each.deployment for each in tenants]
    shapeless = [model.name for each in deployments for model in each.models if model.shape is None]
    if options.kv_cache_memory_bytes:
        pool = Pool(int(options.kv_cache_memory_bytes), {"pool": "given"}, [])
    elif shapeless:
        raise InputError(
            f"{shapeless[0]} has no [shape] to work out the pool from. Add one, or give "
            "--kv-cache-memory-bytes."
        )
    else:
        pool = _estimate(tenants, profile)
    size = int(pool.size_bytes * Fraction(str(options.kv_cache_scale)))
    if not 1 <= size <= MAX_POOL_BYTES:
        raise InputError(f"--kv-cache-scale makes a pool of {format_bytes(size)}.")
    if not shapeless and size + (weights := sum(e.weights_bytes for e in deployments)) > profile.memory_bytes:
        pool.warnings.append(
            f"a pool of {format_bytes(size)} and weights of {_on_each(deployments[0], weights)} would not "
            f"fit in one {profile.name}'s {format_bytes(profile.memory_bytes)}."
        )
    return pool._replace(size_bytes=size)


def _estimate(tenants: Sequence[Tenant], profile: Profile) -> Pool:
    used = in_turns([footprint(deployment, profile, args) for deployment, args in tenants])
    deployment, args = tenants[0]
    if used.pool_bytes <= 0:
        is_alone = len(tenants) == 1
        raise InputError(
            _no_pool(deployment, profile, args, used) if is_alone else _no_shared_pool(tenants, profile, used)
        )
    unchecked = (
        f"the pool of vLLM {args.release.version} is unchecked: it follows the source, and no log of such a "
        "release has been compared with it."
    )
    warnings = [] if args.release.pool_is_checked else [unchecked]
    return Pool(used.pool_bytes, {"pool": "estimated", **asdict(used)}, warnings)


def _no_shared_pool(tenants: Sequence[Tenant], profile: Profile, used: Footprint) -> str:
    models = [each.deployment for each in tenants]
    parts = ", ".join(f"{each.target.name} {format_bytes(each.weights_bytes)}" for each in models)
    smaller = "--quantization fp8, " * any(shape_of(each.target).quantization == "none" for each in models)
    return (
        f"the served models need {_on_each(models[0], used.weights_bytes)} for their weights ({parts}) and "
        f"{format_bytes(used.working_bytes)} to run, which leaves no KV pool in the "
        f"{format_bytes(used.allowed_bytes)} of one {profile.name} that they may use. Try {smaller}fewer "
        f"models or --tp {_gpus_for(models[0], used)}."
    )


def _gpus_for(deployment: Deployment, used: Footprint) -> int:
    """More than it has, and enough for the weights."""
    gpus = 2 * deployment.gpus
    while used.weights_bytes * deployment.gpus / gpus > used.allowed_bytes:
        gpus *= 2
    return gpus


def _no_pool(deployment: Deployment, profile: Profile, args: EngineArgs, used: Footprint) -> str:
    name, weights = deployment.target.name, _on_each(deployment, used.weights_bytes)
    quantization, gpus = shape_of(deployment.target).quantization, _gpus_for(deployment, used)
    precision, smaller = ("bf16", "--quantization fp8 or ") if quantization == "none" else (quantization, "")
    if used.weights_bytes >= profile.memory_bytes:
        return (
            f"{name} needs {weights} for its weights in {precision}; one {profile.name} has "
            f"{format_bytes(profile.memory_bytes)}. Try {smaller}--tp {gpus}."
        )
    nearest = " or ".join(_settings_with_a_pool(deployment, profile, args))
    return (
        f"{REFUSES}: {name} needs {weights} for its weights and {format_bytes(used.working_bytes)} to run, "
        f"which leaves no KV pool in the {format_bytes(used.allowed_bytes)} that it may use. "
        + (f"There is one with {nearest}. Or try" if nearest else "Try")
        + f" {smaller}--tp {gpus}."
    )


def _settings_with_a_pool(deployment: Deployment, profile: Profile, args: EngineArgs) -> Iterator[str]:
    """The nearest value of each, by itself, that leaves room for the tokens of a step."""

    def has_room(**changes: Any) -> bool:
        changed = replace(args, **changes)
        step = min(changed.max_num_batched_tokens, changed.max_model_len)
        needed = Setup(groups=deployment.groups, pool_bytes=0).prefix_bytes(step)
        return footprint(deployment, profile, changed).pool_bytes > needed

    def halved(value: int) -> list[int]:
        return [value >> times for times in range(1, value.bit_length())]

    highest = 1 if args.enable_extensible_kv_cache else highest_utilization(deployment, profile)
    candidates: dict[str, list[Any]] = {
        "gpu_memory_utilization": [percent / 100 for percent in range(1, round(100 * highest) + 1)],
        "max_num_seqs": halved(args.max_num_seqs),
        "max_num_batched_tokens": halved(args.max_num_batched_tokens) if args.enable_chunked_prefill else [],
    }
    for name, values in candidates.items():
        if value := next((each for each in values if has_room(**{name: each})), None):
            yield f"{flag_of(name)} {value}"


def _on_each(deployment: Deployment, size: int) -> str:
    return format_bytes(size) + (" a GPU" if deployment.parallelism.gpus > 1 else "")
