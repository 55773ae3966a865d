"""The simulation's one clock, and the order of what happens at one instant.

Steps end, then transfers, then requests arrive, and then engines schedule. So a request that arrives just as
a step ends finds the memory that the step freed, and can be in the next step. Replicas go by their numbers.
"""

from collections.abc import Generator
from operator import attrgetter

import simpy

Process = Generator[simpy.Event, None, None]

# The phases of an instant. They follow SimPy's own priorities, at which processes start and are interrupted.
STEP_END, TRANSFER, ARRIVAL, SCHEDULE = (phase << 40 for phase in (1, 2, 3, 4))


class Clock(simpy.Environment):
    now: int = property(attrgetter("_now"))  # type: ignore[assignment]
    """In whole picoseconds. It is SimPy's own, read without a call."""

    def advance(self, time_ps: int) -> bool:
        """Go on to that time if nothing else happens until after it, which saves a process its sleep."""
        if self._queue and self._queue[0][0] <= time_ps:
            return False
        self._now = time_ps
        return True


class Alarm(simpy.Event):
    """A `simpy.Timeout` at a time, with a priority: a phase, plus a rank within it."""

    def __init__(self, clock: Clock, time_ps: int, priority: int) -> None:
        self.env, self.callbacks, self._ok, self._value = clock, [], True, None
        clock.schedule(self, priority, time_ps - clock.now)  # type: ignore[arg-type]

    def hand_over(self, sooner: "Alarm") -> None:
        """Whoever sleeps until this alarm wakes at that one instead. It is an interrupt with no exception."""
        sooner.callbacks, self.callbacks = self.callbacks, []
