"""Marconi (Pan et al., MLSys 2025; arXiv 2411.19379)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from jsim.allocators.base import Setup
from jsim.allocators.layouts import page_groups
from jsim.allocators.scattered import ScatteredPages


class Marconi(ScatteredPages):
    """One byte budget for keys, values and states. All else that makes it Marconi is in its policies."""

    default_rules: ClassVar[Mapping[str, Any]] = {"checkpoint": "marconi", "evict": "marconi", "retention": 0}
    one_model_because = "its eviction weighs a prefix by one model's FLOPs and bytes"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, page_groups(setup), unit_bytes=1)
