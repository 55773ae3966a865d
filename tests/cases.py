"""Small simulations, written by hand or drawn by Hypothesis."""

from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from hypothesis import strategies as st

from jsim.allocators.base import Setup
from jsim.allocators.registry import AllocatorSpec
from jsim.cache.cache import Cache
from jsim.models.model import Kind, LayerGroup
from jsim.sim.engine import Engine
from jsim.sim.scheduler import Limits
from jsim.sim.speculation import Acceptance
from jsim.traces.prefixes import PrefixTree
from jsim.traces.trace import Trace
from jsim.units import NS_PER_S


def full(size=1, layers=1):
    return LayerGroup(Kind.FULL, layers, size)


def sliding(window, size=1, layers=1):
    return LayerGroup(Kind.SLIDING, layers, size, window)


def chunked(window, size=1):
    return LayerGroup(Kind.CHUNKED, 1, size, window)


def budget(tokens, size=1):
    return LayerGroup(Kind.BUDGET, 1, size, budget=tokens)


def cross(size=1):
    return LayerGroup(Kind.CROSS, 1, size)


def state(size=8, inner_checkpoint=False):
    return LayerGroup(Kind.STATE, 1, state_bytes=size, inner_checkpoint=inner_checkpoint)


def embedding(size=1):
    return LayerGroup(Kind.EMBEDDING, 1, size)


class Row(NamedTuple):
    arrival_s: float
    input_len: int
    output_len: int
    ids: tuple | str = ()
    images: tuple = ()


@dataclass(frozen=True)
class Case:
    rows: list[Row]
    groups: tuple[LayerGroup, ...]
    pool_bytes: int
    alloc: str = "paged"
    block_size: int = 1
    trace_block_size: int = 1
    prefix_caching: bool = True
    limits: dict = field(default_factory=dict)
    acceptance_rate: float = 0.7

    def trace(self):
        tree = PrefixTree(self.trace_block_size)
        return Trace.of(
            [round(row.arrival_s * NS_PER_S) for row in self.rows],
            [row.input_len for row in self.rows],
            [row.output_len for row in self.rows],
            [tree.add(row.ids, row.input_len) for row in self.rows],
            [row.images for row in self.rows],
        )

    def build(self, executor, acceptance=Acceptance):
        """The engine and its cache."""
        defaults = {
            "max_model_len": 10**6,
            "max_num_seqs": 1024,
            "max_num_batched_tokens": 8192,
            "enable_chunked_prefill": True,
            "long_prefill_token_threshold": 0,
            "watermark": 0.0,
            "reserve_full_isl": True,
        }
        limits = Limits(**defaults | self.limits)
        setup = Setup(self.groups, self.pool_bytes, self.block_size, limits.max_num_seqs, self.prefix_caching)
        cache = Cache(AllocatorSpec.parse(self.alloc).build(setup), max_chunk=limits.max_num_batched_tokens)
        luck = acceptance(self.acceptance_rate, 0) if limits.num_speculative_tokens else None
        return Engine(self.trace(), cache, limits, executor, luck), cache


FAMILIES = ("windows", "budgets", "cross", "states", "embeddings", "drafts")


def _groups(draw, family):
    def size():
        return draw.choice([1, 2, 3, 4, 6])

    def attention():
        window = draw.choice([1, 2, 5, 8, 13, 30])
        return draw.choice([full(size()), full(size()), sliding(window, size()), chunked(window, size())])

    others = [attention() for _ in range(draw.randint(0, 2))]
    if family == "cross":
        return (full(size()), cross(size()))
    if family == "budgets":
        return (*others[:1], budget(draw.choice([1, 6, 25]), size()), budget(12, size()))
    if family == "states":
        return (*others, *(state(4 * size(), draw.random() < 0.5) for _ in range(draw.randint(1, 2))))
    if family == "embeddings":
        return (attention(), *others[:1], embedding(size()))
    return (attention(), *others)


def _rows(draw, trace_block_size, gallery):
    """Prompts that branch off one another. Each opens with the first few of the gallery's images."""
    rows, prompts, span_s = [], [()], draw.choice([0, 20, 150])
    for _ in range(draw.randint(1, 18)):
        images = gallery[: draw.randint(0, 3)]
        input_len = sum(images) + draw.randint(1, 60 - sum(images))
        num_ids = -(-input_len // trace_block_size) - draw.choice([0, 0, 0, 1, 60])
        stem = draw.choice(prompts)[: draw.choice([60, 60, draw.randint(0, 12)])]
        prompts.append(ids := (*stem, *draw.choices(range(3), k=60))[: max(0, num_ids)])
        # A block that reaches the text differs from one that still lies in an image.
        ids = tuple((each, (n + 1) * trace_block_size > sum(images) and images) for n, each in enumerate(ids))
        rows.append(
            Row(draw.randint(0, 2 * span_s) / 2, input_len, draw.choice([1, 3, 12, 25, 40, 40]), ids, images)
        )
    return rows


def random_case(seed, alloc, family):
    """A pool tight enough for preemption and eviction."""
    draw = Random(seed)
    groups = _groups(draw, family)
    block_size, trace_block_size = draw.choice([1, 2, 4, 5]), draw.choice([1, 3, 4, 8])
    gallery = tuple(draw.choices([1, 4, 7, 15], k=3)) if family in ("cross", "embeddings") else ()
    limits = {
        "max_model_len": draw.choice([70, 200, 200]),
        "max_num_seqs": draw.choice([1, 3, 16, 16, 16]),
        "max_num_batched_tokens": draw.choice([2, 7, 16, 50, 64, 128]),
        "enable_chunked_prefill": draw.random() < 0.85,
        "long_prefill_token_threshold": draw.choice([0, 0, 3, 10]),
        "watermark": draw.choice([0.0, 0.0, 0.1]),
        "reserve_full_isl": draw.random() < 0.6,
        "num_speculative_tokens": draw.choice([1, 3, 6]) if family == "drafts" else 0,
    }
    token_bytes = sum(group.bytes_per_token + group.state_bytes / 12 for group in groups)
    pool_bytes = int(token_bytes * draw.choice([40, 80, 100, 120, 160, 400]) * draw.uniform(0.8, 1.2))
    rows = _rows(draw, trace_block_size, gallery)
    return Case(rows, groups, pool_bytes, alloc, block_size, trace_block_size, draw.random() < 0.8, limits)


def cases(alloc, family):
    # Drawn from one seed, because Hypothesis's own small examples seldom fill a pool.
    return st.integers(0, 2**32).map(lambda seed: random_case(seed, alloc, family))
