"""A wire that carries one transfer at a time."""

import math

from jsim.units import PS_PER_S


class Link:
    """In one direction. Transfers go in the order in which they were begun."""

    def __init__(self, bytes_per_s: float, copy_ps: int = 0) -> None:
        """Each contiguous copy of a transfer takes `copy_ps` besides the time of its bytes."""
        self._ps_per_byte, self._copy_ps = PS_PER_S / bytes_per_s, copy_ps
        self._free_at_ps = self.busy_ps = 0

    def carry(self, ready_ps: int, size_bytes: int, num_copies: int = 1) -> int:
        """Queue a transfer that can begin at that time. Returns when it ends."""
        time_ps = num_copies * self._copy_ps + math.ceil(size_bytes * self._ps_per_byte)
        self.busy_ps += time_ps
        self._free_at_ps = max(ready_ps, self._free_at_ps) + time_ps
        return self._free_at_ps
