"""One thing that went wrong in a run."""

from collections.abc import Sequence
from typing import NamedTuple

NOTABLE = 0.05
"""The least share that is worth a sentence."""


class Diagnosis(NamedTuple):
    cause: str
    """Its name in a summary."""
    share: float
    what: str
    """What happened, as a clause without the run's figures, so that several runs can have it in common."""
    extent: str
    remedies: Sequence[str]
    """Each is a setting as it is typed, with any reason after a comma. The likeliest comes first."""

    @property
    def is_notable(self) -> bool:
        return self.share >= NOTABLE

    @property
    def advice(self) -> str:
        return f"Try {'; or '.join(self.remedies)}." if self.remedies else ""

    def __str__(self) -> str:
        extent = f" ({self.extent})" if self.extent else ""
        return f"{self.what[0].upper()}{self.what[1:]}{extent}. {self.advice}".strip()
