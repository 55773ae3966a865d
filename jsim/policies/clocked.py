"""The simulation's clock, as eviction orders and scheduling policies see it."""

from collections.abc import Callable

from jsim.units import PS_PER_S


class _Now:
    """Unlike a property, it gives way to a plug-in's own attribute of the same name."""

    def __get__(self, plugin: "Clocked", owner: type | None = None) -> float:
        return plugin.read_clock_ps() / PS_PER_S if plugin is not None else 0.0


class Clocked:
    """The clock is handed over after `__init__`, which therefore need not know of it."""

    read_clock_ps: Callable[[], int] = int
    now_s = _Now()
    """The simulated time, on the scale of a request's `arrival_s`."""
