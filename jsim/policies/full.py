"""Full attention: every token, for ever."""

from typing import ClassVar

from jsim.policies.layer import LayerPolicy, causal_pairs
from jsim.units import NEVER


class FullAttention(LayerPolicy):
    reads_all: ClassVar[bool] = True
    keeps_all = True

    def first_needed(self, num_computed: int) -> int:
        return 0

    def passes(self, position: int) -> int:
        return NEVER

    def read_growth(self, num_computed: int) -> tuple[int, int]:
        return 1, NEVER

    def visible_pairs(self, start: int, end: int) -> int:
        return causal_pairs(start, end)
