"""The CPU time of the README's command under each allocator, as a ratio to `paged`. Linux and macOS.

python benchmarks/allocators.py [--runs 5] [further options of jsim run]
"""

import argparse

from whole_runs import measure

from jsim.allocators.registry import ALLOCATORS

TARGET = 3.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="the least time of this many is reported")
    options, further = parser.parse_known_args()

    # Round by round, so that a busy spell of the machine falls on all alike.
    names = ALLOCATORS.built_in
    rounds = [
        [measure(["run", "--no-progress", *further, "--alloc", name]) for name in names]
        for _ in range(options.runs)
    ]
    least = {name: min(runs) for name, runs in zip(names, zip(*rounds, strict=True), strict=True)}
    print(f"| allocator | CPU | of paged's (target {TARGET:g}) | peak memory |\n|---|--:|--:|--:|")
    for name, (seconds, megabytes) in least.items():
        print(f"| {name} | {seconds:.2f} s | {seconds / least['paged'][0]:.1f}x | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
