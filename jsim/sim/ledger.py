"""The memory ledger: which of eight states each byte of the pool is in, integrated over time.

The engine logs a *span* for each step or decode run, and the `PoolLog` has a row for each step in which
pages change hands. Between two rows every quantity is linear in the step number, and so is the step's
duration, so the integrals have a closed form. NumPy works them out a bounded batch at a time.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from struct import Struct

import numpy as np

from jsim.allocators.base import USAGE
from jsim.cache.manager import KVCacheManager
from jsim.cache.pool_log import PoolLog
from jsim.sim.scheduler import Census
from jsim.sim.span import Span
from jsim.sim.timeline import Floats, Timeline
from jsim.units import NEVER, PS_PER_S

STATES = ("needed", "dead", "padding", "partial", "reserved", "stranded", "cached", "free")
WASTE = ("dead", "padding", "partial", "reserved", "stranded")
LOAD = ("busy", "running", "waiting", "decode_batch")

_BATCH_BYTES = 1 << 20
_SPAN_FIELDS = 13
_pack_span, _pack_census = Struct("7d").pack, Struct("6d").pack


def waste(bytes_by_state: Mapping[str, float]) -> float:
    """The share of what is neither cached nor free that no layer needs."""
    wasted = sum(bytes_by_state[state] for state in WASTE)
    return wasted / (wasted + bytes_by_state["needed"])


@dataclass(frozen=True)
class Accounts:
    """A finished ledger. Its integrals are over the measured time in which a step was running."""

    busy_s: float
    state_integrals: Floats
    usage_integrals: Floats
    timelines: Sequence[Timeline]
    """One for each replica that it is of."""

    @property
    def mean_bytes(self) -> dict[str, float]:
        return dict(zip(STATES, (self.state_integrals / self.busy_s).tolist(), strict=True))

    @property
    def out_of_reach_bytes(self) -> int:
        """On average: those that hold nothing, and that a request cannot have all the same."""
        return round(self.mean_bytes["reserved"] + self.mean_bytes["stranded"]) if self.busy_s else 0

    @property
    def mean_usage(self) -> list[float]:
        """Of the allocator's `usage`."""
        return list((self.usage_integrals / self.busy_s).tolist())

    @cached_property
    def timeline(self) -> dict[str, Floats]:
        edges = self.timelines[0].edges()
        means = np.mean([timeline.means(edges) for timeline in self.timelines], axis=0)
        names = [f"{state}_bytes" for state in STATES] + list(LOAD)
        return {"time_s": edges[:-1], "duration_s": np.diff(edges), **dict(zip(names, means.T, strict=True))}


def combined(accounts: Sequence[Accounts]) -> Accounts | None:
    """Those of one replica, on average over the time that any was busy; None if none was."""
    busy_s = sum(each.busy_s for each in accounts)
    states = np.sum([each.state_integrals for each in accounts], axis=0)
    usage = np.sum([each.usage_integrals for each in accounts], axis=0)
    return Accounts(busy_s, states, usage, [each.timelines[0] for each in accounts]) if busy_s else None


class Ledger:
    def __init__(self, cache: KVCacheManager, log: PoolLog) -> None:
        self._cache, self._log = cache, log
        self._spans = bytearray()
        self._idles: deque[tuple[int, int, Census]] = deque()
        """When the server found nothing to run, and the pool log's number for that."""
        self._timeline = Timeline(len(STATES) + len(LOAD))
        self._busy_s, self._end_ps = 0.0, 0
        self._state_integrals = np.zeros(len(STATES))
        self._usage_integrals = np.zeros(len(cache.allocator.usage()))

    def note_idle(self, now_ps: int, census: Census) -> None:
        """Log the pool as it stays while the server runs no step."""
        self._idles.append((now_ps, self._log.note_idle(), census))

    def count(self, spans: Iterable[Span]) -> None:
        """The next that have ended, up to the latest."""
        for span in spans:
            if span.start_ps > self._end_ps:
                self._idle_until(span.start_ps)
            self._spans += _pack_span(
                span.steps,
                span.first_ps,
                span.slowdown_ps,
                span.pool_step,
                span.is_measured,
                1,
                span.num_decodes,
            ) + _pack_census(*span.census)
            self._end_ps = span.end_ps
        if len(self._spans) + self._log.size_bytes > _BATCH_BYTES:
            self._integrate()

    def close(self, end_ps: int) -> Accounts:
        if end_ps > self._end_ps:
            self._idle_until(end_ps)
        self._integrate()
        return Accounts(self._busy_s, self._state_integrals, self._usage_integrals, [self._timeline])

    def _idle_until(self, time_ps: int) -> None:
        """Such a time shows in the timeline, and not in the averages."""
        idles = self._idles
        while idles and idles[0][0] < time_ps:
            _, pool_step, census = idles.popleft()
            if (until_ps := min(idles[0][0], time_ps) if idles else time_ps) > self._end_ps:
                self._spans += _pack_span(
                    1, until_ps - self._end_ps, 0, pool_step, False, 0, 0
                ) + _pack_census(*census)
                self._end_ps = until_ps

    def _integrate(self) -> None:
        if not self._spans:
            return
        self._cache.catch_up()
        spans = np.frombuffer(self._spans, np.float64).reshape(-1, _SPAN_FIELDS).T
        self._spans, firsts = bytearray(), spans[3].astype(np.int64)
        starts, pools = self._log.drain(firsts)
        span_of = firsts.searchsorted(starts, "right") - 1
        within = (span_of >= 0) & (starts < (firsts + spans[0])[span_of])
        starts, pools, by_row = starts[within], pools[:, within], spans[:, span_of[within]]
        steps, first_ps, slowdown_ps, first, is_measured, is_busy, decodes, *census = by_row
        read, growth, filled, filling, running, waiting = census
        slots, reread, usage = pools[0], pools[1], pools[2:]
        offset = starts - first

        # A row lasts for n steps, of which the i-th takes d + i * slowdown. Weighted so, a quantity that
        # is linear in i has its mean at i = `middle`.
        n = np.minimum(np.diff(starts, append=NEVER), steps - offset)
        d = first_ps + offset * slowdown_ps
        sum_i, sum_ii = n * (n - 1) / 2, n * (n - 1) * (2 * n - 1) / 6
        duration_ps = n * d + sum_i * slowdown_ps
        middle = offset + (sum_i * d + sum_ii * slowdown_ps) / duration_ps

        # Whole numbers first and `middle` last, so that a state that is empty comes to exactly zero.
        state = dict(zip(USAGE, usage, strict=False))
        needed, partial = read - reread, slots - filled
        state["needed"] = needed + growth * middle
        state["partial"] = partial - filling * middle
        state["dead"] = (state["held"] - needed - partial) + (filling - growth) * middle

        duration_s = duration_ps / PS_PER_S
        busy_s = duration_s * is_measured
        columns = np.array([*(state[name] for name in STATES), is_busy, running, waiting, decodes])
        self._busy_s += float(busy_s.sum())
        self._state_integrals += (columns[: len(STATES)] * busy_s).sum(axis=1)
        self._usage_integrals += (usage * busy_s).sum(axis=1)
        self._timeline.extend(duration_s, (columns * duration_s).T)
