"""The CPU time and peak memory of whole commands, start-up included. Linux and macOS."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

CHAT = Path(__file__).with_name("data") / "chat10k.csv"

_MAXRSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024
_Name = TypeVar("_Name")


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.cpu_s:.1f} s, {self.peak_mb:,.0f} MB"


def jsim(*args: object) -> list[str]:
    return [sys.executable, "-m", "jsim", *map(str, args)]


def cost_of(command: Sequence[str]) -> Cost:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / _MAXRSS_PER_MB)


def least_costs(commands: Mapping[_Name, Sequence[str]], runs: int) -> dict[_Name, Cost]:
    """Round by round, so that a busy spell of the machine falls on all alike."""
    rounds = [{name: cost_of(command) for name, command in commands.items()} for _ in range(runs)]
    return {name: min(each[name] for each in rounds) for name in commands}
