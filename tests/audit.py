"""Executors that check a run from outside: they see tables and addresses, and trust no counter."""

from collections import Counter

import numpy as np

from jsim.allocators.base import USAGE
from jsim.models.model import Kind
from jsim.sim.speculation import Acceptance
from jsim.units import PS_PER_S


def first_read(layers, request, position):
    """The first position that the query at `position` attends to."""
    if layers.kind is Kind.SLIDING:
        return max(0, position - layers.window + 1)
    if layers.kind is Kind.CHUNKED:
        return position // layers.window * layers.window
    if layers.kind is Kind.BUDGET and position >= request.prefill_len:
        return max(0, position - layers.budget + 1)
    return request.text_start


def needed(layers, request, start, end):
    """The positions whose entries must exist in a step, by each kind's definition."""
    if layers.kind is Kind.CROSS:
        return [at for image in request.images for at in range(image.start, image.start + image.tokens)]
    if layers.kind is Kind.EMBEDDING:
        return [
            at
            for image in request.images
            if image.start < end
            for at in range(max(start, image.start), image.end)
        ]
    if layers.kind is Kind.STATE:
        return [end]
    return range(first_read(layers, request, start), end)


class Clock:
    """About a second a step, and more for each token read, so that the steps of a stretch differ."""

    READ_PS = 10**9

    def __init__(self, groups):
        self._groups = groups

    def execute(self, step):
        reads = sum(step.lockstep.reads)
        reads += sum(len(needed(layers, *chunk)) for chunk in step.chunks for layers in self._groups)
        return PS_PER_S + self.READ_PS * reads

    def slowdown_ps(self, decodes):
        return self.READ_PS * sum(decodes.growth)


class Stepper:
    """Has no `slowdown_ps`, so the engine schedules every step in full and shows it here."""

    MAX_STEPS = 20_000
    acceptance = Acceptance

    def __init__(self, case):
        self.case = case
        self.engine, self.cache = case.build(self, self.acceptance)
        self.allocator = self.cache.allocator
        self.batches = []
        self._clock = Clock(case.groups)

    def run(self):
        return self.engine.run()

    def execute(self, step):
        assert len(self.batches) < self.MAX_STEPS, "the run does not end"
        self.batches.append([(request.id, start, end) for request, start, end in step.chunks])
        duration_ps = self._clock.execute(step)
        self.inspect(step, duration_ps)
        return duration_ps

    def inspect(self, step, duration_ps):
        pass

    def held(self):
        """(request, page group's number, slot, page) for every page in running requests' tables.

        A working state has the slot None.
        """
        for request in self.engine.scheduler.active:
            for number, table in enumerate(self.cache.tables(request)):
                for slot in range(table.first, table.end):
                    yield request, number, slot, int(table.pages[slot])
                for page in getattr(table, "working", ()):
                    yield request, number, None, int(page)

    def token(self, request, position):
        """Equal for two requests only if their tokens are the same up to here. Ignores their segments."""
        position -= sum(
            min(end, position + 1) - start - tokens
            for start, end, tokens in request.images
            if start + tokens <= position
        )
        row, block = self.case.rows[request.id], position // self.case.trace_block_size
        if position < row.input_len and block < len(row.ids):
            return hash((tuple(row.ids[: block + 1]), position))
        return hash(("private", request.id, position))


class OverlapAudit(Stepper):
    def inspect(self, step, duration_ps):
        owners = {}
        for request, number, slot, page in self.held():
            group = self.allocator.layout[number]
            content = (
                number,
                request if slot is None else self.token(request, (slot + 1) * group.block_size - 1),
            )
            start = self.allocator.address(number, page)
            assert 0 <= start <= self.case.pool_bytes - group.page_bytes
            for byte in range(start, start + group.page_bytes):
                assert owners.setdefault(byte, (start, content)) == (start, content)


class ContentAudit(Stepper):
    """Writes each computed token into a pretend pool at its real address, then reads as attention would."""

    def __init__(self, case):
        super().__init__(case)
        self._pool = np.zeros(case.pool_bytes, np.int64)

    def acceptance(self, rate, seed):
        audit = self

        class Spoiling(Acceptance):
            """Leaves rubbish where the rejected tokens were."""

            def draw(self, request, drafted):
                accepted = super().draw(request, drafted)
                rejected = range(request.num_tokens + accepted, request.num_tokens + drafted)
                for layers, place, _ in audit._token_layers(request):
                    for position in rejected if layers.kind is not Kind.EMBEDDING else ():
                        audit._pool[place(position)] = 0
                return accepted

        return Spoiling(rate, seed)

    def inspect(self, step, duration_ps):
        # All of a step's states are read before any is written.
        for page, value in [write for chunk in step.chunks for write in self._advance_states(*chunk)]:
            page[:] = value
        for chunk in step.chunks:
            self._write(chunk)
        for request, start, end in step.chunks:
            for layers, place, value in self._token_layers(request):
                for position in needed(layers, request, start, end):
                    assert (self._pool[place(position)] == value(position)).all()

    def _write(self, chunk):
        request, start, end = chunk
        encoded = [at for image in self.cache.to_encode(chunk) for at in range(image.start, image.end)]
        kinds = set()
        for layers, place, value in self._token_layers(request):
            kinds.add(layers.kind)
            positions = range(max(start, request.text_start), end)
            if layers.kind in (Kind.CROSS, Kind.EMBEDDING):
                positions = [at for at in encoded if at >= start]
            for position in positions:
                self._pool[place(position)] = value(position)
        if request.text_start:
            assert not encoded or start <= min(encoded) <= max(encoded) < end, "an image was split"
        elif Kind.EMBEDDING not in kinds and request.images:
            assert set(range(start, min(end, request.images[-1].end))) <= set(encoded)

    def _layers(self, request):
        """Each layer group with its number, its table, and the address of its part of a page."""
        for number, table in enumerate(self.cache.tables(request)):
            offset = 0
            for index in self.allocator.layout[number].layer_groups:
                layers = self.case.groups[index]
                yield (
                    index,
                    layers,
                    table,
                    lambda page, n=number, at=offset: self.allocator.address(n, int(page)) + at,
                )
                offset += layers.page_bytes(table.block_size)

    def _token_layers(self, request):
        for index, layers, table, address in self._layers(request):

            def place(position, table=table, address=address, size=layers.entry_bytes):
                slot, within = divmod(position, table.block_size)
                assert table.first <= slot < table.end
                byte = address(table.pages[slot]) + within * size
                return slice(byte, byte + size)

            if layers.kind is not Kind.STATE:
                yield (
                    layers,
                    place,
                    lambda position, index=index: hash((index, self.token(request, position))),
                )

    def _advance_states(self, request, start, end):
        for index, layers, table, address in self._layers(request):
            if layers.kind is not Kind.STATE:
                continue

            def page(number, address=address, size=layers.entry_bytes):
                return self._pool[address(number) : address(number) + size]

            working = page(table.working[0])
            slots = {
                (slot + 1) * table.block_size: page(table.pages[slot])
                for slot in range(table.first, table.end)
            }
            if start:
                assert (slots.pop(start, working) == hash((index, self.token(request, start - 1)))).all()
            for length, saved in (*slots.items(), (end, working)):
                assert length == end or (start < length < end and layers.inner_checkpoint)
                yield saved, hash((index, self.token(request, length - 1)))


class LedgerAudit(Stepper):
    """Recounts the ledger at each step from the tables and the keys."""

    def __init__(self, case):
        super().__init__(case)
        self._integrals = Counter()
        self._busy_ps = 0

    def mean_bytes(self):
        return {state: total / self._busy_ps for state, total in self._integrals.items()}

    def inspect(self, step, duration_ps):
        layout, chunks = self.allocator.layout, self.engine.scheduler.active
        pages, reads, read_bytes, partial = set(), set(), 0, 0
        for request, number, slot, page in self.held():
            group, (_, start, end) = layout[number], chunks[request]
            pages.add((number, page))
            for index in group.layer_groups:
                layers = self.case.groups[index]
                if layers.kind is Kind.STATE:
                    read_bytes += layers.entry_bytes * (slot is None)
                    continue
                span = range(slot * group.block_size, (slot + 1) * group.block_size)
                partial += sum(at >= end for at in span) * layers.entry_bytes * group.policy.per_token
                if tokens := len(set(span).intersection(needed(layers, request, start, end))):
                    again = group.block_size if (index, page) in reads else 0
                    read_bytes += (tokens - again) * layers.entry_bytes
                    reads.add((index, page))
        held = sum(layout[number].page_bytes - layout[number].padding_bytes for number, _ in pages)
        keyed = {(int(key >> 32) % len(layout), page) for page, key in enumerate(self.allocator.keys) if key}
        cached = sum(layout[number].page_bytes for number, _ in keyed - pages)

        usage = dict(zip(USAGE, self.allocator.usage(), strict=False))
        assert (usage["held"], usage["cached"]) == (held, cached)
        assert min(usage.values()) >= 0
        assert sum(usage.values()) == self.case.pool_bytes
        del usage["held"]
        usage |= {"needed": read_bytes, "partial": partial, "dead": held - read_bytes - partial}
        self._integrals.update({state: size * duration_ps for state, size in usage.items()})
        self._busy_ps += duration_ps


def log_pages(allocator):
    """Returns a list that gains an entry whenever the allocator hands out, pins or gets back pages."""
    log, take, pin, give_back = [], allocator.take, allocator.pin, allocator.give_back

    def logged_take(request, counts):
        taken = take(request, counts)
        if taken is not None:
            log.append(("take", request.id, [list(pages) for pages in taken]))
        return taken

    def logged(name, method):
        return lambda groups: (log.append((name, [list(pages) for pages in groups])), method(groups))

    allocator.take, allocator.pin = logged_take, logged("pin", pin)
    allocator.give_back = logged("give_back", give_back)
    return log
