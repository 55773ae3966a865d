"""The rules of one kind of layer, as arithmetic on token positions.

A table's *slot* `i` is the page for the `block_size` tokens from `i * block_size` on. The defaults here are
those of a layer that has an entry for each token, and needs them from `first_needed` on.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from jsim.policies.retention import KEEP_ALL
from jsim.request import Request
from jsim.units import NEVER, ceil_div

_NO_SLOTS = range(0)


class LayerPolicy(ABC):
    reads_all: ClassVar[bool] = False
    """Whether each step may read any position of the request."""
    keeps_all: ClassVar[bool] = False
    """Whether a request holds its pages until it ends."""
    per_token: ClassVar[bool] = True
    """Whether a decoded token adds an entry."""
    reusable: ClassVar[bool] = True
    """Whether its pages can serve a later request."""
    restarts: ClassVar[bool] = False
    """Whether there are positions from which it needs nothing earlier, cached or not."""
    slides: ClassVar[bool] = False
    """Whether it leaves each page behind just a page's tokens after the one before."""
    in_place: ClassVar[bool] = False
    """Whether a request has one entry, which each step overwrites."""

    lag = 0
    """Tokens by which release trails need."""
    retention = KEEP_ALL
    reach = NEVER
    """How far back from a hit its pages can lie."""

    def of(self, request: Request) -> "LayerPolicy":
        """The policy for one stay of a request. Only these may be asked about positions."""
        return self

    # What a step reads, which its time follows

    @abstractmethod
    def first_needed(self, num_computed: int) -> int:
        """The first token that the next step still reads."""

    @abstractmethod
    def passes(self, position: int) -> int:
        """The least `num_computed` whose `first_needed` is at or past `position`, which is above 0."""

    def reads(self, start: int, end: int) -> int:
        """The entries that a chunk reads or writes."""
        return end - self.first_needed(start)

    @abstractmethod
    def read_growth(self, num_computed: int) -> tuple[int, int]:
        """How many more entries each decode step reads than the last, and the count at which that ends."""

    @abstractmethod
    def visible_pairs(self, start: int, end: int) -> int:
        """The query-key pairs of a chunk."""

    def unfilled(self, slots: range, block_size: int) -> NDArray[np.int64] | None:
        """For each of these slots, the positions that only pad an image; None if there are none."""
        return None

    # What a step needs in memory, which the ledger counts. Only sparse attention needs more than it reads.

    def needs(self, start: int, end: int) -> int:
        return self.reads(start, end)

    def need_growth(self, num_computed: int) -> tuple[int, int]:
        return self.read_growth(num_computed)

    # What a table holds

    def first_kept(self, num_computed: int, block_size: int) -> int:
        """The first slot that a running request holds on to."""
        return self.first_needed(max(0, num_computed - self.lag)) // block_size

    def release_of(self, slot: int, block_size: int) -> int:
        """The `num_computed` at which `first_kept` passes the slot."""
        return self.passes((slot + 1) * block_size) + self.lag

    def slots_for(self, upto: int, block_size: int) -> int:
        """Where the table must end for a chunk that ends at `upto`."""
        return (upto - 1) // block_size + 1

    def room(self, slots: int, block_size: int) -> int:
        """The greatest `upto` that a table of so many slots serves."""
        return slots * block_size

    def clip(self, start: int, end: int) -> int:
        """Where a chunk must end instead."""
        return end

    def first_pages(self, hit: int, upto: int, block_size: int) -> int:
        """The new pages for a first chunk from `hit` to `upto`."""
        return self.slots_for(upto, block_size) - self.resume_slots(hit, block_size).stop

    def max_pages(self, num_tokens: int, chunk: int, block_size: int) -> int:
        """The most pages held on the way to `num_tokens`, computing at most `chunk` tokens a step."""
        return ceil_div(num_tokens, block_size)

    def decode_pages(self, num_tokens: int, block_size: int) -> int:
        """The pages held in the step that computes the last of `num_tokens` by itself."""
        return self.slots_for(num_tokens, block_size) - self.first_kept(num_tokens - 1, block_size)

    # Where a request can resume

    def retains_all(self, block_size: int) -> bool:
        return True

    def retained(self, request: Request, slots: range, block_size: int) -> NDArray[np.bool_]:
        """Unless it `retains_all`: which of these slots are worth caching."""
        raise NotImplementedError

    def longest_hit(self, present: NDArray[np.bool_], block_size: int) -> int:
        """The longest prefix, in slots, that the layer can resume from, given which slots are cached.

        This is Jenga's `get_possible_prefix`, asked for its largest answer.
        """
        return leading_run(present)

    def resume_slots(self, hit: int, block_size: int) -> range:
        """The cached slots that resuming after `hit` tokens takes. The table begins as just these."""
        return range(self.first_needed(hit) // block_size, ceil_div(hit, block_size)) if hit else _NO_SLOTS

    def first_slots(self, request: Request, hit: int, block_size: int) -> range:
        """The `resume_slots` that its table begins with. A prefill replica sends only what it holds."""
        slots = self.resume_slots(hit, block_size)
        if request.do_remote_prefill:
            return range(max(slots.start, self.first_kept(hit, block_size)), slots.stop)
        return slots

    def prefill_pages(self, hit: int, num_tokens: int, chunk: int, block_size: int) -> int:
        """The new pages that vLLM's whole-prompt check asks for. It counts a hit against a window's cap."""
        return max(0, self.max_pages(num_tokens, chunk, block_size) - self.resume_slots(hit, block_size).stop)


def leading_run(present: NDArray[np.bool_]) -> int:
    if len(present) and not present.item(first := int(present.argmin())):
        return first
    return len(present)


def last_run_end(present: NDArray[np.bool_], length: int) -> int:
    """Of the runs that are at least so long, or that begin at the start."""
    if np.count_nonzero(present) == len(present):
        return len(present)
    ends = np.concatenate(((~present).nonzero()[0], [len(present)]))
    (long_enough,) = (ends[1:] - ends[:-1] > length).nonzero()
    return int(ends[long_enough[-1] + 1] if len(long_enough) else ends[0])


def causal_pairs(start: int, end: int) -> int:
    """Each query from `start` up to `end` sees every token from 0 to itself."""
    return (end - start) * (start + end + 1) // 2
