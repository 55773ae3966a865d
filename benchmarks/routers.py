"""Routers on llm-d's case of 8 replicas and 150 prefixes, and on one prefix that everyone shares.

python benchmarks/routers.py [--seeds 1] [--only llm-d|one-prefix]

The case and its measured times are from llm-d's post "KV-Cache Wins You Can See" (2025-09-24), and its
settings from llm-d/llm-d-kv-cache-manager at 4377028, benchmarking/73-capacity/README.md.
"""

import argparse
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

import jsim

PREFIXES, USERS_EACH, PREFIX_LEN, QUESTION_LEN, OUTPUT_LEN = 150, 5, 6000, 1200, 1000
RATES = (15, 3, 10, 15, 20, 22, 25, 30, 35, 40, 43, 46, 49, 52, 55, 57, 60)
DURATIONS_S = (50, 20, 20, 20, 38, 34, 30, 25, 21, 38, 36, 33, 30, 29, 27, 26, 25)
"""Of the stages. The first only warms the caches."""
STAGE_EVERY_S = 600
"""A real stage waits for the last reply of the one before."""
POOL_TOKENS, TOKEN_BYTES_A_GPU = 307_328, 128 * 1024
FLEET: dict[str, Any] = {
    "model": "qwen3-32b",
    "gpu": "h100",
    "tensor_parallel_size": 2,
    "alloc": "vllm",
    "replicas": 8,
    "block_size": 64,
    "kv_cache_memory_bytes": POOL_TOKENS * TOKEN_BYTES_A_GPU,
    "trace_block_size": QUESTION_LEN,
}

EQUAL_WEIGHTS = "prefix_weight=1,queue_weight=1,kv_weight=1"
# The approximate run had other weights than the precise one. Its index hashed blocks of 64 characters, which
# llm-d takes for 16 tokens: 256 of a prompt, and 31,250 for a replica.
ESTIMATED = f"prefix:{EQUAL_WEIGHTS},match_tokens=4096,index_tokens=500000"
MEASURED_TTFT_S = {
    "prefix:index=precise": 0.3,
    "prefix": None,
    f"prefix:index=precise,{EQUAL_WEIGHTS}": None,
    ESTIMATED: 13.3,
    "random": 45.3,
    "prefix:prefix_weight=0": 47.0,
    "kv-aware": None,
}
ONE_PREFIX_ROUTERS = ("round-robin", "prefix", "prefix:index=precise", "prefix:affinity=0.8", "kv-aware")


def requests_of(arrivals_s: Any, prefixes: Any, questions: Any) -> pd.DataFrame:
    ids = [
        [prefix] * (PREFIX_LEN // QUESTION_LEN) + [question]
        for prefix, question in zip(prefixes.tolist(), questions.tolist(), strict=True)
    ]
    lengths = {"input_len": PREFIX_LEN + QUESTION_LEN, "output_len": OUTPUT_LEN}
    return pd.DataFrame({"arrival_s": arrivals_s, **lengths, "hash_ids": ids})


def llmd_requests(seed: int) -> pd.DataFrame:
    """As inference-perf sends them: the prompts are shuffled once, and each stage cycles from the first."""
    random = np.random.default_rng(seed)
    order, arrivals_s, users = random.permutation(PREFIXES * USERS_EACH), [], []
    for stage, (rate, duration_s) in enumerate(zip(RATES, DURATIONS_S, strict=True)):
        gaps_s = random.exponential(1 / rate, rate * duration_s)
        arrivals_s.append(stage * STAGE_EVERY_S + gaps_s.cumsum() - gaps_s[0])
        users.append(np.resize(order, len(gaps_s)))
    everyone = np.concatenate(users)
    return requests_of(np.concatenate(arrivals_s), everyone // USERS_EACH, everyone)


def one_prefix_requests(seed: int, rate: float, count: int = 1000) -> pd.DataFrame:
    gaps_s = np.random.default_rng(seed).exponential(1 / rate, count)
    return requests_of(gaps_s.cumsum(), np.zeros(count, int), np.arange(count))


def print_order(traces: list[pd.DataFrame], measured: Mapping[str, float | None], **options: Any) -> None:
    """The best router first. Each trace is a seed's."""
    runs = {
        router: [
            jsim.run(trace=trace, router=router, seed=seed, **FLEET, **options).summary
            for seed, trace in enumerate(traces)
        ]
        for router in measured
    }
    print("| router | mean TTFT by seed, s | measured, s | hits | busiest replica |\n|---|--:|--:|--:|--:|")
    for router, summaries in sorted(runs.items(), key=lambda run: fmean(s["ttft_s"]["mean"] for s in run[1])):
        times = ", ".join(f"{each['ttft_s']['mean']:.2f}" for each in summaries)
        hits = fmean(each["prefix_hit_rate"] for each in summaries)
        counts = np.array([[replica["completed"] for replica in each["replicas"]] for each in summaries])
        busiest = (counts.max(axis=1) / counts.sum(axis=1)).mean()
        print(f"| `{router}` | {times} | {measured[router] or ''} | {hits:.0%} | {busiest:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", choices=("llm-d", "one-prefix"))
    given = parser.parse_args()
    seeds = range(given.seeds)

    if given.only != "one-prefix":
        print("llm-d's case:\n")
        print_order(list(map(llmd_requests, seeds)), MEASURED_TTFT_S, warmup=STAGE_EVERY_S)
    if given.only != "llm-d":
        for rate in (5, 20):
            print(f"\nOne prefix, at {rate} requests a second:\n")
            print_order(
                [one_prefix_requests(seed, rate) for seed in seeds], dict.fromkeys(ONE_PREFIX_ROUTERS)
            )


if __name__ == "__main__":
    main()
