"""GCD pages: an alternative that the Jenga paper weighs (arXiv 2503.18292v1, section 4.4)."""

import math
from collections.abc import Sequence
from typing import Any

from jsim.allocators.base import Setup
from jsim.allocators.device import Kernel
from jsim.allocators.layouts import page_groups
from jsim.allocators.scattered import ScatteredPages
from jsim.config.settings import Factor


class GcdPages(ScatteredPages):
    """Pages have the greatest common divisor of the layer groups' sizes, so what a group stores is cut up.

    Args:
        guard: Start no request at the cost of the cached pages that `retention=likely` protects.
        prefill_factor, decode_factor: The time of a kernel that gathers such pieces, over a paged one's.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        guard: bool = False,
        prefill_factor: Factor | None = None,
        decode_factor: Factor | None = None,
    ) -> None:
        layout = page_groups(setup)
        self._unit_bytes = math.gcd(*(group.page_bytes for group in layout))
        super().__init__(setup, layout, self._unit_bytes)
        self.set_guard(guard)
        if max(self._sizes) > self._unit_bytes:
            self.kernel = Kernel("split", prefill_factor, decode_factor)
        else:
            reason = "the model's pages are all of one size, and so none is split"
            self.without_effect |= {"prefill_factor": reason, "decode_factor": reason}

    def _page_copies(self, group: int) -> int:
        return self._sizes[group] // self._unit_bytes

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        spans = [size // self._unit_bytes for size in self._sizes]
        return {"page_bytes": self._unit_bytes, "pages_per_entry": spans}
