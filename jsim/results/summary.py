"""A run's figures. docs/results.md defines each."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from jsim.request import LostHits
from jsim.results import replicas
from jsim.results.imbalance import least_even
from jsim.results.json_files import versions
from jsim.results.limits import limited_by
from jsim.results.remote_prefills import disaggregation, remote_prefill_columns
from jsim.results.service import completed, is_completed, service
from jsim.results.tables import Columns
from jsim.sim.ledger import waste
from jsim.sim.record import Record
from jsim.traces.trace import Trace
from jsim.units import PS_PER_S

FORMAT_VERSION = 2
"""Of a result folder: the summary and the columns of its tables."""


def request_columns(trace: Trace, record: Record) -> Columns:
    ttft_s, e2e_s, output_len = np.array(record.ttft_s), np.array(record.e2e_s), trace.output_len[record.rows]
    gaps = np.where(output_len > 1, output_len - 1, np.nan)
    reasons = np.full(len(record.rows), "", object)
    reasons[list(record.refusals)] = [refusal.value for refusal in record.refusals.values()]
    return {
        "arrival_s": np.array(record.arrival_s),
        "input_len": trace.input_len[record.rows],
        "image_tokens": np.array(list(map(sum, trace.images)))[record.rows],
        "output_len": output_len,
        "cached_tokens": np.array(record.cached_tokens),
        "loaded_tokens": np.array(record.loaded_tokens),
        "load_wait_s": np.array(record.load_wait_s),
        "ttft_s": ttft_s,
        "tpot_s": (e2e_s - ttft_s) / gaps,
        "e2e_s": e2e_s,
        "preemptions": np.array(record.preemptions),
        "status": np.where(reasons == "", "completed", "rejected"),
        "reason": reasons,
        "measured": np.array(record.measured),
        "replica": np.array(record.replicas),
        **remote_prefill_columns(record),
    }


def summarize(
    alloc: str,
    requests: Columns,
    record: Record,
    pool_bytes: int,
    targets_s: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    assert record.accounts is not None
    meter, mean_bytes = record.meter, record.accounts.mean_bytes
    is_done, done = is_completed(requests), completed(requests)
    lost = np.array(list(map(sum, zip(*compress(record.lost_hits, is_done), strict=True))))
    sides = {
        "replicas": replicas.of_replicas(record, requests, is_done, pool_bytes),
        "prefill_replicas": replicas.of_prefill_replicas(record, requests, is_done),
    }
    return {
        **versions(FORMAT_VERSION),
        "alloc": alloc,
        **service(requests, meter, record.gaps, targets_s or {}),
        "left_out": int((~requests["measured"]).sum()),
        "warmup_s": record.warmup_ps / PS_PER_S,
        "measured_s": meter.duration_s,
        "makespan_s": record.makespan_s,
        "steps": record.num_steps,
        "mean_decode_batch": meter.mean_decode_batch,
        "decode_step_s": meter.decode_step_s,
        "peak_running": meter.peak_running,
        "lost_hits": dict(zip(LostHits._fields, (lost / int(done["input_len"].sum())).tolist(), strict=True)),
        "limited_by": limited_by(record),
        "time_spent": meter.time_spent,
        "tokens_per_request": {
            "prompt": float(done["input_len"].mean()),
            "prefilled": meter.prefill_tokens / (meter.requests or 1),
            "recomputed": meter.recomputed_tokens / (meter.requests or 1),
        },
        "front_end_busy": record.front_end_busy,
        "kv_pool_bytes": pool_bytes,
        "working_set_bytes": record.working_set_bytes,
        "working_set_over_pool": record.working_set_bytes / pool_bytes,
        "waste": waste(mean_bytes),
        "memory": replicas.memory(record.accounts, pool_bytes),
        "imbalance": least_even(sides).imbalance,
        "disaggregation": disaggregation(record, done),
        **sides,
    }
