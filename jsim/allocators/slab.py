"""jsim's own design."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from jsim.allocators.base import USAGE, Setup
from jsim.allocators.device import Kernel
from jsim.allocators.layouts import block_sizes
from jsim.allocators.scattered import ScatteredPages
from jsim.allocators.slab_layout import slab_layout
from jsim.config.settings import Factor


class Slab(ScatteredPages):
    """The pool is equal slabs. A group's page is a whole number of them, and each holds whole layers.

        a page of 4 layers:   slab 7 | layer 0, layer 1 |     slab 2 | layer 2, layer 3 |

    A kernel sees one layer, so its pages are contiguous and a slab apart, in the block table of that layer's
    slab. Any slab serves any group, so none is stranded.

    Args:
        guard: Admit no request at the cost of the cached pages that `retention=likely` protects. A running
            request may still have them. The ledger has them as reserved.
        prefill_factor, decode_factor: The time of a kernel that strides over layers, over a paged one's.
    """

    default_rules: ClassVar[Mapping[str, Any]] = {"lag": 512, "retention": "likely", "checkpoint": "marconi"}

    def __init__(
        self,
        setup: Setup,
        *,
        guard: bool = True,
        prefill_factor: Factor | None = None,
        decode_factor: Factor | None = None,
    ) -> None:
        layout, self._slab_bytes = slab_layout(setup)
        super().__init__(setup, layout, self._slab_bytes)
        self.kernel = Kernel("page_first", prefill_factor, decode_factor)
        self.set_guard(guard)

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        return {
            "slab_bytes": self._slab_bytes,
            "slabs_per_page": [group.block_tables for group in self.layout],
            "block_sizes": block_sizes(self.layout),
            "guarded": mean_usage[USAGE.index("reserved")] / self.setup.pool_bytes,
        }
