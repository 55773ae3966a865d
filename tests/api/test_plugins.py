"""A user's allocator or eviction order: loading it, running it, and checking it."""

import ast
import subprocess
import sys

import pytest

import jsim
import jsim.plugin
from jsim.allocators.registry import ALLOCATORS
from jsim.allocators.static import Static
from jsim.sim.invariants.check import starts
from jsim.sim.invariants.random_cases import random_case
from jsim.sim.invariants.suite import skipping_is_exact
from tests import ROOT

EXAMPLES = ROOT / "examples"
PARTITIONS, KEEP_HITS = EXAMPLES / "partitions.py", EXAMPLES / "keep_hits.py"
SMALL = {"num_requests": 12, "input_len": 3000, "window": 512, "kv_cache_memory_bytes": "1GiB"}


@pytest.mark.parametrize("path", [PARTITIONS, KEEP_HITS, EXAMPLES / "two_choices.py"])
def test_an_example_needs_only_the_public_names(path):
    imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    names = {f"{node.module}.{each.name}" for node in imports for each in node.names}
    public = {f"{module.__name__}.{name}" for module in (jsim, jsim.plugin) for name in module.__all__}
    assert set() < {name for name in names if name.startswith("jsim")} <= public


@pytest.mark.parametrize(("path", "alloc"), [(PARTITIONS, "{}"), (KEEP_HITS, "jenga:lag=0,evict={}")])
def test_an_example_is_short_and_passes_the_suite(path, alloc):
    assert len(path.read_text().splitlines()) < 80
    report = jsim.check_allocator(alloc=alloc.format(path), cases=18)
    assert report["passed"], report
    assert min(report["preempted"], report["hit"]) > 0


def test_a_plug_in_takes_its_own_options_and_the_shared_policies():
    allocs = ["static:split=2:3,lag=0", f"{PARTITIONS}:first=0.4,lag=0"]
    static, mine = jsim.compare(**SMALL, alloc=allocs).summaries
    assert (mine["speedup"], mine["prefix_hit_rate"]) == (1, static["prefix_hit_rate"])
    assert len(mine["allocator"]["sha256"][str(PARTITIONS)]) == 64


def faulty(tmp_path, old, new):
    source = PARTITIONS.read_text()
    assert old in source
    (path := tmp_path / "my:faulty,v=2.py").write_text(source.replace(old, new))
    return str(path)


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("page * self.layout", "page // 2 * 2 * self.layout", {"no_overlap", "nothing_lost"}),
        ("cached=cached, free=free", "free=free + cached", {"conservation"}),
        ("count + len(hit) +", "0 * count +", {"progress"}),
    ],
)
def test_the_suite_finds_a_fault(tmp_path, old, new, broken):
    report = jsim.check_allocator(alloc=faulty(tmp_path, old, new), cases=12)
    assert not report["passed"]
    assert {name for name, failure in report["failures"].items() if failure} >= broken


def test_an_allocator_that_serves_nothing_does_not_pass(tmp_path):
    path = faulty(tmp_path, "return all(", "return False and all(")
    done = subprocess.run(
        [sys.executable, "-m", "jsim", "check", "--alloc", path, "--cases", "3"], capture_output=True
    )
    assert (done.returncode, b"nothing was checked" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "must define one Allocator; it has none"),
        ("x = (", "SyntaxError"),
        ("\nimport no_such_module", "line 2: ModuleNotFoundError"),
        ("from jsim.plugin import *\nclass A(Allocator): ...", "lacks the methods address, evict_all"),
        ("from jsim.plugin import *\nclass A(Allocator): ...\nclass B(Allocator): ...", "it has A, B"),
        (None, "cannot read"),
    ],
)
def test_a_file_that_is_no_plug_in(tmp_path, source, message):
    if source:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(jsim.InputError, match=message):
        jsim.run(alloc=tmp_path / "mine.py")


def test_a_decorator_names_a_plug_in(monkeypatch):
    monkeypatch.setattr(ALLOCATORS, "_classes", dict(ALLOCATORS._classes))
    jsim.plugin.register("mine")(type("Mine", (Static,), {}))
    assert jsim.run(**SMALL, alloc="mine:split=1:1").summary["completed"] == 12
    with pytest.raises(jsim.InputError, match="built in"):
        jsim.plugin.register("jenga")(Static)


def test_an_installed_package_names_plug_ins_by_entry_points(tmp_path, monkeypatch):
    (folder := tmp_path / "mine-1.0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(
        "[jsim.allocators]\nparts = partitions:Partitions\n[jsim.eviction_orders]\n"
        "keep = keep_hits:KeepHits\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    assert jsim.run(**SMALL, alloc="parts:evict=keep").summary["completed"] == 12


def test_a_ledger_that_does_not_sum_gives_no_result(tmp_path):
    with pytest.raises(jsim.InputError, match="Run jsim check"):
        jsim.run(**SMALL, alloc=faulty(tmp_path, ", free=free", ""))


def test_an_allocator_may_refuse_some_of_the_suites_models():
    assert jsim.check_allocator(alloc="static:split=3:1", cases=6)["passed"]


def test_an_order_whose_victims_depend_on_how_many_are_asked_for_is_skipped_exactly(tmp_path):
    (path := tmp_path / "from_the_end.py").write_text(
        "from pathlib import Path\n"
        "from jsim.policies.eviction import Lru\n"
        "class FromTheEnd(Lru):\n"
        "    def pop(self, count):\n"
        "        if count > 1: Path(__file__).with_suffix('.reordered').touch()\n"
        "        return super().pop(count)[::-1]\n"
    )
    cases = list(
        filter(starts, (random_case(seed, f"vllm:evict={path}", "windows", 1) for seed in range(30)))
    )
    for case in cases:
        skipping_is_exact(case)
    assert path.with_suffix(".reordered").exists(), "no case evicted several pages at once"
