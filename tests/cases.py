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
from jsim.traces.prefixes import PrefixTree
from jsim.traces.trace import Trace
from jsim.units import NS_PER_S


def full(size=1, layers=1):
    return LayerGroup(Kind.FULL, layers, size)


def sliding(window, size=1, layers=1):
    return LayerGroup(Kind.SLIDING, layers, size, window)


class Row(NamedTuple):
    arrival_s: float
    input_len: int
    output_len: int
    ids: tuple | str = ()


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

    def trace(self):
        tree = PrefixTree(self.trace_block_size)
        return Trace.of(
            [round(row.arrival_s * NS_PER_S) for row in self.rows],
            [row.input_len for row in self.rows],
            [row.output_len for row in self.rows],
            [tree.add(row.ids, row.input_len) for row in self.rows],
        )

    def build(self, executor):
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
        allocator = AllocatorSpec.parse(self.alloc).build(
            Setup(self.groups, self.pool_bytes, self.block_size)
        )
        cache = Cache(allocator, prefix_caching=self.prefix_caching, max_chunk=limits.max_num_batched_tokens)
        return Engine(self.trace(), cache, limits, executor), cache


def random_case(seed, alloc):
    """A pool tight enough for preemption and eviction, and prompts that branch off one another."""
    draw = Random(seed)
    groups = tuple(
        draw.choice([full(size), sliding(draw.choice([1, 2, 5, 8, 13, 30]), size)])
        for size in draw.choices([1, 2, 3, 4, 6], k=draw.randint(1, 3))
    )
    block_size, trace_block_size = draw.choice([1, 2, 4, 5]), draw.choice([1, 3, 4, 8])
    rows, prompts, span_s = [], [()], draw.choice([0, 20, 150])
    for _ in range(draw.randint(1, 18)):
        input_len = draw.randint(1, 60)
        num_ids = -(-input_len // trace_block_size) - draw.choice([0, 0, 0, 1, 60])
        stem = draw.choice(prompts)[: draw.choice([60, 60, draw.randint(0, 12)])]
        ids = (*stem, *draw.choices(range(3), k=60))[: max(0, num_ids)]
        prompts.append(ids)
        rows.append(Row(draw.randint(0, 2 * span_s) / 2, input_len, draw.choice([1, 3, 12, 25, 40, 40]), ids))
    token_bytes = sum(group.token_bytes for group in groups)
    limits = {
        "max_model_len": draw.choice([70, 200, 200]),
        "max_num_seqs": draw.choice([1, 3, 16, 16, 16]),
        "max_num_batched_tokens": draw.choice([2, 7, 16, 50, 64, 128]),
        "enable_chunked_prefill": draw.random() < 0.85,
        "long_prefill_token_threshold": draw.choice([0, 0, 3, 10]),
        "watermark": draw.choice([0.0, 0.0, 0.1]),
        "reserve_full_isl": draw.random() < 0.6,
    }
    pool_bytes = int(token_bytes * draw.choice([40, 80, 100, 120, 160, 400]) * draw.uniform(0.8, 1.2))
    return Case(rows, groups, pool_bytes, alloc, block_size, trace_block_size, draw.random() < 0.8, limits)


def cases(alloc):
    # Drawn from one seed, because Hypothesis's own small examples seldom fill a pool.
    return st.integers(0, 2**32).map(lambda seed: random_case(seed, alloc))
