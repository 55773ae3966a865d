"""A random case with more drawn for it: policies, a fleet, an offload tier or further models."""

from dataclasses import replace
from random import Random

from jsim.allocators.registry import AllocatorSpec
from jsim.cache.offload.tier import TierConfig
from jsim.config.settings import write_value
from jsim.sim.invariants.random_cases import random_groups
from jsim.sim.offloading import Offloading
from jsim.sim.routers.registry import ROUTERS, RouterSpec
from jsim.traces.trace import NO_PARENT

_RULES = {
    "lag": (0, 3, 9),
    "hit_margin": (0, 1, 6),
    "trim_prefill": (False, True, True, True),
    "retention": ("all", "all", "all", 0, "likely"),
    "checkpoint": (3, 4, 9, "marconi", "vllm"),
    "held_checkpoints": (0, 1, 2),
    "decode_checkpoints": (False, True),
    "working_state": ("first", "last"),
    "allocate_first": (False, True, True),
    "evict": ("lru", "lru", "lru", "marconi"),
    "backdate": (0, 5, 200),
    "count_image_tokens": (False, True),
}
_ROUTERS = (
    *ROUTERS.built_in,
    "least-loaded:load=reported,max_age_s=3",
    "prefix:index=precise,lru_weight=2,max_age_s=0",
    "prefix:index=precise,affinity=0.5,picker=weighted-random",
    "kv-aware:events=false,ttl_s=20,temperature=0.5",
)


def with_random_rules(case, seed):
    """With a value drawn for each policy that its allocator takes, and often a server as Jenga's code has."""
    draw, spec = Random(seed), AllocatorSpec.parse(case.alloc)
    for key, values in _RULES.items():
        if key in spec.options and key not in spec.given:
            spec = spec.with_setting(key, write_value(draw.choice(values)))
    if draw.random() < 0.5:
        unchunked = {"enable_chunked_prefill": False, "max_num_batched_tokens": draw.choice([64, 128])}
        case = replace(case, prefix_caching=draw.random() < 0.5, limits={**case.limits, **unchunked})
    return replace(case, alloc=spec.text)


def with_random_fleet(case, seed):
    """On a few replicas behind a router, and often with more that prefill, over links that may be slow."""
    draw = Random(seed)
    return replace(
        case,
        replicas=draw.choice([1, 2, 3]),
        router=RouterSpec.parse(draw.choice(_ROUTERS)),
        prefill_replicas=draw.choice([0, 1, 1, 2]),
        link_bytes_per_s=case.pool_bytes * draw.choice([0.02, 0.25, 100]),
    )


def with_random_tier(case, seed):
    """An offload tier that may be too small for a prompt, behind a link that may take many steps.

    Some prompts come a second time, when the GPU is likely to have evicted them.
    """
    draw = Random(seed)
    tier = TierConfig(
        size_bytes=int(case.pool_bytes * draw.choice([0.3, 1, 3, 10])),
        block_size=draw.choice([None, None, case.block_size * draw.randint(2, 4)]),
        prompt_only=draw.random() < 0.6,
        alignment_bytes=draw.choice([1, 8]),
    )
    rate = case.pool_bytes * draw.choice([0.02, 0.25, 100])
    steps = draw.choice([None, None, None, 1, 4])
    offloading = Offloading(
        tier=tier, load_bytes_per_s=rate, store_bytes_per_s=rate, load_copy_ps=10**9, transfer_steps=steps
    )
    later_s = draw.choice([30, 400])
    again = [row._replace(arrival_s=later_s + draw.randrange(9), parent=NO_PARENT) for row in case.rows[:6]]
    return replace(case, rows=case.rows + again, offloading=offloading)


def with_random_models(case, seed):
    """One or two more models in a pool that is not much larger. They get some of the requests of text."""
    draw = Random(seed)
    families = draw.choices(["windows", "windows", "states"], k=draw.randint(1, 2))
    others = [random_groups(draw, family, case.unit_bytes) for family in families]
    rows = [row if row.images else row._replace(model=draw.randint(0, len(others))) for row in case.rows]
    return replace(case, rows=rows, other_models=others, pool_bytes=case.pool_bytes * draw.choice([1, 2, 3]))
