"""A run's figures. docs/results.md defines each."""

from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim._version import __version__
from jsim.sim.engine import Record
from jsim.sim.ledger import waste
from jsim.step import LostHits
from jsim.traces.trace import Trace

FORMAT_VERSION = 1
"""Of a result folder: the summary and the columns of both tables."""

Columns = dict[str, NDArray[Any]]


def request_columns(trace: Trace, record: Record) -> Columns:
    ttft_s, e2e_s = np.array(record.ttft_s), np.array(record.e2e_s)
    gaps = np.where(trace.output_len > 1, trace.output_len - 1, np.nan)
    reasons = np.full(len(trace), "", object)
    reasons[list(record.refusals)] = [refusal.value for refusal in record.refusals.values()]
    return {
        "arrival_s": np.array(record.arrival_s),
        "input_len": trace.input_len,
        "image_tokens": np.array(list(map(sum, trace.images))),
        "output_len": trace.output_len,
        "cached_tokens": np.array(record.cached_tokens),
        "ttft_s": ttft_s,
        "tpot_s": (e2e_s - ttft_s) / gaps,
        "e2e_s": e2e_s,
        "preemptions": np.array(record.preemptions),
        "status": np.where(reasons == "", "completed", "rejected"),
        "reason": reasons,
    }


def summarize(alloc: str, requests: Columns, record: Record, pool_bytes: int) -> dict[str, Any]:
    assert record.accounts is not None
    completed = requests["status"] == "completed"
    done = {name: column[completed] for name, column in requests.items()}
    lost = np.array(list(map(sum, zip(*compress(record.lost_hits, completed), strict=True))))
    mean_bytes = record.accounts.mean_bytes
    return {
        "format_version": FORMAT_VERSION,
        "jsim_version": __version__,
        "alloc": alloc,
        "completed": int(completed.sum()),
        "rejected": len(record.refusals),
        "makespan_s": record.makespan_s,
        "steps": record.num_steps,
        "requests_per_s": int(completed.sum()) / record.makespan_s,
        "output_tokens_per_s": int(done["output_len"].sum()) / record.makespan_s,
        **{name: _distribution(done[name]) for name in ("ttft_s", "tpot_s", "e2e_s")},
        "mean_decode_batch": record.mean_decode_batch,
        "decode_step_s": record.decode_step_s,
        "peak_running": record.peak_running,
        "prefix_hit_rate": int(done["cached_tokens"].sum()) / int(done["input_len"].sum()),
        "lost_hits": dict(zip(LostHits._fields, (lost / int(done["input_len"].sum())).tolist(), strict=True)),
        "limited_by": {cause.value: share for cause, share in record.bottlenecks.items()},
        "preemptions": int(requests["preemptions"].sum()),
        "kv_pool_bytes": pool_bytes,
        "waste": waste(mean_bytes),
        "memory": {state: size / pool_bytes for state, size in mean_bytes.items()},
    }


def _distribution(values: NDArray[np.float64]) -> dict[str, float | None]:
    names = ("mean", "p50", "p90", "p99")
    values = values[~np.isnan(values)]
    if not len(values):
        return dict.fromkeys(names)
    figures = [float(values.mean()), *np.percentile(values, (50, 90, 99)).tolist()]
    return dict(zip(names, figures, strict=True))
