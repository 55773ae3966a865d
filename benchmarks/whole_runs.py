"""The CPU time and peak memory of whole `jsim run` commands, start-up included. Linux and macOS.

python benchmarks/whole_runs.py [--mooncake conversation_trace.jsonl]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

CHAT = Path(__file__).with_name("data") / "chat10k.csv"
MEMORY_TARGET_MB = 400
MAXRSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024


class Case(NamedTuple):
    name: str
    args: list[str]
    target_s: float | None


def cases(mooncake: Path | None) -> list[Case]:
    found = [Case("arxivqa, ministral-8b, jenga", ["--workload", "arxivqa", "--alloc", "jenga"], 1.5)]
    traces = [Case("chat10k", ["--trace", str(CHAT)], 2.5)]
    if mooncake:
        traces.append(Case("Mooncake x4", ["--trace", str(mooncake), "--time-scale", "4"], 5.0))
    for name, args, target_s in traces:
        for model, target in (("llama-3.1-8b", target_s), ("ministral-8b", None)):
            for alloc in ("paged", "jenga"):
                found.append(
                    Case(f"{name}, {model}, {alloc}", [*args, "--model", model, "--alloc", alloc], target)
                )
    return found


def measure(args: list[str]) -> tuple[float, float]:
    """The CPU seconds and peak megabytes of `jsim ARGS`."""
    command = [sys.executable, "-m", "jsim", *args]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / MAXRSS_PER_MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mooncake", type=Path, help="Mooncake's conversation trace; see docs/traces.md")
    parser.add_argument("--runs", type=int, default=3, help="the least time of this many is reported")
    options = parser.parse_args()

    print("| run | CPU | peak memory | target |\n|---|--:|--:|---|")
    for name, args, target_s in cases(options.mooncake):
        times, sizes = zip(
            *(measure(["run", "--no-progress", *args]) for _ in range(options.runs)), strict=True
        )
        verdict = ""
        if target_s:
            met = min(times) <= target_s and max(sizes) < MEMORY_TARGET_MB
            verdict = f"{target_s} s, {MEMORY_TARGET_MB} MB: {'met' if met else 'missed'}"
        print(f"| {name} | {min(times):.2f} s | {max(sizes):.0f} MB | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
