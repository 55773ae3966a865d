"""Each served model's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jsim.results.service import service
from jsim.results.tables import Columns
from jsim.sim.record import Record


def model_column(names: Sequence[str], record: Record) -> Columns:
    return {"model": np.array(names, object)[[each.model for each in record.requests]]}


def of_models(
    names: Sequence[str], requests: Columns, record: Record, targets_s: Mapping[str, float]
) -> list[dict[str, Any]]:
    """Their rates are over the same time as the run's, and add up to those."""
    numbers, entries = np.array([each.model for each in record.requests]), []
    for number, (name, gaps) in enumerate(zip(names, record.model_gaps or [record.gaps], strict=True)):
        own = {key: column[numbers == number] for key, column in requests.items()}
        meter, share = record.model_meters[number], record.model_ps[number] / max(1, sum(record.model_ps))
        entries.append({"name": name, **service(own, meter, gaps, targets_s), "gpu_share": share})
    return entries
