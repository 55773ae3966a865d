"""A folder opens as it was saved, and a damaged one is refused."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import jsim
from jsim import InputError
from tests import DATA

RELEASED = DATA / "format-1"
SMALL = {
    "workload": "fixed",
    "num_requests": 4,
    "input_len": 300,
    "output_len": 40,
    "model": "gemma-3-12b",
    "kv_cache_memory_bytes": "1GiB",
    "max_model_len": 1024,
}
TWO = ["paged", "jenga"]
CUTS = {
    "half": lambda lines: lines[: len(lines) // 2],
    "last row": lambda lines: lines[:-1],
    "a row within": lambda lines: lines[:2] + lines[3:],
    "within the last row": lambda lines: [*lines[:-1], lines[-1][:12]],
    "within the last number": lambda lines: [*lines[:-1], lines[-1][:-2]],
    "a row twice": lambda lines: lines + lines[-1:],
    "header only": lambda lines: lines[:1],
}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    jsim.run(**SMALL, out=root / "run")
    jsim.compare(**SMALL, alloc=TWO, out=root / "comparison")
    jsim.sweep(**SMALL, alloc=TWO, vary={"replicas": [1, 2]}, jobs=1, out=root / "sweep")
    return root


@pytest.mark.slow
def test_what_is_opened_is_of_the_public_classes(folders):
    run, comparison, sweep = (jsim.load(folders / kind) for kind in ("run", "comparison", "sweep"))
    assert list(map(type, (run, comparison, sweep))) == [jsim.Result, jsim.Comparison, jsim.Sweep]
    assert str(comparison.results["jenga"]) == str(run)


@pytest.mark.parametrize("replicas", [3, 6])  # the second leaves two without a request
def test_a_run_on_replicas_opens_as_it_was_saved(replicas):
    run = jsim.run(**SMALL, replicas=replicas, out="out")
    assert jsim.load("out").summary == run.summary


def test_a_table_has_replicas_only_as_an_axis_and_no_list_in_a_cell(folders):
    assert "replicas" not in pd.read_csv(folders / "comparison/results.csv")
    results = jsim.load(folders / "sweep").results
    assert results["replicas"].tolist() == [1, 1, 2, 2]
    assert not results.map(lambda cell: isinstance(cell, list | dict)).any(axis=None)


def test_a_run_and_a_comparison_open_as_they_were_saved(folders):
    run, again = jsim.run(**SMALL), jsim.load(folders / "run")
    assert again.summary == run.summary
    for name in ("requests", "timeline", "pages"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(run, name))
    assert jsim.load(folders / "comparison").summaries == jsim.compare(**SMALL, alloc=TWO).summaries


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "run/summary.json",
            lambda text: text.replace('"format_version": 2', '"format_version": 3', 1),
            "Upgrade jsim",
        ),
        ("run/summary.json", lambda text: text[:50], "damaged"),
        ("run/requests.csv", lambda text: text[: text.rindex("\n", 0, -1)], "cut short"),
        ("run/timeline.csv", lambda text: text.replace("dead_bytes", "dead"), "dead_bytes is missing"),
        ("sweep/runs.jsonl", lambda text: "{\n" + text, "line 1 is damaged"),
        ("comparison/comparison.json", lambda text: text.replace("summaries", "rows"), "damaged"),
    ],
)
def test_a_damaged_folder_is_refused(folders, tmp_path, file, change, message):
    path = shutil.copytree(folders, tmp_path / "copy") / file
    path.write_text(change(path.read_text()))
    with pytest.raises(jsim.InputError, match=message):
        jsim.load(path.parent)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("table", ["requests.csv", "timeline.csv", "pages.csv"])
@pytest.mark.parametrize("kind", ["run", "comparison"])
@pytest.mark.parametrize("age", ["new", "released"])
def test_a_damaged_table_is_refused_by_name(folders, age, kind, table, cut):
    shutil.copytree({"new": folders, "released": RELEASED}[age] / kind, "out")
    path = Path("out", table)
    path.write_text("".join(CUTS[cut](path.read_text().splitlines(keepends=True))))
    with pytest.raises(InputError, match=table):
        jsim.load("out")


@pytest.mark.parametrize("table", ["requests.csv", "timeline.csv"])
def test_another_runs_table_is_refused(folders, table):
    shutil.copytree(folders / "run", "out")
    jsim.run(**SMALL | {"output_len": 90}, out="other")
    shutil.copy(Path("other", table), "out")
    with pytest.raises(InputError, match=table):
        jsim.load("out")


def test_a_figure_out_of_all_range_takes_no_time_or_memory(folders, tmp_path):
    copy = shutil.copytree(folders, tmp_path / "copy")
    for file, key in (("run/summary.json", "cached"), ("sweep/sweep.json", "seeds")):
        (copy / file).write_text(re.sub(f'"{key}": [^,]*', f'"{key}": {10**15}', (copy / file).read_text()))
    assert jsim.load(copy / "run").summary["memory"]["cached"] == 10**15
    with pytest.raises(jsim.InputError, match="damaged"):
        jsim.load(copy / "sweep")
