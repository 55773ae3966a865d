"""What a simulation tells of itself: a `Watcher` as it runs, and a `Record` at its end."""

import math
from dataclasses import dataclass, field
from operator import sub
from typing import TYPE_CHECKING

from jsim.request import LostHits, Request
from jsim.sim.admission import Refusal
from jsim.sim.gaps import Gaps
from jsim.sim.ledger import Accounts
from jsim.sim.meter import Meter
from jsim.sim.span import Span
from jsim.units import PS_PER_S

if TYPE_CHECKING:
    from jsim.cache.offload.copies import Copy
    from jsim.sim.tier_log import TierAccounts


class Watcher:
    """Is told what happens, and changes nothing."""

    def arrived(self, request: Request) -> None: ...

    def ran(self, span: Span) -> None:
        """Before the requests are given the step's tokens."""

    def loaded(self, request: Request, remote: "RemotePrefill") -> None:
        """Its cache has reached its decode replica. The prefill replica still holds its own."""

    def copy_began(self, replica: int, copy: "Copy", ready_ps: int) -> None:
        """One to or from the offload tier has joined its link's queue, and can begin at that time.

        A store follows the launch of the step that computes it, and a load precedes any that reads it.
        """

    def copy_ended(self, replica: int, copy: "Copy") -> None:
        """Its host blocks are still locked."""

    def left(self, request: Request, now_ps: int, *, is_reported: bool) -> None:
        """It has finished or been rejected. A result has a row for it if it `is_reported`."""


@dataclass(slots=True)
class RemotePrefill:
    """A request's way through a prefill replica."""

    request: Request
    """The copy that was served there."""
    replica: int
    size_bytes: int = 0
    """Of the cache that was sent, over all GPUs."""
    sent_ps: int | None = None
    """When the decode replica had pages for it, and began to wait for the links."""
    loaded_ps: int | None = None


@dataclass(frozen=True)
class PrefillRecord:
    """Of the prefill replicas."""

    requests: list[RemotePrefill]
    meters: list[Meter]
    accounts: list[Accounts] = field(repr=False)
    pool_bytes: int
    link_busy: float
    """The share of the run for which the busiest link carried a cache."""


@dataclass(frozen=True)
class Record:
    """Lists have an entry for each reported request, and a time that never came is NaN.

    With prefill replicas, the replicas and accounts here are those that decode. `meter` is of all.
    """

    requests: list[Request]
    rows: list[int]
    """Of the trace."""
    replicas: list[int]
    refusals: dict[int, Refusal]
    """By the place in those lists."""
    measured: list[bool]
    warmup_ps: int
    """The measured requests arrive from then on."""
    makespan_s: float
    num_steps: int
    meter: Meter
    gaps: Gaps
    """Between the tokens of the measured requests that were completed."""
    model_gaps: list[Gaps]
    """The same for each served model, if there are several."""
    model_meters: list[Meter]
    """For each, `meter` with only that model's requests and output tokens counted."""
    model_ps: list[int]
    """For each, the measured time that its steps took, over all replicas."""
    front_end_busy: float
    """The share of the run for which the busiest front end worked."""
    clients_ran_out: bool
    num_cache_resets: int
    num_deadlocks: int
    """How often a loaded request had to give up its pages, as none had room to go on."""
    tiers: list["TierAccounts"]
    """For each replica that has an offload tier. With prefill replicas, only those do."""
    accounts: Accounts | None = field(repr=False)
    """Of the average replica. None if no step was measured."""
    replica_accounts: list[Accounts] = field(repr=False)
    replica_meters: list[Meter]
    working_set_bytes: int
    prefill: PrefillRecord | None

    @property
    def prefilled(self) -> list[Request]:
        """Each request as the replica that computed its prompt knew it."""
        return [each.request for each in self.prefill.requests] if self.prefill else self.requests

    @property
    def arrival_s(self) -> list[float]:
        return [request.arrival_ps / PS_PER_S for request in self.requests]

    @property
    def ttft_s(self) -> list[float]:
        return [_age_s(request, request.first_token_ps) for request in self.requests]

    @property
    def e2e_s(self) -> list[float]:
        return [_age_s(request, request.finish_ps) for request in self.requests]

    @property
    def cached_tokens(self) -> list[int]:
        return [request.tokens_before(request.cached_tokens or 0) for request in self.prefilled]

    @property
    def loaded_tokens(self) -> list[int]:
        """Of the `cached_tokens`."""
        own_hits = (
            each.tokens_before((each.cached_tokens or 0) - each.loaded_tokens) for each in self.prefilled
        )
        return list(map(sub, self.cached_tokens, own_hits))

    @property
    def load_wait_s(self) -> list[float]:
        return [request.load_wait_ps / PS_PER_S for request in self.prefilled]

    @property
    def lost_hits(self) -> list[LostHits]:
        return [request.lost_hits for request in self.prefilled]

    @property
    def preemptions(self) -> list[int]:
        pairs = zip(self.requests, self.prefilled, strict=True)
        return [own.num_preemptions + (first is not own) * first.num_preemptions for own, first in pairs]


def _age_s(request: Request, time_ps: int | None) -> float:
    return math.nan if time_ps is None else (time_ps - request.arrival_ps) / PS_PER_S
