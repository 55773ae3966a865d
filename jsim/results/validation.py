"""A replay on a device, beside its simulation. docs/gpu.md defines the fields."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.results.flat import Summary
from jsim.results.folders import GPU_CHECK_FOLDER, VALIDATION_FOLDER
from jsim.results.json_files import read_json, versions, write_json
from jsim.results.paths import StoredPaths, located
from jsim.results.summary import request_columns, summarize
from jsim.results.tables import Columns, columns_in, write_csv
from jsim.sim.record import Record
from jsim.traces.trace import Trace

FORMAT_VERSION = 1
CHECK_FORMAT_VERSION = 1

_STEP_KINDS = ("decode", "prefill", "mixed")
_TOTALS = ("completed", "makespan_s", "requests_per_s", "output_tokens_per_s", "prefix_hit_rate")
_HELD = ("needed", "dead", "partial")


class ValidationData:
    def __init__(self, summary: dict[str, Any], columns: Columns) -> None:
        self.summary = summary
        """What `jsim gpu validate --json` prints."""
        self.columns = columns
        """Of its steps."""

    def write(self, folder: str | PathLike[str], draw: Callable[[Summary, Columns, Path], None]) -> None:
        """`draw` is given the summary as it is stored, the steps, and the figure's path without an ending."""
        with VALIDATION_FOLDER.writing(folder) as aside:
            summary = StoredPaths(folder, [self.summary["config"]]).summary(self.summary)
            write_csv(aside / "steps.csv", self.columns)
            draw(summary, self.columns, aside / "validation")
            write_json(aside / VALIDATION_FOLDER.mark, summary)


def is_cpu(device: str) -> bool:
    """By the name that the harness stores."""
    return device.startswith("CPU")


def read_validation(folder: Path) -> ValidationData:
    import pandas as pd

    summary = read_json(folder / VALIDATION_FOLDER.mark, FORMAT_VERSION)
    # The format stayed when its paths came to count from the folder, and its options to name a release.
    config = located(summary["config"], folder, 1 + ("engine" in summary["config"]))
    return ValidationData(summary | {"config": config}, columns_in(pd.read_csv(folder / "steps.csv")))


def read_check(folder: Path) -> dict[str, Any]:
    return read_json(folder / GPU_CHECK_FOLDER.mark, CHECK_FORMAT_VERSION)


def validation_of(
    simulated: Summary,
    rows: Sequence[Mapping[str, float]],
    record: Record | None,
    trace: Trace,
    peak_bytes: int | None,
    context: Mapping[str, Any],
) -> ValidationData:
    """`simulated` is the summary of an ordinary run. A replay that was cut short has no `record`."""
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    prefills = (columns["prefill_tokens"] > 0) | (columns["images"] > 0)
    kinds = np.take(_STEP_KINDS, prefills.astype(int) + (prefills & (columns["decodes"] > 0)))
    errors = columns["predicted_s"] / columns["measured_s"] - 1
    by_kind = {kind: _spread(errors[kinds == kind]) for kind in _STEP_KINDS if kind in kinds}

    pool_bytes, hardware = simulated["kv_pool_bytes"], simulated["hardware"]
    beside = [hardware.get(f"{part}_bytes") for part in ("weights", "activations")]
    predicted = _outcome(simulated) | {
        "bytes_in_use": round(sum(simulated["memory"][state] for state in _HELD) * pool_bytes),
        "peak_device_bytes": pool_bytes + sum(beside) if all(beside) and peak_bytes else None,
    }
    measured = None
    if record:
        real = summarize(simulated["alloc"], request_columns(trace, record), record, pool_bytes)
        in_use = round(np.average(columns["table_bytes"], weights=columns["measured_s"]))
        measured = _outcome(real) | {"bytes_in_use": in_use, "peak_device_bytes": peak_bytes}
    summary = {
        **versions(FORMAT_VERSION),
        "alloc": simulated["alloc"],
        **context,
        "step_error": {"all": _spread(errors), **by_kind},
        "predicted": predicted,
        "measured": measured,
        "ledger_mismatches": int((columns["ledger_bytes"] != columns["table_bytes"]).sum()),
        "device_s": float(columns["measured_s"].sum()),
        "wall_s": float(columns["wall_s"].sum()),
        **{key: simulated[key] for key in ("kv_pool_bytes", "model", "source", "hardware", "config")},
    }
    return ValidationData(summary, {"kind": kinds, **columns})


def _spread(errors: NDArray[np.float64]) -> dict[str, float]:
    median, p90 = np.percentile(np.abs(errors), (50, 90)).tolist()
    return {"steps": len(errors), "median": median, "p90": p90, "bias": float(np.median(errors))}


def _outcome(summary: Summary) -> dict[str, Any]:
    return {key: summary[key] for key in (*_TOTALS, "preemptions", "ttft_s", "tpot_s", "itl_s")}
