"""Each served model's figures."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jsim.request import Request
from jsim.results.service import service
from jsim.results.tables import Columns
from jsim.sim.clients import Load
from jsim.sim.record import Record, Watcher


class Outputs(Watcher):
    """Keeps the output tokens of every completed request, as a rate also counts those without a row."""

    def __init__(self) -> None:
        self.by_model: defaultdict[int, dict[Request, int]] = defaultdict(dict)

    def left(self, request: Request, now_ps: int, *, is_reported: bool) -> None:
        if request.finish_ps:
            self.by_model[request.model][request] = request.num_tokens - request.prompt_len


def model_column(names: Sequence[str], record: Record) -> Columns:
    return {"model": np.array(names, object)[[each.model for each in record.requests]]}


def of_models(
    names: Sequence[str],
    requests: Columns,
    record: Record,
    outputs: Outputs,
    load: Load,
    targets_s: Mapping[str, float],
) -> list[dict[str, Any]]:
    """Their rates are over the same time as the run's, and add up to those."""
    numbers, entries = np.array([each.model for each in record.requests]), []
    for number, (name, gaps) in enumerate(zip(names, record.model_gaps or [record.gaps], strict=True)):
        own = {key: column[numbers == number] for key, column in requests.items()}
        (meter := replace(record.meter)).count_requests(outputs.by_model[number], load)
        share = record.model_ps[number] / max(1, sum(record.model_ps))
        entries.append({"name": name, **service(own, meter, gaps, targets_s), "gpu_share": share})
    return entries
