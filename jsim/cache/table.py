"""What the cache asks of one request's pages in one page group."""

from abc import ABC, abstractmethod

from jsim.policies.pages import NO_PAGES, Pages


class BlockTable(ABC):
    """It is made at admission from the pages that were hit. `upto` is always where the next chunk ends."""

    end = 0
    page_bytes = 0
    """For the ledger: the slots so far, freed or not, and what decoded tokens fill in each."""

    @abstractmethod
    def shortfall(self, upto: int) -> int:
        """The pages to add."""

    @abstractmethod
    def extend(self, pages: Pages, upto: int) -> int:
        """Add them. Returns the greatest `upto` that the table now has room for."""

    @abstractmethod
    def publish(self, upto: int) -> int:
        """Let others hit what the chunk completes. Returns the next `upto` that completes anything."""

    @abstractmethod
    def free_skipped(self) -> Pages:
        """Let go of the pages that the request has left behind. Returns those that nobody holds now."""

    @abstractmethod
    def next_free(self) -> int:
        """The `num_computed` at which `free_skipped` next has work."""

    @abstractmethod
    def release(self, *, finished: bool) -> Pages:
        """Let go of every page. Returns those that nobody holds now. Unless finished, it may hit them."""

    @abstractmethod
    def held(self) -> Pages:
        """Every page that it holds."""

    @abstractmethod
    def loaded_bytes(self, num_shared: int) -> int:
        """Of a table that has just begun with so many cached pages: the bytes that fill its others."""

    @abstractmethod
    def remaining(self, chunk: int) -> int:
        """The pages that vLLM's whole-prompt check would still ask for, in steps of so many tokens."""

    def keeps_unpublished(self) -> int:
        """The `upto` until which `publish` can wait, as far as the table itself is concerned."""
        return 0

    def stale(self) -> Pages:
        """Cached pages that count as used for as long as the request runs, although it does not hold them."""
        return NO_PAGES

    def outgrown(self) -> Pages:
        """Called once the request has finished: cached pages that are now worth less than any other."""
        return NO_PAGES
