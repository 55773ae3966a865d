"""A result's folder: only what jsim wrote is replaced, and no path names its user."""

import json
import shutil
import threading
from pathlib import Path

import pytest

import jsim
from jsim import InputError
from jsim.api import runs
from jsim.plots import folder as figures_folder
from jsim.results.folders import REPORT, move_in
from tests import ROOT

RELEASED = ROOT / "tests/data/format-1"
SMALL = {"workload": "fixed", "num_requests": 4, "input_len": 300, "output_len": 40}
SMALL_POOL = {"model": "gemma-3-12b", "kv_cache_memory_bytes": "1GiB", "max_model_len": 1024}
QUICKLY = {"format": "svg", "columns": 1}
WRITERS = {
    "run": lambda **more: jsim.run(**SMALL | SMALL_POOL | more, out="out"),
    "comparison": lambda **more: jsim.compare(
        **SMALL | SMALL_POOL | more, alloc=["paged", "jenga"], out="out"
    ),
    "sweep": lambda: jsim.sweep(**SMALL, alloc="paged", vary={"block_size": [16, 32]}, jobs=1, out="out"),
}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def refused_and_kept(write, message):
    earlier = contents()
    with pytest.raises(InputError, match=message):
        write()
    assert contents() == earlier


@pytest.mark.parametrize("saved", [lambda: jsim.trace_stats(**SMALL), lambda: jsim.run(**SMALL).summary])
@pytest.mark.parametrize("others", [[], ["requests.csv"], ["requests.csv", "timeline.csv", "pages.csv"]])
def test_json_that_a_user_saved_does_not_make_a_folder_jsims(saved, others):
    Path("out").mkdir()
    Path("out/summary.json").write_text(json.dumps(saved()))
    for name in others:
        Path("out", name).write_text("my own notes\n")
    refused_and_kept(WRITERS["run"], "no part of a jsim run")


@pytest.mark.usefixtures("unrendered")
@pytest.mark.parametrize(
    ("kind", "name"), [("run", "requests.csv"), ("comparison", "results.csv"), ("sweep", "speedups.csv")]
)
def test_a_file_that_was_edited_is_the_users(kind, name):
    WRITERS[kind]()
    with Path("out", name).open("a") as file:
        file.write("my own notes\n")
    refused_and_kept(WRITERS[kind], f"{name} has changed since jsim wrote it")
    Path("out", name).unlink()
    WRITERS[kind]()
    assert "notes" not in Path("out", name).read_text()


@pytest.mark.usefixtures("unrendered")
@pytest.mark.parametrize("kind", ["run", "comparison"])
def test_a_released_folder_is_replaced_only_if_it_is_as_written(kind):
    shutil.copytree(RELEASED / kind, "out")
    for ending in ("png", "pdf") * (kind == "comparison"):
        Path(f"out/comparison.{ending}").touch()
    requests = Path("out/requests.csv").read_text()
    for edited in (requests.replace("\n", ",my notes\n"), requests + "my notes\n"):
        Path("out/requests.csv").write_text(edited)
        refused_and_kept(WRITERS[kind], "no part of a jsim")
    Path("out/requests.csv").write_text(requests)
    assert str(WRITERS[kind]()) == str(jsim.load("out"))


@pytest.mark.usefixtures("unrendered")
@pytest.mark.parametrize("kind", ["run", "comparison"])
def test_a_folder_that_was_copied_without_its_hidden_files_is_still_jsims(kind):
    WRITERS[kind]()
    Path("out/.jsim.json").unlink()
    assert str(WRITERS[kind](input_len=500)) == str(jsim.load("out"))


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
@pytest.mark.parametrize(("kind", "figures"), [("run", None), ("run", "out"), ("comparison", "out/pictures")])
def test_a_new_result_takes_the_old_figures_away_but_not_the_users_files(kind, figures):
    WRITERS[kind](model="llama-3.2-1b", **{"alloc": "paged"} if figures == "out" else {})
    before = set(contents())
    folder = jsim.plot(folder="out", out=figures, **QUICKLY)[0].parent
    (folder / "mine.svg").write_text("mine")
    (folder / "notes.md").write_text("my caption")
    WRITERS[kind](input_len=500)
    assert set(contents()) - before == {folder / "mine.svg", folder / "notes.md"}


@pytest.mark.parametrize("whose", ["jsim's", "edited", "the user's"])
@pytest.mark.parametrize(
    "write",
    [
        lambda n: jsim.run(**SMALL, seed=n, out="out"),
        lambda n: jsim.sweep(**SMALL, alloc="paged", seeds=n, jobs=1, out="out"),
    ],
    ids=["run", "sweep"],
)
def test_a_new_result_takes_only_jsims_own_report_away(write, whose):
    write(1)
    if whose != "the user's":
        Path(REPORT).write_text("the first result")
        move_in([REPORT], Path(), Path("out"))
    if whose != "jsim's":
        Path("out", REPORT).write_text("mine")
    write(2)
    assert Path("out", REPORT).exists() == (whose != "jsim's")


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_a_new_result_leaves_the_figures_of_another():
    jsim.run(**SMALL, out="other")
    drawn = jsim.plot(folder="other", out="out/figures", **QUICKLY)
    WRITERS["run"]()
    assert all(path.exists() for path in drawn)


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_a_sweep_that_goes_on_takes_its_unfinished_figures_away():
    WRITERS["sweep"]()
    journal, manifest = Path("out/runs.jsonl"), Path("out/sweep.json")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    manifest.write_text(manifest.read_text().replace('"finished": 2', '"finished": 1'))
    jsim.plot(folder="out", **QUICKLY)
    WRITERS["sweep"]()
    assert not contents("out/figures")
    drawn = jsim.plot(folder="out", **QUICKLY)
    WRITERS["sweep"]()
    assert all(path.exists() for path in drawn)


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_a_plot_that_fails_keeps_the_pictures_that_it_would_outdate(monkeypatch):
    jsim.run(**SMALL, out="first")
    jsim.run(**SMALL | {"input_len": 900}, out="second")
    jsim.plot(folder="first", out="out", format="png", columns=1)

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(figures_folder, "move_in", full)
    refused_and_kept(lambda: jsim.plot(folder="second", out="out", **QUICKLY), "No space")


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_a_plot_keeps_a_table_that_was_edited():
    jsim.run(**SMALL, out="run")
    jsim.plot(folder="run", out="out", **QUICKLY)
    Path("out/table.tex").write_text("my table")
    refused_and_kept(lambda: jsim.plot(folder="run", out="out", **QUICKLY), "table.tex has changed")


@pytest.mark.parametrize("kind", WRITERS)
def test_a_folder_is_a_runs_from_before_it_begins(kind, monkeypatch):
    errors, simulate = [], runs.simulate

    def write():
        monkeypatch.setattr(runs, "simulate", simulate)
        with pytest.raises(InputError) as raised:
            WRITERS[kind]()
        errors.append(str(raised.value))

    def simulate_beside_another(*given):
        (other := threading.Thread(target=write)).start()
        other.join()
        return simulate(*given)

    monkeypatch.setattr(runs, "simulate", simulate_beside_another)
    assert jsim.run(**SMALL, out="out").summary == jsim.load("out").summary
    assert errors == ["another command is writing to out. Choose another --out."]


STUDY = """
question = "Does it run?"
trace = "trace.csv"
model = "model.toml"
gpu = "gpu.toml"
alloc = ["paged", "mine.py"]
[[measures]]
what = "mine over paged"
[[panels]]
kind = "timeline"
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Options that name each kind of file in a user's home, by its absolute path."""
    (home := tmp_path / "alice").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "trace.csv").write_text("arrival_s,input_len,output_len\n0,100,5\n1,200,9\n")
    (home / "study.toml").write_text(STUDY)
    sources = {
        "model.toml": "jsim/models/presets/gemma-2-2b.toml",
        "gpu.toml": "jsim/timing/profiles/l4.toml",
        "mine.py": "examples/partitions.py",
        "policy.py": "examples/shortest_first.py",
        "order.py": "examples/keep_hits.py",
    }
    for name, source in sources.items():
        shutil.copy(ROOT / source, home / name)
    allocs = [str(home / "mine.py"), f"jenga:evict={home / 'order.py'}"]
    return {
        "trace": home / "trace.csv",
        "model": home / "model.toml",
        "gpu": home / "gpu.toml",
        "scheduling_policy": f"{home / 'policy.py'}:seconds_per_token=0",
        "alloc": allocs,
    }


def sweep_over_traces(files, out):
    return jsim.sweep(**files | {"trace": None}, vary={"trace": [files["trace"].as_posix()]}, jobs=1, out=out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "out"),
    [
        (lambda files, out: jsim.run(**files | {"alloc": files["alloc"][0]}, out=out), "elsewhere/out"),
        (lambda files, out: jsim.compare(**files, out=out), "alice/runs/out"),
        (lambda files, out: jsim.sweep(**files, jobs=1, out=out), "elsewhere/out"),
        (sweep_over_traces, "alice/runs/out"),
        (lambda files, out: jsim.study(name=files["trace"].with_name("study.toml"), jobs=1, out=out), "out"),
    ],
    ids=["run", "compare", "sweep", "axis", "study"],
)
def test_a_folder_names_no_user_and_repeats_its_runs_from_anywhere(files, write, out, tmp_path, monkeypatch):
    write(files, out)
    jsim.plot(folder=out, **QUICKLY)
    assert [
        path for path, content in contents(out).items() if b"alice" in content or "alice" in path.name
    ] == []
    monkeypatch.chdir("/")
    loaded = jsim.load(tmp_path / out)
    for summary in [loaded.summary] if isinstance(loaded, jsim.Result) else loaded.summaries:
        assert jsim.run(**summary["config"]).summary["makespan_s"] == summary["makespan_s"]


def test_a_relative_path_through_the_users_home_is_not_stored(files):
    jsim.sweep(
        trace="alice/trace.csv", vary={"model": ["alice/model.toml"]}, alloc="paged", jobs=1, out="out"
    )
    assert [path for path, content in contents().items() if b"alice" in content] == []


def test_a_folder_moves_with_its_inputs(files, monkeypatch):
    monkeypatch.chdir("alice")
    first = jsim.sweep(trace="trace.csv", model="model.toml", alloc="mine.py", jobs=1, out="out")
    monkeypatch.chdir("..")
    Path("alice").rename("bob")
    assert (
        jsim.run(**jsim.load("bob/out").summaries[0]["config"]).summary["ttft_s"]
        == first.summaries[0]["ttft_s"]
    )
    assert (
        jsim.sweep(file="bob/out/sweep.toml", jobs=1).summaries[0]["ttft_s"] == first.summaries[0]["ttft_s"]
    )


def test_a_sweep_goes_on_under_the_names_that_it_was_given(files):
    whole = sweep_over_traces(files, "out")
    journal = Path("out/runs.jsonl")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    assert sweep_over_traces(files, "out").speedups.equals(whole.speedups)
    assert whole.speedups["alloc"].tolist() == files["alloc"]


@pytest.mark.parametrize(
    "command", [lambda: jsim.sweep(file="plan.toml"), lambda: jsim.study(name="plan.toml")]
)
def test_a_file_cannot_name_a_cluster(command):
    Path("plan.toml").write_text('cluster = "tcp://127.0.0.1:1"\n')
    with pytest.raises(InputError, match="a file cannot name a cluster"):
        command()


LONG = "x" * 5000


@pytest.mark.parametrize(
    "call",
    [
        *(
            lambda name=name: jsim.run(**{"num_requests": 1, name: LONG})
            for name in ("model", "gpu", "trace", "dataset", "out", "chrome_trace")
        ),
        lambda: jsim.run(num_requests=1, alloc=f"{LONG}.py"),
        lambda: jsim.run(**SMALL).save(LONG),
        lambda: jsim.sweep(trace=LONG),
        lambda: jsim.sweep(file=LONG),
        lambda: jsim.study(name="lcm", data=LONG),
        lambda: jsim.load(LONG),
        lambda: jsim.plot(folder=RELEASED / "run", out=LONG),
        lambda: jsim.write_trace(workload="fixed", out=LONG),
        lambda: jsim.fit_profile(tables=LONG, gpu="h100"),
    ],
)
def test_a_path_that_is_too_long_is_an_input_error(call):
    with pytest.raises(InputError, match="too long"):
        call()


def test_an_axis_whose_name_is_not_utf8_is_refused_before_any_run():
    shutil.copy(ROOT / "examples/partitions.py", "caf\udce9.py")
    with pytest.raises(InputError, match="not UTF-8"):
        jsim.sweep(**SMALL, alloc="caf\udce9.py", vary={"caf\udce9.py:lag": [0, 8]}, out="out")
    assert not Path("out").exists()
