"""The hybrid KV cache manager of vLLM 0.35.0."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from jsim.allocators.base import Setup
from jsim.allocators.uniform import UniformPages
from jsim.allocators.vllm_blocks import VLLM_RULES, Blocks
from jsim.allocators.vllm_layout import hybrid_layout, is_packed
from jsim.models.model import Kind
from jsim.policies.pages import Pages, join


class Vllm(UniformPages):
    """vLLM's hybrid manager: layers are dealt into groups that share one page size, and each frees its own.

    One page is the null block. A request's pages are evicted group by group. Vision embeddings are kept
    outside the pool.

    Args:
        guard: Start no request at the cost of the cached pages that `retention=likely` protects. Not in vLLM.
    """

    default_rules: ClassVar[Mapping[str, Any]] = VLLM_RULES
    one_model_because = "a vLLM server has one model, to whose layers it fits its one size of block"

    def __init__(self, setup: Setup, *, guard: bool = False) -> None:
        has_cross = any(group.kind is Kind.CROSS for group in setup.groups)
        layout, alignment = hybrid_layout(setup)
        caching = setup.prefix_caching
        super().__init__(replace(setup, prefix_caching=caching and not has_cross), layout, null_pages=1)
        self.hit_alignment = alignment
        self.keeps_embeddings = self.has_encoder_cache = setup.rules.keep_embeddings
        self._pool.cached = self.with_priorities(self._pool.cached)
        self.set_guard(guard)
        if caching and has_cross:
            self.notes.append("vllm has no prefix caching with cross-attention layers.")
        elif caching and alignment > setup.block_size:
            self.notes.append(
                f"vllm enlarged the block from {setup.block_size:,} tokens to {alignment:,}, to suit all "
                "layers' pages and kernels. Hits are multiples of that."
            )

    def _in_order(self, groups: list[Pages]) -> Pages:
        return join(groups)

    def _page_copies(self, group: int) -> int:
        """A packed block has its layers side by side."""
        return 1 if is_packed(self.setup) else super()._page_copies(group)

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        """What vLLM logs at start-up."""
        blocks = Blocks(self.setup, self.layout)
        sizes = {"num_blocks": blocks.number, "bytes_per_block": blocks.block_bytes}
        return sizes | blocks.logged() | {"groups": blocks.groups()}
