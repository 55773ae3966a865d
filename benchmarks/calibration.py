"""How far `jsim replay --calibrate` carries: errors on public measurements that its fit did not see.

python benchmarks/calibration.py DATA

It takes a few minutes, and prints the table of docs/replay.md.
"""

import argparse
import json
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import replays

import jsim
from jsim.experiments.fitting import read_runs

_REQUESTS_PER_CLIENT = 4
_MOST_CLIENTS, _MOST_GPUS, _FEWEST_RUNS = 64, 2, 8
_ENGINES = {"sglang": "SGLang", "trtllm": "TensorRT-LLM", "vllm": "vLLM"}

Saved = dict[str, Any]
"""A run, as a benchmark saves it."""


class Server(NamedTuple):
    name: str
    options: dict[str, Any]
    fitted_to: Sequence[Saved]
    tested_on: Sequence[Saved]


def logged_servers(data: Path) -> Iterator[Server]:
    """Each is fitted to the first half of its log."""
    for name, run in replays.H100_RUNS.items():
        requests = replays.h100_requests(data, name)
        options = {
            "model": run.model,
            "engine": run.engine,
            "max_num_batched_tokens": run.max_num_batched_tokens,
        }
        first, second = requests[: len(requests) // 2], requests[len(requests) // 2 :]
        yield Server(
            f"{run.model}, vLLM", options | {"max_num_seqs": 256}, [_detailed(first)], [_detailed(second)]
        )


def _detailed(requests: pd.DataFrame) -> Saved:
    return {
        "input_lens": requests["input_len"].tolist(),
        "output_lens": requests["output_len"].tolist(),
        "start_times": (requests["arrival_s"] + 1).tolist(),
        "ttfts": requests["ttft_s"].tolist(),
        "latencies": requests["e2e_s"].tolist(),
    }


def summarized_servers(data: Path) -> Iterator[Server]:
    """Each is fitted to two closed loops: its fewest clients on long prompts, and its most on short ones."""
    path = data / "end_to_end.csv"
    runs = read_runs(path).assign(ttft_ms=pd.read_csv(path)["ttft_ms"])
    runs = runs.query(
        f"load == 'closed_loop' and preset != '' and concurrency <= {_MOST_CLIENTS} and tp <= {_MOST_GPUS}"
    )
    for (engine, version, model, precision, tp), own in runs.groupby(
        ["engine", "engine_version", "preset", "precision", "tp"]
    ):
        if len(own) < _FEWEST_RUNS:
            continue
        first, *others, last = map(
            _summary,
            own.sort_values(["concurrency", "input_len"], ascending=[True, False]).to_dict("records"),
        )
        options = {"model": model, "gpu": own["gpu"].iloc[0].removesuffix("_sxm"), "tensor_parallel_size": tp}
        options |= {"engine": f"vllm:{version}"} if engine == "vllm" else {}
        options |= {"quantization": "fp8", "kv_cache_dtype": "fp8"} if precision == "fp8" else {}
        name = f"{model}{' in fp8' * (precision == 'fp8')}{f' on {tp:g} GPUs' * (tp != 1)}"
        yield Server(f"{name}, {_ENGINES[str(engine)]}", options, [first, last], others)


def _summary(run: dict[Any, Any]) -> Saved:
    count = _REQUESTS_PER_CLIENT * int(run["concurrency"])
    return {
        "backend": run["engine"],
        "request_rate": "inf",
        "max_concurrency": int(run["concurrency"]),
        "duration": 0,
        "completed": count,
        "total_input_tokens": count * int(run["input_len"]),
        "total_output_tokens": count * int(run["output_len"]),
        "mean_ttft_ms": run["ttft_ms"],
        "mean_tpot_ms": run["tpot_ms"],
        "mean_e2el_ms": run["ttft_ms"] + run["tpot_ms"] * (run["output_len"] - 1),
    }


def row_of(server: Server, folder: Path) -> list[str]:
    """The median, over the runs that it is tested on, of the error of the mean."""
    seen, unseen, profile = folder / "seen.json", folder / "unseen.json", folder / "mine.toml"
    seen.write_text("\n".join(map(json.dumps, server.fitted_to)))
    unseen.write_text("\n".join(map(json.dumps, server.tested_on)))
    jsim.replay(files=seen, run="all", calibrate=profile, **server.options)
    before, after = (
        jsim.replay(files=unseen, run="all", **options).summary
        for options in (server.options, {**server.options, "gpu": profile})
    )
    errors = [
        np.median([abs(run["error"][name]["mean"]) for run in (*summary["earlier"], summary)])
        for name in ("ttft_s", "tpot_s", "e2e_s")
        for summary in (before, after)
    ]
    return [server.name, str(len(server.tested_on)), *(f"{each:.0%}" for each in errors)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that has timing/")
    data = parser.parse_args().data / "timing"
    logging.getLogger("jsim").setLevel(logging.ERROR)
    print("| server | runs | TTFT before | after | TPOT before | after | E2EL before | after |")
    print("|---|" + "--:|" * 7)
    for server in (*logged_servers(data), *summarized_servers(data)):
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join(row_of(server, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
