"""The contract between the cache and an allocator.

An allocator hands out pages and takes them back. It knows nothing of tokens, reference counts or time.
To it a page is *empty*, *held* by some running request, or *cached*: given back with a key still on it.
Arguments with an entry per page group follow the order of `layout`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jsim.errors import InputError
from jsim.models.model import LayerGroup
from jsim.policies.layer import LayerPolicy
from jsim.policies.pages import Keys, Pages
from jsim.step import Request
from jsim.units import format_bytes

MAX_PAGES = 1 << 26

USAGE = ("held", "padding", "reserved", "stranded", "cached", "free")
"""The order of `Allocator.usage`. The ledger itself splits `held` into needed, dead and partial."""


@dataclass(frozen=True)
class Setup:
    """What an allocator is told at start-up."""

    groups: tuple[LayerGroup, ...]
    pool_bytes: int
    block_size: int
    max_num_seqs: int
    prefix_caching: bool


@dataclass(frozen=True)
class PageGroup:
    """Layers that share a page table: one page holds `block_size` tokens of all of them, or one state."""

    layer_groups: tuple[int, ...]
    """Indices into the model's groups."""
    policy: LayerPolicy
    """What the table keeps, which may be more than its layers read."""
    block_size: int
    """For a state, the interval between its checkpoints."""
    page_bytes: int
    padding_bytes: int = 0
    """The part of a page that holds nothing."""


class Allocator(ABC):
    """A subclass takes a `Setup`, then its options as keyword-only arguments with defaults."""

    def __init__(self, setup: Setup, layout: Sequence[PageGroup], num_pages: int) -> None:
        if num_pages > MAX_PAGES:
            raise InputError(
                f"a pool of {format_bytes(setup.pool_bytes)} is {num_pages:,} pages; the limit is "
                f"{MAX_PAGES:,}. Lower --kv-cache-memory-bytes or raise --block-size."
            )
        self.setup = setup
        self.layout = tuple(layout)
        self.prefix_caching = setup.prefix_caching
        self.notes: list[str] = []
        """What a user might not expect of this allocator in this setup."""
        self.keys: Keys = np.zeros(num_pages, np.int64)
        """Each page's key. The cache writes keys; the allocator evicts a page by clearing its key."""

    @abstractmethod
    def fits(self, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        """Whether, once `pins` were pinned, `take` would succeed and leave that share of the pool.

        Changes nothing.
        """

    @abstractmethod
    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        """That many pages without keys for each group, evicting as needed; or None, changing nothing.

        The arrays are good until the next call.
        """

    @abstractmethod
    def pin(self, pages: Sequence[Pages]) -> None:
        """Make cached pages held again, keys and all."""

    @abstractmethod
    def give_back(self, pages: Sequence[Pages]) -> None:
        """Held pages that lost their last holder, each group's from the end of the request backwards."""

    @abstractmethod
    def evict_all(self) -> None:
        """Empty the pool. Called only while no page is held."""

    @abstractmethod
    def usage(self) -> tuple[int, ...]:
        """Bytes in the order of `USAGE`, summing to the pool; then any gauges that `report` wants."""

    @abstractmethod
    def address(self, group: int, page: int) -> int:
        """The offset in the pool of the page's first byte."""

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        """The allocator's own figures for the summary, given the time average of `usage`."""
        return {}
