"""One stay of a request among those that get a token in every step."""

from dataclasses import dataclass

from jsim.cache.manager import Holding
from jsim.request import Request
from jsim.units import NEVER


@dataclass(slots=True, eq=False)
class Slot:
    rank: int
    """Rises in running order."""
    request: Request
    holding: Holding
    first_step: int
    origin: int
    """The step number less the position of the request's token in that step."""
    first_computed: int
    """The request's `num_computed` in its first step here."""
    is_occupied: bool = True
    take_step: int = NEVER
    """The next in which it takes a page in each of the decode groups."""
    grow_step: int = NEVER
    """The next in which it needs more than to take those pages, or to free some."""
    booked_step: int = NEVER
    """That one, or an earlier one in which it frees pages."""
    publishes_late: bool = False
