"""With prefill replicas: where the time to a first token went, and what crossed the links.

    arrival | prefill | decode_queue | transfer | last_step | first token

The first part has the prefill replica's front end and queue. The second is the wait for pages on the decode
replica, after its own front end. The third has the wait for the links.
"""

from typing import Any

import numpy as np

from jsim.results.tables import Columns
from jsim.sim.record import Record
from jsim.units import PS_PER_S

TTFT_PARTS = ("prefill", "decode_queue", "transfer", "last_step")


def remote_prefill_columns(record: Record) -> Columns:
    if not record.prefill:
        return {}
    remote = record.prefill.requests
    times_ps = [
        (request.arrival_ps, each.request.finish_ps, each.sent_ps, each.loaded_ps, request.first_token_ps)
        for request, each in zip(record.requests, remote, strict=True)
    ]
    parts_s = np.diff(np.array(times_ps, float)).T / PS_PER_S  # a time that never came is NaN
    return {
        "prefill_replica": np.array([each.replica for each in remote]),
        **{f"{part}_s": column for part, column in zip(TTFT_PARTS, parts_s, strict=True)},
        "transfer_bytes": np.array([each.size_bytes for each in remote]),
    }


def disaggregation(record: Record, completed: Columns) -> dict[str, Any] | None:
    if not record.prefill:
        return None
    return {
        **{f"{part}_s": float(completed[f"{part}_s"].mean()) for part in TTFT_PARTS},
        "transfer_bytes": int(completed["transfer_bytes"].sum()),
        "link_busy": record.prefill.link_busy,
    }
