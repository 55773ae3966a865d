"""What an allocator's pages cost: in the attention kernel, in the driver, on the host and on its link."""

from bisect import bisect_left
from dataclasses import dataclass

from jsim.allocators.device import MappingCalls
from jsim.timing.curves.numbers import Number


@dataclass(frozen=True)
class KernelFactors:
    """Attention's time in a layout of pages, as a multiple of the plain paged kernel's.

    `split` applies to `gcd`, `contiguous` to `vattention` and `reserve`, and `page_first` to `jenga` and
    `slab`. `slab_tables` applies as well where a page is several slabs, each with its own block table.
    `ideal` is a bound, and never pays for its pages.
    """

    prefill: float
    decode: float

    def times(self, other: "KernelFactors") -> "KernelFactors":
        return KernelFactors(self.prefill * other.prefill, self.decode * other.decode)


@dataclass(frozen=True)
class PageSizes:
    """Factors on attention's time, for pages of up to each `block_size`, in rising order."""

    block_size: list[float]
    prefill: list[float]
    decode: list[float]

    def factors(self, block_size: int) -> KernelFactors:
        size = _step_up(self.block_size, block_size)
        return KernelFactors(self.prefill[size], self.decode[size])


@dataclass(frozen=True)
class MappingTimes:
    """The driver's calls under `vattention`, for each size of page in rising order.

    `mapping_small` applies to pages that are smaller than any in `mapping`.
    """

    page_bytes: list[float]
    map_us: list[float]
    unmap_us: list[float]

    def time_us(self, calls: MappingCalls) -> float:
        size = _step_up(self.page_bytes, calls.page_bytes)
        return calls.maps * self.map_us[size] + calls.unmaps * self.unmap_us[size]


def _step_up(sizes: list[float], size: int) -> int:
    return min(bisect_left(sizes, size), len(sizes) - 1)


@dataclass(frozen=True)
class HostCopy:
    """One contiguous copy in a row of them, between a GPU and pinned host memory, in one direction."""

    copy_us: float
    gb_per_s: float

    def time_us(self, size_bytes: Number) -> Number:
        return self.copy_us + size_bytes / (1e3 * self.gb_per_s)


@dataclass(frozen=True)
class HostTime:
    """The allocator's CPU time: for each request's block tables in each step, and for each new page."""

    table_us: float
    page_us: float
