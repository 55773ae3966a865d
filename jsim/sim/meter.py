"""Totals over the part of a run that is measured."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter, mul
from typing import Any

from jsim.request import Chunk, Request
from jsim.sim.batch import Bottleneck
from jsim.sim.clients import Load
from jsim.sim.clock import Clock
from jsim.sim.span import Span
from jsim.timing.executor import Batcher, Executor, Itemizer
from jsim.units import PS_PER_S

GPU = "gpu"
"""Beside the `Bottleneck`s: no request waited, and the GPU was at work on those that ran."""


@dataclass(slots=True)
class Meter:
    """Of a replica, or of all together."""

    itemizer: Itemizer | None
    batcher: Batcher | None
    start_ps: int = 0
    end_ps: int = 0
    requests: float = 0
    output_tokens: float = 0
    peak_running: int = 0
    """On any one replica."""
    decode_steps: int = 0
    """Steps with any decode."""
    decodes: int = 0
    pure_steps: int = 0
    """Steps that only decode."""
    pure_ps: int = 0
    limited_ps: dict[Bottleneck, int] = field(default_factory=lambda: dict.fromkeys(Bottleneck, 0))
    """Time with no request in the server counts as `ARRIVALS`."""
    idle_ps: int = 0
    spare_ps: int = 0
    """The part of `ARRIVALS` in which more requests could have been served, had they come."""
    prefill_ps: float = 0
    encoder_ps: float = 0
    kernel_ps: float = 0
    prefill_tokens: int = 0
    recomputed_tokens: int = 0
    """Those of the `prefill_tokens` that a request had computed before it was preempted."""
    _spare_since_prefill_ps: int = 0
    """It counts only once another request comes. After the last, a run waits for nothing but the GPU."""
    _prefilled: dict[Request, int] = field(default_factory=dict)
    """How far each request has come that is yet to have its first token."""

    def count(self, spans: Iterable[Span]) -> None:
        batcher, arrivals = self.batcher, Bottleneck.ARRIVALS
        for span in spans:
            step, duration_ps = span.step, span.end_ps - span.start_ps
            num_running, num_decodes = span.census[-2], span.num_decodes
            if span.stall_ps:
                self.count_idle(Bottleneck.TRANSFER, span.stall_ps)
                duration_ps -= span.stall_ps
            self.limited_ps[span.bottleneck] += duration_ps
            if num_running > self.peak_running:
                self.peak_running = num_running
            if num_decodes:
                self.decode_steps += span.steps
                self.decodes += span.steps * num_decodes
            if num_decodes == step.decodes.size + len(step.chunks):
                self.pure_steps += span.steps
                self.pure_ps += duration_ps
            else:
                self.spare_ps += self._spare_since_prefill_ps
                self._spare_since_prefill_ps = 0
            if batcher and span.bottleneck is arrivals:
                self._spare_since_prefill_ps += span.steps * batcher.spare_ps(step)
            if not step.chunks:
                self._count_parts(span)

    def count_idle(self, cause: Bottleneck, duration_ps: int) -> None:
        self.limited_ps[cause] += duration_ps
        self.idle_ps += duration_ps
        self.spare_ps += duration_ps * (cause is Bottleneck.ARRIVALS)

    def count_chunks(self, span: Span) -> None:
        """What `count` leaves out because it depends on the requests as they are while the span runs."""
        if span.is_measured:
            self._count_prefills(span.step.chunks)
            self._count_parts(span)
        elif self.itemizer:  # it keeps a step's parts until it is asked
            self.itemizer.parts(span.step, span.end_ps - span.start_ps - span.stall_ps)

    def _count_parts(self, span: Span) -> None:
        duration_ps = span.end_ps - span.start_ps - span.stall_ps
        if self.itemizer and (parts := self.itemizer.parts(span.step, duration_ps)):
            self.prefill_ps += parts.prefill_ps
            self.encoder_ps += parts.encoder_ps
            self.kernel_ps += parts.kernel_ps

    def _count_prefills(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            if chunk.is_decode:
                continue
            request, start, end = chunk
            start = min(max(start, request.text_start), end)
            reached = end if request.first_token_ps else self._prefilled.pop(request, 0)
            self.prefill_tokens += end - start
            if reached > start:
                self.recomputed_tokens += min(reached, end) - start
            if end < request.prompt_len:
                self._prefilled[request] = max(reached, end)

    def count_requests(self, outputs: Mapping[Request, int], load: Load) -> None:
        """Given the output tokens of each request that the run completed.

        In a steady closed loop, like requests end in waves, and the measured time may cut one anywhere. So
        each counts by the share of its stay that lies in that time. A stream at a rate is the same at both
        ends, so its requests count as they end. Any other load may end with an empty server, which would
        count those under way after a warm-up as if they had cost nothing.
        """
        if load.is_steady_loop:
            shares = list(map(self._share_of_stay, outputs))
        else:
            time_of = attrgetter("finish_ps" if load.stream else "first_token_ps")
            shares = [self.start_ps < time_of(each) <= self.end_ps for each in outputs]
        self.requests, self.output_tokens = sum(shares), sum(map(mul, shares, outputs.values()))

    def _share_of_stay(self, request: Request) -> float:
        arrival_ps, finish_ps = request.arrival_ps, request.finish_ps or 0
        return max(0, min(finish_ps, self.end_ps) - max(arrival_ps, self.start_ps)) / (finish_ps - arrival_ps)

    @property
    def duration_s(self) -> float:
        return (self.end_ps - self.start_ps) / PS_PER_S

    @property
    def busy(self) -> float:
        """The share of the time in which a step ran."""
        return 1 - self.idle_ps / total_ps if (total_ps := sum(self.limited_ps.values())) else 0.0

    @property
    def mean_decode_batch(self) -> float:
        return self.decodes / max(1, self.decode_steps)

    @property
    def decode_step_s(self) -> float | None:
        return self.pure_ps / self.pure_steps / PS_PER_S if self.pure_steps else None

    @property
    def bottlenecks(self) -> dict[str, float]:
        """Shares of the time.

        A server that admits all that it is sent never has a queue, however far behind it falls: its steps
        only grow. So of the time without a queue, only what was spare is put down to the arrivals.
        """
        times_ps = {cause.value: ps for cause, ps in self.limited_ps.items()}
        unqueued_ps, total_ps = times_ps[Bottleneck.ARRIVALS], max(1, sum(times_ps.values()))
        spare_ps = min(self.spare_ps, unqueued_ps) if self.batcher else unqueued_ps
        times_ps |= {Bottleneck.ARRIVALS.value: spare_ps, GPU: unqueued_ps - spare_ps}
        return {cause: ps / total_ps for cause, ps in times_ps.items()}

    @property
    def time_spent(self) -> dict[str, float] | None:
        """Shares of the time, if the executor told of them."""
        if not self.itemizer:
            return None
        total_ps = max(1, sum(self.limited_ps.values()))
        parts = {
            "prefill": self.prefill_ps,
            "encoder": self.encoder_ps,
            "kernel": self.kernel_ps,
            "idle": self.idle_ps,
        }
        return {
            name: ps / total_ps for name, ps in ({"decode": total_ps - sum(parts.values())} | parts).items()
        }


_SUMS = (
    *("decode_steps", "decodes", "pure_steps", "pure_ps", "idle_ps", "spare_ps"),
    *("prefill_ps", "encoder_ps", "kernel_ps", "prefill_tokens", "recomputed_tokens"),
)


def summed(meters: Sequence[Meter]) -> Meter:
    sums: dict[str, Any] = {name: sum(getattr(each, name) for each in meters) for name in _SUMS}
    return replace(
        meters[0],
        peak_running=max(each.peak_running for each in meters),
        limited_ps={cause: sum(each.limited_ps[cause] for each in meters) for cause in Bottleneck},
        **sums,
    )


class Meters:
    """The measured part of a run lies between any warm-up and cool-down. A step counts where it begins."""

    def __init__(self, clock: Clock, *, warms_up: bool) -> None:
        self._meters: list[Meter] = []
        self._clock = clock
        self._is_warming, self.is_on = warms_up, not warms_up
        self._start_ps = self._end_ps = self._num_ended = self._last_finish_ps = 0
        self._is_due = False
        """Whether the next step begins a new part."""

    def add(self, executor: Executor) -> Meter:
        """For one more replica."""
        itemizer = executor if isinstance(executor, Itemizer) else None
        self._meters.append(meter := Meter(itemizer, executor if isinstance(executor, Batcher) else None))
        return meter

    def note(self, measured: range, ended: Request | None = None) -> bool:
        """A request has arrived or `ended`, and `measured` is the clients'. Returns whether that makes a
        new part due.

        The measured part lasts at least until a request is completed.
        """
        was_due = self._is_due
        if ended:
            self._num_ended += 1
            self._last_finish_ps = ended.finish_ps or self._last_finish_ps
        if self._is_warming:
            self._is_due = self._num_ended >= measured.start
        elif self._num_ended >= measured.stop and self.is_on:
            self._is_due = self._last_finish_ps > self._start_ps
        return self._is_due and not was_due

    def is_measuring(self) -> bool:
        """Whether a step that begins now is measured."""
        if self._is_due:
            if self._is_warming:
                self._start_ps = self._clock.now
            else:
                self._end_ps = self._clock.now
            self._is_due, self._is_warming, self.is_on = False, False, self._is_warming
        return self.is_on

    def close(self, end_ps: int) -> Meter:
        """Returns the sum of all replicas' meters."""
        for meter in self._meters:
            meter.start_ps = self._start_ps
            meter.end_ps = end_ps if self._is_warming or self.is_on else self._end_ps
            counted_ps = sum(meter.limited_ps.values())
            meter.count_idle(Bottleneck.ARRIVALS, max(0, meter.end_ps - meter.start_ps - counted_ps))
        return summed(self._meters)
