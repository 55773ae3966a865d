"""What the views say of the server, and how they fit a terminal."""

import io
import re
import subprocess
import sys

import pytest
from rich.console import Console

import jsim

SMALL = {"workload": "fixed", "num_requests": 10, "input_len": 100, "output_len": 5, "step_time": 0.01}
TWO = ["paged", "jenga"]
VIEWS = {
    "run": lambda **more: jsim.run(**SMALL | more),
    "compare": lambda **more: jsim.compare(**SMALL | more, alloc=TWO),
    "sweep": lambda **more: jsim.sweep(**SMALL | more, alloc=TWO, jobs=1),
}
ALONE = """
from jsim.plugin import SchedulingPolicy

class Alone(SchedulingPolicy):
    def admits(self, request, running):
        return False
"""


def unwrapped(view):
    return " ".join(str(view).split())


def row_of(view, label):
    return next(line for line in str(view).splitlines() if line.startswith(label))[len(label) :].split()


@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_tells_of_replicas_and_of_scheduling_only_if_they_are_not_the_default(kind):
    assert not re.search("replica|scheduling", str(VIEWS[kind]()), re.IGNORECASE)
    shown = unwrapped(VIEWS[kind](replicas=3, async_scheduling=False, scheduling_policy="priority"))
    assert "3 replicas" in shown
    assert "The scheduling policy is priority (synchronous)." in shown


def test_a_sweep_tells_of_each_server_that_it_tried():
    shown = unwrapped(VIEWS["sweep"](vary={"replicas": [4, 1], "prefill_first": [False, True]}))
    assert "1 to 4 replicas" in shown
    assert "The scheduling policy is fcfs or prefill-first." in shown


def test_each_of_a_few_replicas_has_a_row_also_if_it_served_nothing():
    result = VIEWS["run"](replicas=3, num_requests=2, tensor_parallel_size=2)
    assert "on 3 replicas of 2 GPUs, routed by round-robin" in unwrapped(result)
    assert row_of(result, "1 ")[:3] == ["1", "100%", "0.0%"]
    assert row_of(result, "2 ")[:4] == ["0", "0%", "-", "-"]


def test_many_replicas_take_no_more_lines_than_eight():
    few, many = (VIEWS["run"](replicas=count, num_requests=100) for count in (8, 64))
    assert [row_of(many, name)[0] for name in ("0 ", "median", "63 ")] == ["2", "2", "1"]
    assert len(str(many).splitlines()) == len(str(few).splitlines())


def test_a_policy_that_holds_the_queue_is_named_as_the_limit(tmp_path):
    (tmp_path / "alone.py").write_text(ALONE)
    result = VIEWS["run"](scheduling_policy=tmp_path / "alone.py")
    assert (
        " ".join(row_of(result, "Limited by"))
        == "the scheduling policy 90% of the time, nothing (room for more) 10%"
    )


@pytest.mark.parametrize("kind", VIEWS)
def test_a_name_is_neither_markup_nor_a_command_to_the_terminal(kind, tmp_path):
    (policy := tmp_path / "[bold]\x1b[2J.py").write_text(ALONE)
    shown = re.sub(r"\s", "", str(VIEWS[kind](scheduling_policy=policy)))
    assert r"[bold]\x1b[2J.py" in shown


@pytest.mark.parametrize("kind", ["run", "compare"])
def test_the_ledger_fits_a_narrow_terminal_that_has_only_ascii(kind):
    terminal = io.TextIOWrapper(written := io.BytesIO(), "ascii", write_through=True)
    Console(file=terminal, width=60).print(VIEWS[kind](kv_cache_memory_bytes="100MiB", max_model_len=200))
    assert b"#####" in written.getvalue()
    assert b"s stranded" in written.getvalue()


def test_a_run_that_prints_json_loads_no_view():
    command = [sys.executable, "-X", "importtime", "-m", "jsim", "run", "--num-requests", "1", "--json"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "jsim.results.run" in imported
    assert not imported & {"rich", "pandas", "matplotlib", "scipy", "jsim.report", "jsim.results.sweep"}


def test_a_table_that_is_too_wide_names_each_point_on_a_line_and_folds_no_word():
    case = "a-case-with-a-name-that-leaves-no-room-for-the-figures"
    shown = str(VIEWS["sweep"](vary={"case": [{"name": case}], "block_size": [16, 32]})).splitlines()
    start = shown.index(f"case {case}, block_size 32")
    assert [line.split()[0] for line in shown[start + 1 : start + 3]] == TWO
    assert len(shown[start + 1]) == len(shown[start + 2]) == len(shown[2]) <= 80
