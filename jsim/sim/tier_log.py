"""The offload tier's own ledger, and what has gone into it and out."""

from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

import numpy as np

from jsim.cache.offload.blocks import HostUsage

TIER_STATES = HostUsage._fields


class Traffic(NamedTuple):
    """Bytes and copies are over all of a replica's GPUs, and times are each one's."""

    loaded_bytes: int = 0
    stored_bytes: int = 0
    load_copies: int = 0
    store_copies: int = 0
    load_ps: int = 0
    store_ps: int = 0
    """For how long the link worked, in each direction."""
    evicted_bytes: int = 0
    refused_bytes: int = 0
    """Offered, when all the room was locked by copies. They are offered again."""
    stall_ps: int = 0
    """For how long steps waited, as they had taken pages that a store was still reading."""


@dataclass(frozen=True)
class TierAccounts:
    """Over the measured time."""

    mean_bytes: dict[str, float]
    traffic: Traffic


class TierLog:
    def __init__(self, usage: HostUsage) -> None:
        self._struct = Struct(f"{1 + len(TIER_STATES) + len(Traffic._fields)}d")
        self._rows = bytearray()
        self.note(0, usage, Traffic())

    def note(self, now_ps: int, usage: HostUsage, so_far: tuple[int, ...]) -> None:
        """`so_far` is the `Traffic` of all copies that have been begun."""
        self._rows += self._struct.pack(now_ps, *usage, *so_far)

    def close(self, start_ps: int, end_ps: int) -> TierAccounts:
        rows = np.frombuffer(self._rows).reshape(-1, self._struct.size // 8)
        times_ps, usage, so_far = (
            rows[:, 0],
            rows[:, 1 : 1 + len(TIER_STATES)],
            rows[:, 1 + len(TIER_STATES) :],
        )
        durations_ps = np.diff(np.clip(times_ps, start_ps, end_ps), append=end_ps)
        means = durations_ps @ usage / max(1, end_ps - start_ps)
        before = max(0, int(times_ps.searchsorted(start_ps)) - 1)
        last = int(times_ps.searchsorted(end_ps, "right")) - 1
        traffic = Traffic._make(map(int, so_far[last] - so_far[before]))
        return TierAccounts(dict(zip(TIER_STATES, means.tolist(), strict=True)), traffic)
