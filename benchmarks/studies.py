"""The wall time of every study, on two cores. With --docs it also renews the figures of the findings.

python benchmarks/studies.py --data FOLDER_OF_PUBLIC_TRACES --out studies
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

import jsim

TARGET_S = 30 * 60
FIGURES = Path(__file__).parents[1] / "docs" / "findings"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", required=True, type=Path, help="a new folder, or runs are not repeated")
    parser.add_argument("--docs", action="store_true")
    given, total_s = parser.parse_args(), 0.0
    for name in jsim.list_studies():
        options = [name, "--jobs=2", f"--data={given.data}", f"--out={given.out / name}"]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "jsim", "study", *options], check=True, capture_output=True)
        total_s += (seconds := time.perf_counter() - start)
        print(f"{name:24}{seconds:6.0f} s", flush=True)
        if given.docs:
            FIGURES.mkdir(exist_ok=True)
            with Image.open(given.out / name / "figure.png") as figure:  # small, as git keeps each version
                figure.convert("RGB").reduce(2).quantize(128).save(FIGURES / f"{name}.png", optimize=True)
    print(f"{'all':24}{total_s:6.0f} s (target {TARGET_S:,} s)")


if __name__ == "__main__":
    main()
