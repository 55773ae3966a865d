"""jsim beside NVIDIA's AISimulate on the same requests.

python benchmarks/peer.py PATH/TO/bin/aisimulate conversation_trace.jsonl [--runs 3]
"""

import argparse
import csv
import itertools
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from timer import CHAT, Cost, jsim, least_costs

BLOCK = 512
SLOWER = 4
"""Mooncake's trace is of a cluster, so one GPU gets it at a quarter of the rate."""
REPLICAS = 8
"""They get it at its own rate, and in turn, which is the only routing that the peer has by itself."""
ALLOCATORS = ("paged", "jenga")


def chat_records() -> list[dict[str, Any]]:
    """In Mooncake's format, which is all that the peer reads. No two share a block."""
    ids, records = itertools.count(), []
    for row in csv.DictReader(CHAT.read_text().splitlines()):
        prompt, output = int(row["num_prefill_tokens"]), int(row["num_decode_tokens"])
        record = {
            "timestamp": float(row["arrived_at"]) * 1000,
            "input_length": prompt,
            "output_length": output,
        }
        records.append(record | {"hash_ids": [next(ids) for _ in range(0, prompt, BLOCK)]})
    return records


def slowed(mooncake: Path) -> list[dict[str, Any]]:
    records = map(json.loads, mooncake.read_text().splitlines())
    return [each | {"timestamp": SLOWER * each["timestamp"]} for each in records]


def peer_run(
    program: str, records: list[dict[str, Any]], folder: Path, replicas: int, **kv_cache: object
) -> list[str]:
    folder.mkdir()
    (trace := folder / "trace.jsonl").write_text("\n".join(map(json.dumps, records)))
    source = {"type": "trace", "format": "mooncake", "block_size": BLOCK, "paths": [str(trace)]}
    server = {"model": "meta-llama/Meta-Llama-3.1-8B", "hardware": "h100_sxm", "backend": "vllm"}
    kv_cache |= {"prefix_caching": True, "block_size": 16}
    worker = {"kv_cache": kv_cache, "parallelism": {"replicas": replicas}}
    config = {
        "traffic": {"source": source, "load": {"type": "trace_timestamps"}},
        "engine": {"mode": "aggregated", "workers": {"aggregated": worker}, **server},
    }
    (path := folder / "config.yaml").write_text(json.dumps(config))
    return [program, "predict", f"--config={path}", f"--output-dir={folder / 'out'}", "--overwrite"]


def print_rows(name: str, costs: dict[str, Cost]) -> None:
    peer = costs["peer"]
    for alloc in ALLOCATORS:
        ours = costs[alloc]
        net = (peer.cpu_s - costs["peer's start"].cpu_s) / (ours.cpu_s - costs["start"].cpu_s)
        cells = (name, f"`{alloc}`", peer, ours, f"{peer.cpu_s / ours.cpu_s:.1f}x", f"{net:.1f}x")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aisimulate", help="its command, in an environment of its own")
    parser.add_argument("mooncake", type=Path, help="the conversation trace; see docs/traces.md")
    parser.add_argument("--runs", type=int, default=3, help="the least time of this many is reported")
    given = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"

    mooncake = list(map(json.loads, given.mooncake.read_text().splitlines()))
    traces = {
        "chat": (chat_records(), 1, [CHAT]),
        "Mooncake": (slowed(given.mooncake), 1, [given.mooncake, "--time-scale", SLOWER]),
        f"Mooncake on {REPLICAS} replicas": (mooncake, REPLICAS, [given.mooncake]),
    }
    print("| trace | | AISimulate | jsim | ahead by | less start-up |")
    print("|---|---|--:|--:|--:|--:|")
    for name, (records, replicas, options) in traces.items():
        run = jsim(
            "run", "--model=llama-3.1-8b", "--max-num-seqs=256", "--replicas", replicas, "--trace", *options
        )
        with tempfile.TemporaryDirectory() as folder:
            commands = {
                "peer": peer_run(given.aisimulate, records, Path(folder, "all"), replicas),
                "peer's start": peer_run(given.aisimulate, records[:1], Path(folder, "one"), replicas),
                "start": jsim("run", "--workload=fixed", "--num-requests=1"),
            }
            commands |= {alloc: [*run, f"--alloc={alloc}"] for alloc in ALLOCATORS}
            print_rows(name, least_costs(commands, given.runs))


if __name__ == "__main__":
    main()
