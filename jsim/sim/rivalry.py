"""How the schedulers of several models share one pool: as one scheduler would, first come, first served.

Left to itself, a model with small requests would take each page as it came free, and starve one with large.
"""

from collections.abc import Collection, Sequence
from typing import Any

from jsim.request import Request

_Place = tuple[Any, int]
"""A request's among all models': its policy's order, and then its arrival's."""


class Rivalry:
    """One scheduler's side. It has no `rivals` if it is alone, or if its model has a partition to itself."""

    def __init__(self, running: Collection[Request]) -> None:
        self.rivals: Sequence[Rivalry] = ()
        self.places: dict[Request, _Place] = {}
        self.without_room: Request | None = None
        """The first for which its latest step found none."""
        self.owes_victim = False
        """Whether its next step must preempt, as a rival's running request could not grow."""
        self._running = running

    def is_behind(self, request: Request) -> bool:
        """Whether a waiting request must let one of a rival's have memory first."""
        place = self.places[request]
        return any(each.without_room and each.places[each.without_room] < place for each in self.rivals)

    def ask_for_victim(self) -> bool:
        """Of the rival that runs the last request of all. Returns False if that is its own."""
        last = max(
            (each for each in (self, *self.rivals) if each._running),
            key=lambda each: max(map(each.places.__getitem__, each._running)),
        )
        last.owes_victim = last is not self
        return last is not self

    def note_release(self) -> None:
        """Whoever asked for a victim may now do without."""
        for each in (self, *self.rivals):
            each.owes_victim = False

    def forget(self, request: Request) -> None:
        del self.places[request]
        if request is self.without_room:
            self.without_room = None
