"""What a *host block* is: a run of one page group's pages, which the tier stores and evicts as one.

pages          | 0 | 1 | 2 | 3 | 4 | 5 |
host blocks    |     0     |     1     |
"""

from dataclasses import dataclass
from typing import Final, Literal

from jsim.allocators.base import Allocator, PageGroup
from jsim.errors import InputError
from jsim.units import ceil_div, round_up

LARGE_PAGE: Final = "large-page"
BlockSize = int | Literal["large-page"] | None
"""Tokens; or as many as fill one of the allocator's large pages; or one page's."""


@dataclass(frozen=True)
class HostGroup:
    """The host blocks of one page group. Bytes are over all GPUs."""

    number: int
    """In the whole allocator's layout."""
    block_size: int
    pages_per_block: int
    """1 for a state, whose block is the checkpoint at its end."""
    size_bytes: int
    padding_bytes: int


def host_groups(
    allocator: Allocator, block_size: BlockSize, gpus: int, alignment_bytes: int
) -> list[HostGroup]:
    """For the page groups that can serve a later request. A block is a whole number of pages.

    Where all pages have one size, so have all blocks, as in vLLM. A state then pays for a run of pages too.
    """
    reusable = {number: group for number, group in enumerate(allocator.layout) if group.policy.reusable}
    is_uniform = len({group.page_bytes for group in reusable.values()}) == 1
    spans = {
        number: _span(allocator, group, block_size) if is_uniform or not group.policy.in_place else 1
        for number, group in reusable.items()
    }
    groups = []
    for number, group in reusable.items():
        paid_for = max(spans.values()) if is_uniform else spans[number]
        pages = 1 if group.policy.in_place else spans[number]
        size_bytes = round_up(paid_for * group.page_bytes * gpus, alignment_bytes)
        padding_bytes = size_bytes - pages * (group.page_bytes - group.padding_bytes) * gpus
        groups.append(HostGroup(number, spans[number] * group.block_size, pages, size_bytes, padding_bytes))
    return groups


def _span(allocator: Allocator, group: PageGroup, block_size: BlockSize) -> int:
    """How many times a page's tokens a block has."""
    if block_size != LARGE_PAGE:
        return ceil_div(block_size or 1, group.block_size)
    if not allocator.large_pages:
        raise InputError(
            f"--kv-offloading-block-size {LARGE_PAGE} needs an allocator with large pages, such as jenga. "
            "Give a number of tokens."
        )
    return allocator.large_pages.size_bytes // group.page_bytes
