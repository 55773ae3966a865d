"""Each replica's figures, and how evenly the requests were spread over them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.results.latencies import distribution
from jsim.results.limits import of_replica
from jsim.results.service import hit_rates
from jsim.results.tables import Columns
from jsim.sim.ledger import Accounts
from jsim.sim.meter import Meter
from jsim.sim.record import Record

REPLICA_COLUMNS = ("replica", "prefill_replica")
"""Of the requests. Only a run with prefill replicas has the second."""

_Figures = dict[str, Any]


def of_replicas(
    record: Record, requests: Columns, completed: NDArray[np.bool_], pool_bytes: int
) -> list[_Figures]:
    """With prefill replicas, a hit here is what did not have to be sent, and only those have a tier."""
    own = {
        "cached_tokens": np.array([each.tokens_before(each.cached_tokens or 0) for each in record.requests]),
        "loaded_tokens": requests["loaded_tokens"] * (not record.prefill),
        "preemptions": np.array([each.num_preemptions for each in record.requests]),
    }
    return _of_each(
        record, requests | own, completed, record.replica_meters, record.replica_accounts, pool_bytes
    )


def of_prefill_replicas(record: Record, requests: Columns, completed: NDArray[np.bool_]) -> list[_Figures]:
    if not (side := record.prefill):
        return []
    own = {
        "replica": requests["prefill_replica"],
        "preemptions": np.array([each.num_preemptions for each in record.prefilled]),
        "output_len": np.zeros_like(requests["output_len"]),
    }
    return _of_each(record, requests | own, completed, side.meters, side.accounts, side.pool_bytes)


def _of_each(
    record: Record,
    requests: Columns,
    completed: NDArray[np.bool_],
    meters: Sequence[Meter],
    accounts: Sequence[Accounts],
    pool_bytes: int,
) -> list[_Figures]:
    done = {name: column[completed] for name, column in requests.items()}
    entries = []
    for rows, meter, own_accounts in zip(
        rows_by_replica(done["replica"], len(meters)), meters, accounts, strict=True
    ):
        own = {name: column[rows] for name, column in done.items()}
        entries.append(
            {
                "completed": len(rows),
                **hit_rates(own),
                "memory": memory(own_accounts, pool_bytes),
                "busy": meter.busy,
                "prompt_tokens": int(own["input_len"].sum()),
                "prefilled_tokens": meter.prefill_tokens,
                "output_tokens": int(own["output_len"].sum()),
                "mean_decode_batch": meter.mean_decode_batch,
                "ttft_s": distribution(own["ttft_s"]),
                "preemptions": int(own["preemptions"].sum()),
                "limited_by": of_replica(record, meter),
            }
        )
    return entries


def rows_by_replica(replicas: NDArray[np.intp], count: int = 0) -> list[NDArray[np.intp]]:
    """Given each row's replica. One sort, where a mask for each would cost replicas times requests."""
    return np.split(replicas.argsort(kind="stable"), np.bincount(replicas, minlength=count).cumsum()[:-1])


def memory(accounts: Accounts, pool_bytes: int) -> dict[str, float] | None:
    if not accounts.busy_s:
        return None
    return {state: size / pool_bytes for state, size in accounts.mean_bytes.items()}
