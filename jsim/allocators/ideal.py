"""The bound on waste. It is none on hits or on speed, which follow the policies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from jsim.allocators.base import Setup
from jsim.allocators.device import Kernel
from jsim.allocators.layouts import page_groups
from jsim.allocators.scattered import ScatteredPages
from jsim.models.model import WINDOWED, Kind
from jsim.policies.pages import Pages
from jsim.request import Request


class Ideal(ScatteredPages):
    """A yardstick: a page is one token or state, lies anywhere, and is freed once no layer will read it."""

    default_rules: ClassVar[Mapping[str, Any]] = {"lag": 0, "checkpoint": "marconi"}
    follows_block_size = False

    def __init__(self, setup: Setup) -> None:
        setup = replace(setup, block_size=1)
        super().__init__(setup, page_groups(setup, lambda group: group.tensors[0].tokens), unit_bytes=1)
        self.kernel = Kernel(free_pages=True)
        self._could_hit = False

    def begin(self, request: Request, hit: Sequence[Pages]) -> None:
        super().begin(request, hit)
        self._could_hit |= self.setup.prefix_caching and bool(request.segments)

    def num_copies(self, group: int, pages: Pages, blocks: Pages) -> int:
        """The fewest that any layout could make."""
        return min(1, len(pages))

    def caveats(self, mean_usage: Sequence[float]) -> list[str]:
        rules, kinds = self.setup.rules, {group.kind for group in self.setup.groups}
        costly = ["lag=0"] * (rules.lag == 0 and not kinds.isdisjoint(WINDOWED))
        costly += ["checkpoint=marconi"] * (rules.checkpoint == "marconi" and Kind.STATE in kinds)
        told = f"it bounds waste and not speed, as it can lose hits by its {' and '.join(costly)}"
        return super().caveats(mean_usage) + [told] * (self._could_hit and bool(costly))
