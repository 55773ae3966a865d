"""A run loads what it uses. Each module that it does not would cost every run a millisecond or more."""

import subprocess
import sys

import pytest

PROGRAM = """
import atexit, sys
from jsim.cli import main
atexit.register(lambda: print(*sys.modules, file=open("modules", "w")))
main()
"""
LIBRARIES = ("rich", "pandas", "matplotlib", "scipy", "yaml", "huggingface_hub", "loky", "filelock", "torch")
OTHER_COMMANDS = ("plots", "report", "gpu_validate", "experiments.sweep", "experiments.compare")
OTHER_INPUTS = ("config.launch.merging", "models.hf", "models.eagle", "workloads.datasets")
OTHER_POLICIES = ("allocators.jenga", "allocators.slab", "policies.marconi", "policies.belady")
OTHER_FEATURES = ("cache.offload.tier", "sim.offloading", "sim.draft_scheduler", "sim.stream_clients")


@pytest.mark.parametrize(
    ("requests", "used", "unused"),
    [
        ("--trace trace.csv", "traces.reader", ["workloads.catalog", "workloads.lengths"]),
        ("--workload fixed --num-requests 1", "workloads.catalog", ["traces.reader", "traces.columns"]),
    ],
)
def test_a_plain_run_loads_nothing_that_it_does_not_use(tmp_path, requests, used, unused):
    (tmp_path / "trace.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n0,20,2\n")
    command = [sys.executable, "-c", PROGRAM, "run", *requests.split(), "--alloc", "paged", "--json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    loaded = set((tmp_path / "modules").read_text().split())
    assert {f"jsim.{used}", "jsim.allocators.paged"} <= loaded
    ours = [
        f"jsim.{name}" for name in (*OTHER_COMMANDS, *OTHER_INPUTS, *OTHER_POLICIES, *OTHER_FEATURES, *unused)
    ]
    assert not loaded & {*LIBRARIES, *ours}
