"""The wall time of 8 windows x 6 allocators x 3 seeds of `arxivqa`, on two cores and on one.

python benchmarks/sweep.py
"""

import subprocess
import sys
import tempfile
import time

TARGET_S = 60
ALLOCATORS = ("paged", "gcd", "max", "jenga", "vattention", "vllm")
WINDOWS = "512,1K,2K,4K,8K,16K,32K,64K"


def seconds(jobs: int) -> float:
    options = ["--workload=arxivqa", f"--vary=window={WINDOWS}", "--seeds=3", f"--jobs={jobs}"]
    options += [f"--alloc={name}" for name in ALLOCATORS]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "jsim", "sweep", *options, "--out", out], check=True, capture_output=True
        )
        return time.perf_counter() - start


def main() -> None:
    two, one = seconds(2), seconds(1)
    print(f"144 runs: {two:.1f} s with two workers (target {TARGET_S} s), {one:.1f} s with one.")


if __name__ == "__main__":
    main()
