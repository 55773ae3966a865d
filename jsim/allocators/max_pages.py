"""MAX pages: an alternative that the Jenga paper weighs (arXiv 2503.18292v1, section 4.4)."""

from collections.abc import Sequence
from typing import Any

from jsim.allocators.base import Setup
from jsim.allocators.layouts import block_sizes, page_groups
from jsim.allocators.uniform import UniformPages
from jsim.models.model import LayerGroup


class MaxPages(UniformPages):
    """Every layer group's page is as large as the largest.

    Args:
        fill: Put more tokens in a smaller group's page, in place of padding. Prefix hits are then coarser.
    """

    def __init__(self, setup: Setup, *, fill: bool = False) -> None:
        least = {group: group.block_size(setup.block_size) for group in setup.groups}
        largest = max(group.page_bytes(size) for group, size in least.items())

        def filled(group: LayerGroup) -> int:
            return largest // group.page_bytes(least[group]) * least[group]

        super().__init__(setup, page_groups(setup, filled if fill else None))
        if all(group.page_bytes(size) == largest for group, size in least.items()):
            self.without_effect["fill"] = "the model's pages are all of one size"

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        return {"page_bytes": self._page_bytes, "block_sizes": block_sizes(self.layout)}
