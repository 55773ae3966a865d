"""What replicas, routers and `jsim size` cost.

python benchmarks/fleet.py conversation_trace.jsonl minimax-m2.5.json [--runs 3]
"""

import argparse
from pathlib import Path

from timer import jsim, least_costs

ROUTERS = ("round-robin", "prefix", "kv-aware")
LONG_REPLIES = "--workload fixed --model llama-3.1-8b --num-requests 4000 --output-len 2000 --request-rate 16"
SIZE = "--num-requests 2000 --gpu h200 --tp 4 --alloc vllm --router kv-aware --ttft-p99 10"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mooncake", type=Path, help="the conversation trace; see docs/traces.md")
    parser.add_argument("minimax", type=Path, help="the config.json of MiniMax-M2.5")
    parser.add_argument("--runs", type=int, default=3, help="the least time of this many is reported")
    given = parser.parse_args()

    def run(*options: object) -> list[str]:
        return jsim("run", "--model=llama-3.1-8b", "--trace", given.mooncake, *options)

    commands = {"1 replica, at an eighth of the rate": run("--time-scale=8")}
    for replicas in (8, 256):
        for router in ROUTERS:
            commands[f"{replicas} replicas, `{router}`"] = run("--replicas", replicas, "--router", router)
    for router in ROUTERS[1:]:
        busy = run("--replicas=256", "--time-scale", 8 / 256, "--router", router)
        commands[f"256 replicas, `{router}`, at 32 times the rate"] = busy
    commands["256 replicas, `kv-aware`, a quarter of the requests"] = run(
        "--replicas=256", "--router=kv-aware", "--num-requests=3008"
    )
    commands["6 that prefill and 2 that decode, `kv-aware`"] = run(
        "--prefill-replicas=6", "--replicas=2", "--router=kv-aware"
    )
    for router in ROUTERS[1:]:
        long = jsim("run", *LONG_REPLIES.split(), "--replicas=256", "--router", router)
        commands[f"256 replicas, `{router}`, 4,000 long replies"] = long
    commands["`jsim size`"] = jsim("size", "--trace", given.mooncake, "--model", given.minimax, *SIZE.split())
    print("| run | cost | over one replica |\n|---|--:|--:|")
    costs = least_costs(commands, given.runs)
    one = next(iter(costs.values()))
    for name, cost in costs.items():
        print(f"| {name} | {cost} | {cost.cpu_s / one.cpu_s:.2f} |")


if __name__ == "__main__":
    main()
