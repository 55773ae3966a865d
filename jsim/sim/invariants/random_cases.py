"""Cases drawn from a seed, with pools tight enough for preemption and eviction."""

from functools import partial
from random import Random
from typing import Any

from jsim.allocators.base import Setup
from jsim.allocators.registry import AllocatorSpec
from jsim.errors import InputError
from jsim.models.model import LayerGroup
from jsim.sim.encoder_cache import ImageLimits
from jsim.sim.invariants.case import Case, Row, budget, chunked, cross, embedding, full, sliding, state
from jsim.sim.scheduling_policies import Fcfs, PrefillFirst, Priority
from jsim.units import ceil_div

FAMILIES = ("windows", "budgets", "cross", "states", "embeddings", "drafts", "drafts-and-states")

_LONGEST_PROMPT = 60
_UNITS_IN_A_PAGE = 16


def unit_for(alloc: str) -> int:
    """An allocator whose pages have a least size, as a driver's do, gets models that are larger in step."""
    tiny = Setup(groups=(full(2),), pool_bytes=1024, block_size=1, max_model_len=2)
    spec = AllocatorSpec.parse(alloc)
    try:
        return max(1, spec.build(tiny).layout[0].page_bytes // _UNITS_IN_A_PAGE)
    except InputError:  # it does not serve such a model
        return 1


def random_case(seed: int | str, alloc: str, family: str, unit_bytes: int = 1) -> Case:
    draw = Random(seed)
    groups = random_groups(draw, family, unit_bytes)
    block_size, trace_block_size = draw.choice([1, 2, 4, 5]), draw.choice([1, 3, 4, 8])
    gallery = tuple(draw.choices([1, 4, 7, 15], k=3)) if family in ("cross", "embeddings") else ()
    limits: dict[str, Any] = {
        "max_model_len": draw.choice([70, 100, 200]),
        "max_num_seqs": draw.choice([1, 3, 16, 16, 16]),
        "max_num_batched_tokens": draw.choice([2, 7, 16, 50, 64, 128]),
        "enable_chunked_prefill": draw.random() < 0.85,
        "long_prefill_token_threshold": draw.choice([0, 0, 3, 10]),
        "watermark": draw.choice([0.0, 0.0, 0.1]),
        "reserve_full_isl": draw.random() < 0.6,
        "max_concurrency": draw.choice([None, None, None, None, 4]),
        "num_speculative_tokens": draw.choice([1, 3, 6]) if "drafts" in family else 0,
    }
    states = 1 + limits["num_speculative_tokens"] / 3
    token_bytes = sum(
        each.layers * (each.bytes_per_token + states * each.state_bytes / 12) for each in groups
    )
    units = int(token_bytes / unit_bytes * draw.choice([40, 80, 100, 120, 160, 400]) * draw.uniform(0.8, 1.2))
    rows, caching = _rows(draw, trace_block_size, gallery), draw.random() < 0.8
    is_prefill_first, limits["count_hits"] = draw.random() < 0.15, draw.random() < 0.85
    limits["policy"] = PrefillFirst if is_prefill_first else draw.choice([Fcfs, Fcfs, Priority])
    limits["max_concurrent_batches"] = draw.choice([1, 2])
    rows = [row._replace(priority=draw.randrange(3)) for row in rows]
    if family == "embeddings":
        limits["images"] = ImageLimits(draw.choice([4, 15, 20, 64]), may_split=draw.random() < 0.5)
    return Case(
        rows, groups, units * unit_bytes, alloc, block_size, trace_block_size, caching, limits, unit_bytes
    )


def random_groups(draw: Random, family: str, unit_bytes: int) -> tuple[LayerGroup, ...]:
    layers = partial(draw.choice, [1, 1, 1, 2, 3])

    def size() -> int:
        return draw.choice([1, 2, 3, 4, 6]) * unit_bytes

    def attention() -> LayerGroup:
        window = draw.choice([1, 2, 5, 8, 13, 30])
        kind = draw.choice([full, full, partial(sliding, window), partial(chunked, window)])
        return kind(size(), layers())  # type: ignore[operator, no-any-return]

    others = [attention() for _ in range(draw.randint(0, 2))]
    if family == "cross":
        return (full(size(), layers()), cross(size()))
    if family == "budgets":
        return (*others[:1], budget(draw.choice([1, 6, 25]), size()), budget(12, size()))
    if "states" in family:
        return (
            *others,
            *(state(4 * size(), draw.random() < 0.5, layers()) for _ in range(draw.randint(1, 2))),
        )
    if family == "embeddings":
        return (attention(), *(others[:1] or [state(4 * size(), draw.random() < 0.5)]), embedding(size()))
    return (attention(), *others)


def _rows(draw: Random, trace_block_size: int, gallery: tuple[int, ...]) -> list[Row]:
    """Prompts that branch off one another, or go on from a reply. Each opens with some of the gallery."""
    rows: list[Row] = []
    span_s, most = draw.choice([0, 20, 150]), _LONGEST_PROMPT
    prompts: list[tuple[int, ...]] = [()]
    for _ in range(draw.randint(1, 18)):
        images = gallery[: draw.randint(0, 3)]
        input_len, output_len = draw.randint(sum(images) + 1, most), draw.choice([1, 3, 12, 25, 40, 40])
        shared_output = draw.choice([0, 0, output_len])
        num_ids = ceil_div(input_len + shared_output, trace_block_size) - draw.choice([0, 0, 0, 1, 2 * most])
        stem = draw.choice(prompts)[: draw.choice([most, most, draw.randint(0, 12)])]
        prompts.append(ids := (*stem, *draw.choices(range(3), k=2 * most))[: max(0, num_ids)])
        # A block that reaches the text differs from one that still lies in an image.
        told = [(each, (n + 1) * trace_block_size > sum(images) and images) for n, each in enumerate(ids)]
        row = Row(draw.randint(0, 2 * span_s) / 2, input_len, output_len, told, images, shared_output)
        if rows and draw.random() < 0.15:
            row = row._replace(arrival_s=draw.choice([0, 0.5, 4]), parent=draw.randrange(len(rows)))
        rows.append(row)
    return rows
