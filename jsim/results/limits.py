"""What limited a run.

A request passes a front end, one replica or two, and perhaps a link. The part with the least time to spare
sets the pace, and the others wait for it. So a run's limits are that part's, and not a mean over all.
"""

from jsim.results.flat import Summary
from jsim.sim.batch import Bottleneck
from jsim.sim.meter import GPU, Meter
from jsim.sim.record import Record

FRONT_END = "front_end"
SATURATED = 0.8
"""The share of the time above which a front end or a link is."""

_ARRIVALS, _MEMORY, _TRANSFER = Bottleneck.ARRIVALS.value, Bottleneck.MEMORY.value, Bottleneck.TRANSFER.value


def limited_by(record: Record) -> dict[str, float]:
    """Shares of the time, by cause."""
    meters = [*record.replica_meters, *(record.prefill.meters if record.prefill else ())]
    shares = min((of_replica(record, each) for each in meters), key=lambda each: each[_ARRIVALS])
    shares = _with_front_end(shares, record.front_end_busy)
    link_busy = record.prefill.link_busy if record.prefill else 0.0
    if link_busy > max(0.0, 1 - shares[_ARRIVALS] - shares[_TRANSFER]):  # a replica's waits for it are spare
        return dict.fromkeys(shares, 0.0) | {_TRANSFER: link_busy, _ARRIVALS: 1 - link_busy}
    return shares


def of_replica(record: Record, meter: Meter) -> dict[str, float]:
    """Caches that queue for a saturated link fill the pools at both its ends, however large those are.

    So do loads from an offload tier, which hold their pages while they queue.
    """
    shares = meter.bottlenecks
    if max(record.prefill.link_busy if record.prefill else 0, _load_busy(record, meter)) > SATURATED:
        return shares | {_MEMORY: 0.0, _TRANSFER: shares[_TRANSFER] + shares[_MEMORY]}
    return shares


def waits_for_host(summary: Summary) -> bool:
    """Whether it has a link to the host, and that is busier than any between its replicas."""
    if not (tier := summary.get("offloading")):
        return False
    remote = summary["disaggregation"]
    return not remote or max(tier["load_busy"] or 0, tier["store_busy"] or 0) > remote["link_busy"]


def _load_busy(record: Record, meter: Meter) -> float:
    """The share of the time in which that replica loaded from its tier, if it has one."""
    owners = zip(
        record.prefill.meters if record.prefill else record.replica_meters, record.tiers, strict=False
    )
    load_ps = sum(tier.traffic.load_ps for each, tier in owners if each is meter)
    return load_ps / max(1, meter.end_ps - meter.start_ps)


def _with_front_end(shares: dict[str, float], busy: float) -> dict[str, float]:
    """If it has less time to spare than the replica, it takes over the time in which that had no queue."""
    spare = max(0.0, 1 - busy)
    if spare >= shares[_ARRIVALS]:
        return shares | {FRONT_END: 0.0}
    return shares | {_ARRIVALS: spare, GPU: 0.0, FRONT_END: shares[_ARRIVALS] - spare + shares[GPU]}
