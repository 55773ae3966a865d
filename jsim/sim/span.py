"""Steps in time."""

import math
from dataclasses import dataclass

from jsim.sim.batch import Bottleneck
from jsim.sim.scheduler import Census
from jsim.timing.executor import Step
from jsim.units import ceil_div


@dataclass(slots=True)
class Span:
    """A step, and any that repeat it in a decode run: each takes `slowdown_ps` longer than the one before."""

    replica: int
    step: Step
    bottleneck: Bottleneck
    start_ps: int
    end_ps: int
    first_ps: int
    stall_ps: int = 0
    """The start of its time, in which it waited for a store to end."""
    steps: int = 1
    slowdown_ps: int = 0
    census: Census = ()
    """Of all models, as it began."""
    num_decodes: int = 0
    pool_step: int = 0
    """The number of its first step in the `PoolLog`."""
    is_measured: bool = False

    def resize(self, steps: int) -> None:
        self.steps, self.end_ps = steps, self.time_of(steps)

    def time_of(self, offset: int) -> int:
        """When the step with so many before it begins."""
        return self.start_ps + offset * self.first_ps + self.slowdown_ps * offset * (offset - 1) // 2

    def steps_until(self, time_ps: float) -> int:
        """How many of the steps begin before that time."""
        if time_ps >= self.end_ps:
            return self.steps
        gap_ps, slowdown_ps = int(time_ps) - self.start_ps, self.slowdown_ps
        if not slowdown_ps:
            return ceil_div(gap_ps, self.first_ps)
        linear = 2 * self.first_ps - slowdown_ps
        count = (math.isqrt(linear * linear + 8 * slowdown_ps * gap_ps) - linear) // (2 * slowdown_ps)
        return (count + (self.time_of(count) < time_ps)) if gap_ps else 0
