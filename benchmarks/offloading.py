"""What an offload tier of ten times the pool costs, on Mooncake's trace.

python benchmarks/offloading.py conversation_trace.jsonl [--aisimulate PATH/TO/bin/aisimulate] [--runs 3]
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from peer import SLOWER, peer_run, slowed
from timer import jsim, least_costs

TIMES_THE_POOL = 10
LLAMA, LLAMA_BLOCK_BYTES, PCIE_GB_PER_S = "--model=llama-3.1-8b", 2 << 20, 51.7
CASES = {
    "`vllm`": ([LLAMA, "--alloc=vllm"], []),
    "`vllm`, `arc`": ([LLAMA, "--alloc=vllm"], ["--kv-offloading-policy=arc"]),
    "`vllm`, outputs too": ([LLAMA, "--alloc=vllm"], ["--no-kv-offloading-prompt-only"]),
    "`jenga`": ([LLAMA, "--alloc=jenga"], []),
    "`jenga`, Gemma-3-12B": (["--model=gemma-3-12b", "--alloc=jenga"], []),
}
"""The options of both runs, and those of the one with a tier."""


def tier_bytes(server: list[str]) -> int:
    command = jsim("run", *server, "--workload=fixed", "--num-requests=1", "--json")
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return TIMES_THE_POOL * int(summary["kv_pool_bytes"])


def print_row(name: str, without: list[str], with_tier: list[str], runs: int) -> None:
    before, after = least_costs({False: without, True: with_tier}, runs).values()
    print(f"| {name} | {before} | {after} | {after.cpu_s / before.cpu_s:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mooncake", type=Path, help="the conversation trace; see docs/traces.md")
    parser.add_argument("--aisimulate", help="its command, in an environment of its own")
    parser.add_argument("--runs", type=int, default=3, help="the least time of this many is reported")
    given = parser.parse_args()

    print("| run | without | with a tier | time, over without |\n|---|--:|--:|--:|")
    for name, (server, tier) in CASES.items():
        run = jsim("run", *server, "--trace", given.mooncake, "--time-scale", SLOWER, "--max-num-seqs=256")
        print_row(name, run, [*run, *tier, f"--kv-offloading-size={tier_bytes(server)}B"], given.runs)
    if given.aisimulate:
        os.environ["HF_HUB_OFFLINE"] = "1"
        rates = dict.fromkeys(("d2h_bandwidth_gbps", "h2d_bandwidth_gbps"), PCIE_GB_PER_S)
        host, records = (
            rates | {"num_host_blocks": tier_bytes([LLAMA]) // LLAMA_BLOCK_BYTES},
            slowed(given.mooncake),
        )
        with tempfile.TemporaryDirectory() as folder:
            without = peer_run(given.aisimulate, records, Path(folder, "without"), 1)
            with_tier = peer_run(given.aisimulate, records, Path(folder, "with"), 1, host_offload=host)
            print_row("AISimulate", without, with_tier, given.runs)


if __name__ == "__main__":
    main()
