"""An executor that is shown every step. The audits on it see tables and addresses, and trust no counter."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from jsim.cache.state_table import StateTable
from jsim.cache.table import BlockTable
from jsim.cache.token_table import TokenTable
from jsim.models.model import Kind, LayerGroup
from jsim.policies.trimmed import Trimmed
from jsim.request import Chunk, Request
from jsim.sim.invariants.case import Case
from jsim.sim.record import Record, Watcher
from jsim.timing.executor import Step, Trend
from jsim.units import PS_PER_S

_MAX_STEPS = 20_000
_READ_PS = 10**9


def require(holds: object, otherwise: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not holds:
        raise AssertionError(otherwise)


def first_read(layers: LayerGroup, request: Request, position: int) -> int:
    """The first position that the query at `position` attends to."""
    if layers.kind is Kind.SLIDING and layers.window:
        return max(0, position - layers.window + 1)
    if layers.kind is Kind.CHUNKED and layers.window:
        return position // layers.window * layers.window
    if layers.budget and position >= request.prefill_len:
        return max(0, position - layers.budget + 1)
    return request.text_start


def needed(layers: LayerGroup, request: Request, start: int, end: int) -> Sequence[int]:
    """The positions whose entries must exist in a step, by each kind's definition."""
    if layers.kind is Kind.CROSS:
        return [at for image in request.images for at in range(image.start, image.start + image.tokens)]
    if layers.kind is Kind.EMBEDDING:
        reached = (image for image in request.images if image.start < end)
        return [at for image in reached for at in range(max(start, image.start), image.end)]
    if layers.kind is Kind.STATE:
        return [end]
    return range(first_read(layers, request, start), end)


def _reads(layers: LayerGroup, request: Request, start: int, end: int) -> int:
    """Sparse attention reads only some of what it needs."""
    count = len(needed(layers, request, start, end))
    return min(count, (end - start) * layers.topk) if layers.topk else count


class VaryingTime:
    """About a second a step, and more for each token read and driver call, so that steps differ."""

    prices_pages = False

    def __init__(self, *groups: Sequence[LayerGroup]) -> None:
        """Those of each served model."""
        self._groups = groups

    def execute(self, step: Step) -> int:
        reads = sum(step.decodes.reads)
        reads += sum(_reads(layers, *chunk) for chunk in step.chunks for layers in self._groups[step.model])
        return PS_PER_S + _READ_PS * (reads + sum(calls.maps + calls.unmaps for calls in step.mapping or ()))

    def trend(self, step: Step) -> Trend:
        return Trend(_READ_PS * sum(step.decodes.growth))


class Held(NamedTuple):
    """A page in a request's table."""

    request: Request
    group: int
    end: int | None
    """The tokens up to the page's end. None for a working state, and for those after a draft's tokens."""
    page: int


class Stepper(Watcher):
    """It has no `trend`, so the engines schedule every step in full.

    It looks at one replica at a time: the one that it was last told to `turn_to`. Groups have their numbers
    in the whole allocator, and `scheduler` and `cache` are the first model's.
    """

    def __init__(self, case: Case) -> None:
        self.case = case
        self.cluster, _ = case.build(self, self)
        self.turn_to(0)
        self.batches: list[list[tuple[int, int, int]]] = []
        self.token = cache(self._token_at)
        self._time = VaryingTime(case.groups, *case.other_models)

    def turn_to(self, replica: int) -> None:
        engine = self.cluster.engines[replica]
        self.replica, self.scheduler = replica, engine.models[0].scheduler
        self.models, self.cache, self.allocator = engine.models, engine.models[0].cache, engine.allocator
        self.groups = self.allocator.setup.groups

    def run(self) -> Record:
        return self.cluster.run()

    def execute(self, step: Step) -> int:
        require(len(self.batches) < _MAX_STEPS, "the run does not end")
        self.batches.append([(request.id, start, end) for request, start, end in step.chunks])
        request = step.chunks[0].request
        self.turn_to(
            next(
                each.replica
                for each in self.cluster.engines
                if request in each.models[request.model].scheduler.running
            )
        )
        self.inspect(step)
        return self._time.execute(step)

    def inspect(self, step: Step) -> None:
        """Called once the step is scheduled."""

    def stored(self, table: int, layers: LayerGroup, chunk: Chunk) -> Sequence[int]:
        """Those of the `needed` positions that must be in pages. A trimmed prefill has the rest at hand."""
        request, start, end = chunk
        if start == 0 and isinstance(self.allocator.layout[table].policy, Trimmed):
            return range(first_read(layers, request, request.prefill_len - 1), end)
        return needed(layers, *chunk)

    @property
    def holders(self) -> dict[Request, Chunk]:
        """The requests that have pages, each with the tokens that those are for."""
        holders: dict[Request, Chunk] = {}
        for model in self.models:
            holders |= model.scheduler.running | model.scheduler.transfers.holding
        return holders

    def tables(self, request: Request) -> Iterator[tuple[int, BlockTable]]:
        cache = self.models[request.model].cache
        return enumerate(cache.tables(request), cache.allocator.first_group)

    def held(self) -> Iterator[Held]:
        for request in self.holders:
            for number, table in self.tables(request):
                if isinstance(table, TokenTable):
                    for slot in range(table.first, table.end):
                        yield Held(request, number, (slot + 1) * table.block_size, table.pages.item(slot))
                elif isinstance(table, StateTable):
                    for end, page in table.checkpoints.items():
                        yield Held(request, number, end, page)
                    for page in (table.working, *table.drafts):
                        yield Held(request, number, None, page)

    def extents(self, group: int, page: int) -> Sequence[tuple[int, int]]:
        """The allocator's, once they are seen to make up the page and to lie in the pool."""
        extents, size = self.allocator.extents(group, page), self.allocator.layout[group].page_bytes
        left = size
        for offset, length in extents:
            if not 0 <= offset <= self.case.pool_bytes - length:
                raise AssertionError(f"page {page} lies outside the pool")
            left -= length
        if left:
            raise AssertionError(f"page {page} is not of {size} bytes")
        return extents

    def cells(self, group: int, page: int) -> list[int]:
        """The page's place in the pool, in the case's units."""
        unit, cells = self.case.unit_bytes, list[int]()
        for offset, length in self.extents(group, page):
            cells += range(offset // unit, (offset + length) // unit)
        return cells

    def _token_at(self, request: Request, position: int) -> int:
        """Equal for two requests only if their tokens are the same up to here. Ignores their segments."""
        position -= sum(
            min(end, position + 1) - start - tokens
            for start, end, tokens in request.images
            if start + tokens <= position
        )
        row, block = self.case.rows[request.id], position // self.case.trace_block_size
        if position < row.input_len + row.shared_output and block < len(row.ids):
            return hash((tuple(row.ids[: block + 1]), position))
        return hash((-1, request.id, position))
