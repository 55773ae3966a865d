"""What windows, `ideal` and a draft model cost beside plain runs, and all of those beside other checkouts.

python benchmarks/speed.py conversation_trace.jsonl [CHECKOUT ...] [--runs 3]
"""

import argparse
import sys
from pathlib import Path

from timer import CHAT, least_costs

HERE = Path(__file__).resolve().parents[1]
LLAMA = "--model=llama-3.1-8b"
CASES = {
    "chat, `paged`": ("chat", LLAMA, "--alloc=paged"),
    "chat, `jenga`": ("chat", LLAMA, "--alloc=jenga"),
    "Mooncake, `paged`": ("Mooncake", LLAMA, "--alloc=paged"),
    "Mooncake, `jenga`": ("Mooncake", LLAMA, "--alloc=jenga"),
    "Mooncake, `jenga`, Gemma-3-12B": ("Mooncake", "--model=gemma-3-12b", "--alloc=jenga"),
    "chat, `ideal`": ("chat", LLAMA, "--alloc=ideal"),
    "chat, `paged`, a draft": ("chat", LLAMA, "--alloc=paged", "--speculative-model=llama-3.2-1b"),
}
PLAIN = {"chat": "chat, `paged`", "Mooncake": "Mooncake, `jenga`"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mooncake", type=Path, help="the conversation trace; see docs/traces.md")
    parser.add_argument("checkouts", type=Path, nargs="*", help="of other commits, which this Python can run")
    parser.add_argument("--runs", type=int, default=3, help="the least time of this many is reported")
    given = parser.parse_args()

    traces = {"chat": [f"--trace={CHAT}"], "Mooncake": [f"--trace={given.mooncake}", "--time-scale=4"]}
    commands = {
        (case, checkout): [
            *("env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "jsim"),
            *("run", "--max-num-seqs=256", *traces[trace], *options),
        ]
        for case, (trace, *options) in CASES.items()
        for checkout in (HERE, *given.checkouts)
    }
    costs = least_costs(commands, given.runs)
    print("| | cost | over the plain run |", *(f"over {each.name} |" for each in given.checkouts))
    print("|---|--:|--:|" + "--:|" * len(given.checkouts))
    for case, (trace, *_) in CASES.items():
        others = (costs[PLAIN[trace], HERE], *(costs[case, each] for each in given.checkouts))
        ratios = (f"{costs[case, HERE].cpu_s / other.cpu_s:.2f} |" for other in others)
        print(f"| {case} | {costs[case, HERE]} |", *ratios)


if __name__ == "__main__":
    main()
