"""Conservation: the ledger, recounted at each step from the tables and the keys."""

from collections import Counter
from functools import cache

import numpy as np

from jsim.allocators.base import USAGE
from jsim.models.model import Kind
from jsim.policies.pages import content_of
from jsim.sim.invariants.case import Case
from jsim.sim.invariants.stepper import Stepper, require
from jsim.sim.span import Span


class LedgerAudit(Stepper):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._integrals = [Counter[str]() for _ in self.cluster.engines]
        self._busy_ps = [0] * len(self.cluster.engines)

    def mean_bytes(self) -> dict[str, float]:
        return {
            state: total / self._busy_ps[self.replica]
            for state, total in self._integrals[self.replica].items()
        }

    def ran(self, span: Span) -> None:
        self.turn_to(span.replica)
        duration_ps = span.first_ps
        layout, keys = self.allocator.layout, self.allocator.keys
        pages = {(each.group, each.page) for each in self.held()}
        keyed = np.flatnonzero(keys)
        idle = set(zip((content_of(keys[keyed]) % len(layout)).tolist(), keyed.tolist(), strict=True)) - pages
        counted = {
            "held": sum(layout[group].page_bytes - layout[group].padding_bytes for group, _ in pages),
            "cached": sum(layout[group].page_bytes for group, _ in idle) - self.allocator.guarded_bytes(),
        }
        usage = dict(zip(USAGE, self.allocator.usage(), strict=False))
        for state, size in counted.items():
            require(
                usage[state] == size, f"usage has {usage[state]} bytes {state}, and the pages come to {size}"
            )
        require(
            usage["padding"] >= sum(layout[g].padding_bytes for g, _ in pages), "usage leaves out padding"
        )
        require(min(usage.values()) >= 0, f"usage is negative: {usage}")
        require(sum(usage.values()) == self.case.pool_bytes, f"usage does not sum to the pool: {usage}")

        read, partial = self._read_and_partial()
        usage |= {"needed": read, "partial": partial, "dead": usage.pop("held") - read - partial}
        self._integrals[self.replica].update({state: size * duration_ps for state, size in usage.items()})
        self._busy_ps[self.replica] += duration_ps

    def _read_and_partial(self) -> tuple[int, int]:
        chunks, already_read, read, partial = self.holders, set(), 0, 0
        entries = [group.entries(self.groups) for group in self.allocator.layout]
        stored = cache(lambda number, index, chunk: self.stored(number, self.groups[index], chunk))
        for request, number, page_end, page in self.held():
            group, chunk = self.allocator.layout[number], chunks[request]
            for index, entry_bytes in entries[number]:
                layers = self.groups[index]
                if layers.kind is Kind.STATE or page_end is None:
                    read += entry_bytes * (page_end is None)
                    continue
                span = range(page_end - group.block_size, page_end)
                partial += sum(at >= chunk.end for at in span) * entry_bytes * group.policy.per_token
                if tokens := sum(map(stored(number, index, chunk).__contains__, span)):
                    again = tokens if layers.kind is Kind.CROSS else group.block_size
                    read += (tokens - again * ((index, page) in already_read)) * entry_bytes
                    already_read.add((index, page))
        return read, partial
