"""Nothing lost: whatever a step reads was computed, and has not been overwritten since."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from jsim.cache.state_table import StateTable
from jsim.cache.table import BlockTable
from jsim.cache.token_table import TokenTable
from jsim.models.model import Kind, LayerGroup
from jsim.request import Chunk, Request
from jsim.sim.invariants.case import Case
from jsim.sim.invariants.stepper import Stepper, require
from jsim.sim.record import RemotePrefill
from jsim.timing.executor import Step


class _Layers(NamedTuple):
    """A layer group's part in one table."""

    group: LayerGroup
    number: int
    table: BlockTable
    entry: Callable[[int, int], list[int]]
    """The cells of one entry, from its page and its number within the page."""
    value: Callable[[int], int]
    """What belongs in the entry of a position."""

    def cells(self, position: int) -> list[int]:
        assert isinstance(self.table, TokenTable)
        slot, within = divmod(position, self.table.block_size)
        if not self.table.first <= slot < self.table.end:
            raise AssertionError(f"no page is held for token {position}")
        return self.entry(self.table.pages.item(slot), within)

    def entries(self, length: int) -> Iterator[tuple[int, list[int]]]:
        """The positions that the table has of so many tokens, each with its cells."""
        if isinstance(table := self.table, StateTable):
            yield length - 1, self.entry(table.working, 0)
        elif isinstance(table, TokenTable):
            for position in range(table.first * table.block_size, min(length, table.end * table.block_size)):
                yield position, self.cells(position)


class ContentAudit(Stepper):
    """Writes each computed token into a pretend pool at its real address, then reads as attention would."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._pools = [[0] * (case.pool_bytes // case.unit_bytes) for _ in self.cluster.engines]

    def turn_to(self, replica: int) -> None:
        super().turn_to(replica)
        self._cells = cache(self.cells)

    @property
    def _pool(self) -> list[int]:
        return self._pools[self.replica]

    def loaded(self, request: Request, remote: RemotePrefill) -> None:
        """Copy what the prefill replica holds now into the pages that the request does not share."""
        source, num_decoders = remote.request, len(self.cluster.replicas.engines)
        self.turn_to(num_decoders + remote.replica)
        sent = [
            {at: list(map(self._pool.__getitem__, cells)) for at, cells in layers.entries(source.prompt_len)}
            for layers in self._layers(source)
        ]
        self.turn_to(self.cluster.replicas.replica_of[request])
        for layers, entries in zip(self._layers(request), sent, strict=True):
            num_shared = (
                layers.table.public * layers.table.block_size if isinstance(layers.table, TokenTable) else 0
            )
            for position, cells in layers.entries(source.prompt_len):
                if position >= num_shared:
                    require(
                        position in entries, f"token {position} of request {request.id} was not held for it"
                    )
                    for cell, value in zip(cells, entries[position], strict=True):
                        self._pool[cell] = value

    def _spoil(self, request: Request, rejected: range) -> None:
        """What was written for a draft's rejected tokens is wrong."""
        for layers in self._layers(request):
            for position in rejected if layers.group.kind not in (Kind.EMBEDDING, Kind.STATE) else ():
                self._fill(layers.cells(position), 0)

    def inspect(self, step: Step) -> None:
        # All of a step's states are read before any is written.
        for cells, value in [write for chunk in step.chunks for write in self._advance_states(*chunk)]:
            self._fill(cells, value)
        for chunk in step.chunks:
            self._write(chunk)
        for chunk in step.chunks:
            for layers in self._layers(chunk.request):
                if layers.group.kind is not Kind.STATE:
                    for position in self.stored(layers.number, layers.group, chunk):
                        self._read(layers.cells(position), layers, chunk.request, position)
        for request, _, end in step.chunks:
            if request.num_scheduled < end:
                self._spoil(request, range(request.num_scheduled, end))

    def _fill(self, cells: list[int], value: int) -> None:
        pool = self._pool
        for cell in cells:
            pool[cell] = value

    def _read(self, cells: list[int], layers: _Layers, request: Request, position: int) -> None:
        if set(map(self._pool.__getitem__, cells)) != {layers.value(position)}:
            what = f"token {position} of request {request.id} in its {layers.group.kind} layers"
            raise AssertionError(f"{what} was overwritten, or never computed")

    def _write(self, chunk: Chunk) -> None:
        request, start, end = chunk
        cache = self.models[request.model].cache
        encoded = [at for image in cache.to_encode(chunk) for at in range(image.start, image.end)]
        for layers in self._layers(request):
            if layers.group.kind in (Kind.CROSS, Kind.EMBEDDING):
                positions = [at for at in encoded if at >= start]
            else:
                positions = [at for at in self.stored(layers.number, layers.group, chunk) if at >= start]
            for position in positions if layers.group.kind is not Kind.STATE else ():
                self._fill(layers.cells(position), layers.value(position))
        if request.text_start:
            require(not encoded or start <= min(encoded) <= max(encoded) < end, "an image was split")
        elif request.images and not cache.allocator.keeps_embeddings:
            read = range(start, min(end, request.images[-1].end))
            require(set(read) <= set(encoded), "an image was neither kept nor encoded again")

    def _layers(self, request: Request) -> Iterator[_Layers]:
        for number, table in self.tables(request):
            layout, offset = self.allocator.layout[number], 0
            for index, entry_bytes in layout.entries(self.groups):
                size = entry_bytes // self.case.unit_bytes

                def entry(
                    page: int, within: int, n: int = number, at: int = offset, size: int = size
                ) -> list[int]:
                    return self._cells(n, page)[at + within * size : at + (within + 1) * size]

                def value(position: int, part: tuple[int, int] = (number, index)) -> int:
                    return hash((part, self.token(request, position)))

                yield _Layers(self.groups[index], number, table, entry, value)
                offset += size * (1 if layout.policy.in_place else layout.block_size)

    def _advance_states(self, request: Request, start: int, end: int) -> Iterator[tuple[list[int], int]]:
        is_decode, accepted = start >= request.prefill_len, request.num_scheduled
        for layers in self._layers(request):
            if not isinstance(table := layers.table, StateTable):
                continue
            if start:
                self._read(layers.entry(table.page_of(start), 0), layers, request, start - 1)
            if is_decode:
                require(end - start <= 1 + len(table.drafts), "no page is held for a draft token's state")
                yield from ((layers.entry(page, 0), 0) for page in table.drafts)
            for length, page in (*table.checkpoints.items(), (accepted, table.working)):
                if is_decode and length > start:
                    yield layers.entry(page, 0), layers.value(length - 1) if length <= accepted else 0
                elif length > start:
                    can_save = length == end or (length < end and layers.group.inner_checkpoint)
                    require(can_save, f"the kernel cannot save a state at {length} in a chunk up to {end}")
                    yield layers.entry(page, 0), layers.value(length - 1)
