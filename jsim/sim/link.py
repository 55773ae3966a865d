"""A wire that carries one transfer at a time."""

import math

from jsim.sim.clock import Clock
from jsim.units import PS_PER_S


class Link:
    """In one direction. Transfers go in the order in which they were begun."""

    def __init__(self, clock: Clock, bytes_per_s: float) -> None:
        self._clock, self._ps_per_byte = clock, PS_PER_S / bytes_per_s
        self._free_at_ps = self.busy_ps = 0

    def carry(self, size_bytes: int) -> int:
        """Begin a transfer now. Returns when it ends."""
        time_ps = math.ceil(size_bytes * self._ps_per_byte)
        self.busy_ps += time_ps
        self._free_at_ps = max(self._clock.now, self._free_at_ps) + time_ps
        return self._free_at_ps
