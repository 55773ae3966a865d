"""Predicted against measured times of fleets and of offloading, which no fit has seen. See docs/accuracy.md.

python benchmarks/fleet_times.py DATA [--only TEXT] [--router NAME] [--kv-cache-scale FACTOR]
"""

import argparse
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import serving
from loky import get_reusable_executor

import jsim


def table_row(row: Mapping[Any, str], folder: Path, changes: Mapping[str, Any]) -> str:
    logging.disable(logging.WARNING)
    options: dict[str, Any] = {**serving.options_of(row, folder), **changes, "progress": False}
    summary = jsim.run(**options).summary
    cells = [row["id"].removeprefix("llmd-")]
    for latency in ("ttft", "e2e"):
        if not row[f"{latency}_ms"]:
            cells += "", "", ""
            continue
        measured_s = float(row[f"{latency}_ms"]) / 1e3
        predicted_s = summary[f"{latency}_s"]["p50" if row["statistic"] == "median" else "mean"]
        cells += f"{measured_s:.3g}", f"{predicted_s:.3g}", f"{predicted_s / measured_s - 1:+.0%}"
    cells += (f"{summary.get(name) or 0:.0%}" for name in ("prefix_hit_rate", "loaded_hit_rate"))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the public measurements; docs/accuracy.md says where they are"
    )
    parser.add_argument("--only", default="", help="the rows whose ids hold this")
    parser.add_argument("--router", help="in place of the rows' own")
    parser.add_argument("--kv-cache-scale", type=float, help="multiply the pools")
    given = vars(parser.parse_args())
    folder, only = given.pop("data") / "serving", given.pop("only")
    changes = {name: value for name, value in given.items() if value}
    rows = [
        row
        for row in pd.read_csv(folder / "runs.csv", keep_default_na=False, dtype=str).to_dict("records")
        if any(flag in row["jsim_args"] for flag in ("--replicas", "--kv-offloading")) and only in row["id"]
    ]
    print("| run | first token, s | jsim | error | whole request, s | jsim | error | jsim's hits | loaded |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for line in get_reusable_executor().map(table_row, rows, [folder] * len(rows), [changes] * len(rows)):
        print(line, flush=True)


if __name__ == "__main__":
    main()
