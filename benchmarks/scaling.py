"""How a run's cost grows with its requests, its prompts and its pool; and the time of `jsim --help`.

python benchmarks/scaling.py [--runs 3] [--million]
"""

import argparse

from timer import cost_of, jsim, least_costs

CHAT = "--workload sharegpt:recipe=vllm --model llama-3.1-8b --request-rate 20 --num-requests"
TURNS = "--workload sharegpt --model gemma-2-9b --request-rate 5 --num-requests"
PROMPTS = "--workload fixed --num-requests 5000 --model ministral-8b --kv-cache-memory-bytes 2000GiB"
TENFOLD = {
    "requests, from 10,000": (f"{CHAT} 10000", f"{CHAT} 100000"),
    "turns of conversations, from 20,000": (f"{TURNS} 20000", f"{TURNS} 200000"),
    "the prompts, from 5,000 tokens": (f"{PROMPTS} --input-len 5000", f"{PROMPTS} --input-len 50000"),
    "the pool, from 50 GiB": tuple(f"{CHAT} 10000 --kv-cache-memory-bytes {size}GiB" for size in (50, 500)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the least time of this many is reported")
    parser.add_argument("--million", action="store_true", help="also run 1,000,000 chat requests, once")
    given = parser.parse_args()

    bare = least_costs({"help": jsim("--help"), "start": jsim("run", *CHAT.split(), 1)}, 5)
    print(f"jsim --help: {bare['help'].cpu_s:.2f} s. One request: {bare['start'].cpu_s:.2f} s.\n")
    print("| ten times | before | after | time, less start-up |\n|---|--:|--:|--:|")
    for name, pair in TENFOLD.items():
        before, after = least_costs({each: jsim("run", *each.split()) for each in pair}, given.runs).values()
        ratio = (after.cpu_s - bare["start"].cpu_s) / (before.cpu_s - bare["start"].cpu_s)
        print(f"| {name} | {before} | {after} | {ratio:.1f}x |", flush=True)
    if given.million:
        print(f"\n1,000,000 chat requests: {cost_of(jsim('run', *CHAT.split(), 10**6))}")


if __name__ == "__main__":
    main()
