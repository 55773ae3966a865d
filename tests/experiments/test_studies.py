"""Every study that comes with jsim at a small size, and what a study takes from its runs."""

import json
import math
import re

import pandas as pd
import pytest
from typer.testing import CliRunner

import jsim
from jsim.cli import app
from jsim.experiments.study import read_study
from jsim.plots import canvas
from tests import ROOT

SWEEP = """
question = "Does a shorter window help?"
alloc = ["paged", "vllm", "jenga"]
seeds = 3
num_requests = 8
input_len = 3000
kv_cache_memory_bytes = "1GiB"
vary.window = [256, 1024]
"""
PANEL = '[[panels]]\nkind = "lines"\n'


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Made-up files under the names of the public ones."""
    folder = tmp_path_factory.mktemp("data")
    rows = "".join(f"{n},{900 + 100 * n},{5 + n}\n" for n in range(8))
    for study in jsim.list_studies():
        for name in read_study(study).data:
            (folder / name).write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows)
    return folder


@pytest.fixture
def write(tmp_path):
    def study_file(measure, sweep=SWEEP, panel=PANEL):
        (path := tmp_path / "mine.toml").write_text(f'{sweep}\n[[measures]]\nwhat = "it"\n{measure}\n{panel}')
        return path

    return study_file


@pytest.mark.parametrize("name", jsim.list_studies())
def test_each_study_runs_and_gives_rows_a_figure_and_a_table(name, data, tmp_path, monkeypatch):
    def save_once(figure, first, *others, save=canvas.save):  # each format takes as long as the runs
        save(figure, first)
        for path in others:
            path.touch()

    monkeypatch.setattr(canvas, "save", save_once)
    study = jsim.study(name=name, quick=True, data=data, out=tmp_path, jobs=1)
    assert study.table.groupby("what")["simulated"].count().max() > 0
    assert study.table["off"].isna().all()
    assert len(pd.read_csv(tmp_path / "results.csv")) == len(study.sweep.summaries)
    assert len(pd.read_csv(tmp_path / "figure.csv")) > 0
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert "mean nothing" in (tmp_path / "notes.md").read_text()


def test_the_findings_cover_each_study():
    pages = "".join(path.read_text() for path in (ROOT / "docs").glob("findings*.md"))
    assert set(jsim.list_studies()) <= set(re.findall(r"`([\w-]+)`", pages))


def test_a_speed_up_is_that_of_the_sweep_beside_the_published_one(write):
    study = jsim.study(name=write('alloc = "jenga"\npublished = { 256 = 1.0, 1024 = 100 }'), jobs=1)
    expected = study.sweep.speedups.query("alloc == 'jenga'")
    for own, theirs in (("simulated", "speedup"), ("simulated_low", "speedup_low")):
        assert study.table[own].tolist() == pytest.approx(expected[theirs].tolist())
    assert study.table["off"].tolist() == pytest.approx((expected["speedup"] / [1, 100] - 1).tolist())
    assert study.table["verdict"][1] == "missed"


def test_figures_across_points_and_over_the_best_of_several(write):
    def figure(measure):
        return jsim.study(name=write(f'alloc = "jenga"\n{measure}'), jobs=1).table

    each = figure("")["simulated"]
    assert figure('across = "geomean"')["simulated"].item() == pytest.approx(math.sqrt(each.prod()))
    lowest = figure(f'across = "min"\nleast = {each.mean()}').iloc[0]
    assert (lowest["simulated"], lowest["verdict"]) == (each.min(), "missed at 1 of 2")
    over_best = figure('over = ["paged", "vllm"]')["simulated"]
    assert over_best.tolist() == pytest.approx(list(map(min, each, figure('over = "vllm"')["simulated"])))


def test_a_point_that_cannot_run_has_no_figure(write):
    path = write('alloc = "jenga"', SWEEP.replace("window = [256, 1024]", "kv_cache_scale = [0.001, 1]"))
    assert jsim.study(name=path, jobs=1).table["verdict"].tolist() == ["no figure", ""]


def test_what_an_allocator_cannot_serve_counts_against_it_and_voids_a_mean(write):
    sweep = SWEEP.replace('kv_cache_memory_bytes = "1GiB"', "window = 64\nmax_num_batched_tokens = 64")
    sweep = sweep.replace("window = [256, 1024]", 'kv_cache_memory_bytes = ["256MiB", "1GiB"]')

    def verdict(measure):
        return (
            jsim.study(name=write(f'alloc = "paged"\nover = "jenga"\n{measure}', sweep), jobs=1)
            .table["verdict"]
            .item()
        )

    assert verdict('across = "min"\nleast = 0.01') == "missed at 1 of 2"
    assert verdict('across = "geomean"\npublished = 1') == "only 1 of 2 points"
    assert verdict('where = { kv_cache_memory_bytes = "1GiB" }\nleast = 0.01') == "met"


def test_a_study_says_where_its_public_files_are_published(tmp_path):
    with pytest.raises(jsim.InputError, match=r"(?s)--data names.*github\.com/kvcache-ai/Mooncake"):
        jsim.study(name="real-traffic")
    with pytest.raises(jsim.InputError, match="lacks"):
        jsim.study(name="real-traffic", data=tmp_path)


@pytest.mark.parametrize(
    ("measure", "panel", "message"),
    [
        ('alloc = "gcd"', PANEL, "gcd"),
        ("where = { window = 5 }", PANEL, "value of window"),
        ('alloc = "jenga"\npublished = { 512 = 1.0 }', PANEL, "published row"),
        ('by = "window"', PANEL, "by goes with across"),
        ('metric = "wast"', PANEL, "waste"),
        ('metric = "gain_hits"\nover = "vllm"', PANEL, "takes no over"),
        ("", '[[panels]]\nkind = "ranges"', "needs a measure"),
        ('alloc = "jenga"\nacross = "nearest"', PANEL, "nearest needs"),
        ("", '[[panels]]\nkind = "pie"', "kind"),
        ("", '[[panels]]\nkind = "map"', "too few axes"),
        ("", PANEL + '[data]\n"/etc/x" = "here"', "plain name"),
    ],
)
def test_a_bad_study_file_is_refused(write, measure, panel, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.study(name=write(measure, panel=panel), jobs=1)


def test_the_command_lists_the_studies_and_prints_what_it_stores(write, tmp_path):
    assert "jenga-throughput" in CliRunner().invoke(app, ["study"]).stdout
    command = ["study", str(write("")), "--json", "--jobs=1", f"--out={tmp_path / 'out'}"]
    printed = json.loads(CliRunner().invoke(app, command).stdout)
    assert printed == json.loads((tmp_path / "out" / "study.json").read_text())
    assert len(jsim.load(tmp_path / "out").results) == 18
