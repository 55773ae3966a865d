"""How well some requests were served: all of a run's, or one model's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.results.latencies import distribution, gap_distribution
from jsim.results.tables import Columns
from jsim.sim.gaps import Gaps
from jsim.sim.meter import Meter
from jsim.units import PS_PER_S


def service(requests: Columns, meter: Meter, gaps: Gaps, targets_s: Mapping[str, float]) -> dict[str, Any]:
    """The meter has counted these requests."""
    measured, done = requests["measured"], completed(requests)
    num_measured, num_done = int(measured.sum()), len(done["status"])
    requests_per_s, num_good = meter.requests / meter.duration_s, _num_good(done, targets_s)
    return {
        "completed": num_done,
        "rejected": num_measured - num_done,
        "requests_per_s": requests_per_s,
        "output_tokens_per_s": meter.output_tokens / meter.duration_s,
        "goodput_per_s": requests_per_s * num_good / max(1, num_done) if targets_s else None,
        "slo_attainment": num_good / num_measured if targets_s and num_measured else None,
        **{name: distribution(done[name]) for name in ("ttft_s", "tpot_s", "e2e_s")},
        "itl_s": gap_distribution(gaps),
        **hit_rates(done),
        "preemptions": int(requests["preemptions"][measured].sum()),
    }


def is_completed(requests: Columns) -> NDArray[np.bool_]:
    """And measured."""
    chosen: NDArray[np.bool_] = requests["measured"] & (requests["status"] == "completed")
    return chosen


def completed(requests: Columns) -> Columns:
    chosen = is_completed(requests)
    return {name: column[chosen] for name, column in requests.items()}


def hit_rates(requests: Columns) -> dict[str, float | None]:
    tokens = int(requests["input_len"].sum())
    columns = {"prefix_hit_rate": "cached_tokens", "loaded_hit_rate": "loaded_tokens"}
    return {rate: int(requests[name].sum()) / tokens if tokens else None for rate, name in columns.items()}


def _num_good(done: Columns, targets_s: Mapping[str, float]) -> int:
    """As in vLLM's benchmark, a latency may equal its target, and an output of one token meets any TPOT."""
    is_late = np.zeros(len(done["status"]), np.bool_)
    for latency, most_s in targets_s.items():
        is_late |= done[latency] - most_s > 1 / PS_PER_S
    return int((~is_late).sum())
