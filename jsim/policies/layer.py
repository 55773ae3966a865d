"""The rules of one kind of layer, as arithmetic on token positions."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray


class LayerPolicy(ABC):
    forgets: ClassVar[bool]
    """Whether `first_needed` ever leaves 0."""

    def __init__(self, lag: int = 0) -> None:
        self.lag = lag
        """Tokens by which release trails need."""

    @abstractmethod
    def first_needed(self, num_computed: int) -> int:
        """The first token that the next step still reads."""

    @abstractmethod
    def passes(self, position: int) -> int:
        """The least `num_computed` whose `first_needed` is at or past `position`, which is above 0."""

    def first_kept(self, num_computed: int) -> int:
        """The first token that a running request holds on to."""
        return self.first_needed(max(0, num_computed - self.lag))

    @abstractmethod
    def read_growth(self, num_computed: int) -> tuple[int, int]:
        """How many more tokens each decode step reads than the last, and the count at which that ends."""

    @abstractmethod
    def visible_pairs(self, start: int, end: int) -> int:
        """The query-key pairs of a chunk."""

    @abstractmethod
    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        """The most pages held on the way to `num_tokens`, computing at most `chunk` tokens a step."""

    @abstractmethod
    def longest_hit(self, present: NDArray[np.bool_], block_size: int) -> int:
        """The longest prefix, in pages, that the layer can resume from, given which pages are cached.

        This is Jenga's `get_possible_prefix`, asked for its largest answer.
        """
