"""Executors that check a run from outside: they see tables and addresses, and trust no counter."""

from collections import Counter

import numpy as np

from jsim.allocators.base import USAGE
from jsim.units import PS_PER_S


def first_read(layers, position):
    """The first token that the query at `position` attends to."""
    return max(0, position - layers.window + 1) if layers.window else 0


class Clock:
    """About a second a step, and more for each token read, so that the steps of a stretch differ."""

    READ_PS = 10**9

    def __init__(self, groups):
        self._groups = groups

    def execute(self, step):
        reads = sum(step.lockstep.reads)
        reads += sum(
            end - first_read(layers, start) for _, start, end in step.chunks for layers in self._groups
        )
        return PS_PER_S + self.READ_PS * reads

    def slowdown_ps(self, decodes):
        return self.READ_PS * sum(decodes.growth)


class Stepper:
    """Has no `slowdown_ps`, so the engine schedules every step in full and shows it here."""

    MAX_STEPS = 20_000

    def __init__(self, case):
        self.case = case
        self.engine, self.cache = case.build(self)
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
        """(request, page group's number, slot, page) for every page in a running request's tables."""
        for request in self.engine.scheduler.active:
            for number, table in enumerate(self.cache.tables(request)):
                for slot in range(table.first, table.end):
                    yield request, number, slot, int(table.pages[slot])

    def token(self, request, position):
        """Equal for two requests only if their tokens are the same up to here. Ignores their segments."""
        row, block = self.case.rows[request.id], position // self.case.trace_block_size
        if position < row.input_len and block < len(row.ids):
            return hash((tuple(row.ids[: block + 1]), position))
        return hash(("private", request.id, position))


class OverlapAudit(Stepper):
    def inspect(self, step, duration_ps):
        owners = {}
        for request, number, slot, page in self.held():
            group = self.allocator.layout[number]
            content = number, self.token(request, (slot + 1) * group.block_size - 1)
            start = self.allocator.address(number, page)
            assert 0 <= start <= self.case.pool_bytes - group.page_bytes
            for byte in range(start, start + group.page_bytes):
                assert owners.setdefault(byte, (start, content)) == (start, content)


class ContentAudit(Stepper):
    """Writes each computed token into a pretend pool at its real address, then reads as attention would."""

    def __init__(self, case):
        super().__init__(case)
        self._pool = np.zeros(case.pool_bytes, np.int64)

    def inspect(self, step, duration_ps):
        for request, start, end in step.chunks:
            for place, value in self._entries(request, end, lambda layers, start=start: start):
                self._pool[place] = value
        for request, start, end in step.chunks:
            for place, value in self._entries(
                request, end, lambda layers, start=start: first_read(layers, start)
            ):
                assert (self._pool[place] == value).all()

    def _entries(self, request, end, first):
        for number, table in enumerate(self.cache.tables(request)):
            group, offset = self.allocator.layout[number], 0
            for index in group.layer_groups:
                layers = self.case.groups[index]
                for position in range(first(layers), end):
                    slot, within = divmod(position, group.block_size)
                    assert table.first <= slot < table.end
                    page = self.allocator.address(number, int(table.pages[slot]))
                    byte = page + offset + within * layers.token_bytes
                    yield slice(byte, byte + layers.token_bytes), hash((index, self.token(request, position)))
                offset += group.block_size * layers.token_bytes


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
        pages, reads, needed, partial = set(), set(), 0, 0
        for request, number, slot, page in self.held():
            group, (_, start, end) = layout[number], chunks[request]
            pages.add((number, page))
            low, high = slot * group.block_size, (slot + 1) * group.block_size
            for index in group.layer_groups:
                layers = self.case.groups[index]
                partial += max(0, high - end) * layers.token_bytes
                if (tokens := min(high, end) - max(low, first_read(layers, start))) > 0:
                    again = group.block_size if (index, page) in reads else 0
                    needed += (tokens - again) * layers.token_bytes
                    reads.add((index, page))
        held = sum(layout[number].page_bytes for number, _ in pages)
        keyed = {(int(key >> 32) % len(layout), page) for page, key in enumerate(self.allocator.keys) if key}
        cached = sum(layout[number].page_bytes for number, _ in keyed - pages)

        usage = dict(zip(USAGE, self.allocator.usage(), strict=False))
        assert (usage["held"], usage["cached"]) == (held, cached)
        assert min(usage.values()) >= 0
        assert sum(usage.values()) == self.case.pool_bytes
        del usage["held"]
        usage |= {"needed": needed, "partial": partial, "dead": held - needed - partial}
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
