"""vLLM 0.35.0's rule for the states that a conversation has outgrown.

Each turn resumes from the last turn's state and saves a new one. A conversation that does not branch needs
only its last two, so the one before them is offered for early eviction:

    turn   1       2         3       4
           start   demoted   spare   tip
"""

from enum import Enum, auto

import numpy as np

from jsim.policies.pages import NO_KEY, Keys


class _Mark(Enum):
    START = auto()
    SPARE = auto()


class Chains:
    """States are named by their keys. Each maps to a mark, or to the state that it followed."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._links: dict[int, int | _Mark] = {}

    def finish(self, hit: int, junction: int, tip: int) -> int:
        """Note a finished request's states, any of which may be `NO_KEY`. Returns the state to demote."""
        links = self._links
        links.pop(junction, None)
        if tip in (NO_KEY, hit, junction):
            return NO_KEY
        before, outgrown = links.get(hit), NO_KEY
        if before is None or before is _Mark.SPARE:
            links.pop(hit, None)
            links[tip] = _Mark.START
        else:
            links[hit], links[tip] = _Mark.SPARE, hit
            if isinstance(before, int) and links.pop(before, _Mark.START) is not _Mark.START:
                outgrown = before
        if len(links) > len(self._keys):
            cached = np.isin(list(links), self._keys)
            self._links = {key: link for (key, link), kept in zip(links.items(), cached, strict=True) if kept}
        return outgrown
