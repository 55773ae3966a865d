"""The folders of `jsim size`, `jsim search` and `jsim capacity`."""

import json
import shutil
from itertools import permutations
from pathlib import Path

import pandas as pd
import pytest

import jsim
from jsim import InputError, plots
from jsim.api import capacities
from jsim.results.folders import KINDS
from tests import ROOT

SERVER = {"model": "llama-3.2-1b", "max_num_seqs": 2}
LOAD = {"workload": "fixed", "input_len": 64, "output_len": 4, "step_time": 0.01, "ttft_p99": 0.1, "jobs": 1}
CALLS = {
    "size": (jsim.size, SERVER | LOAD | {"num_requests": 40, "request_rate": 70, "vary": ["tp=1,3"]}),
    "search": (jsim.search, SERVER | LOAD | {"num_requests": 60, "alloc": "paged"}),
    "capacity": (jsim.capacity, SERVER | {"input_len": 1000, "alloc": ["paged", "reserve"]}),
}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def answers():
    return {name: call(**options) for name, (call, options) in CALLS.items()}


@pytest.mark.parametrize("name", CALLS)
def test_an_answer_opens_as_it_was_returned_and_its_options_repeat_it(name, answers):
    answer, (call, given) = answers[name], CALLS[name]
    call(**answer.options, **{"jobs": 1} if "jobs" in given else {}, out="out")
    loaded = jsim.load("out")
    assert type(loaded) is type(answer)
    assert (loaded.summaries, loaded.options, str(loaded)) == (answer.summaries, answer.options, str(answer))
    assert json.loads(Path(f"out/{name}.json").read_text())["summaries"] == answer.summaries
    assert pd.read_csv("out/results.csv").shape == answer.table.shape


def test_a_folder_names_no_user_and_no_secret_and_repeats_from_anywhere(tmp_path, monkeypatch):
    (home := tmp_path / "alice").mkdir()
    monkeypatch.setenv("HOME", str(home))
    model = Path(shutil.copy(ROOT / "jsim/models/presets/llama-3.2-1b.toml", home))
    gpu = Path(shutil.copy(ROOT / "jsim/timing/profiles/l4.toml", home))
    line = f"vllm serve {model} --max-num-seqs 2 --api-key hunter2"
    first = jsim.size(**LOAD, num_requests=20, request_rate=5, serve=line, vary={"gpu": [gpu]}, out="size")
    jsim.capacity(serve=line, gpu=gpu, out=tmp_path / "capacity")
    stored = "".join(path.read_text() for name in ("size", "capacity") for path in Path(name).iterdir())
    assert "alice" not in stored
    assert "hunter2" not in stored
    monkeypatch.chdir("/")
    loaded = jsim.load(tmp_path / "size")
    assert loaded.options["max_num_seqs"] == 2
    (again,), (run,) = jsim.size(**loaded.options, jobs=1).summaries, loaded.summaries
    assert again["summary"]["ttft_s"] == first.summaries[0]["summary"]["ttft_s"]
    assert jsim.run(**run["summary"]["config"]).summary["ttft_s"] == again["summary"]["ttft_s"]


@pytest.mark.parametrize(("held", "new"), list(permutations([x for x in KINDS if x.is_plotted], 2)))
def test_no_two_kinds_that_can_be_opened_share_a_folder(held, new):
    Path(held.mark).write_text('{"jsim_version": "1"}')
    with pytest.raises(InputError, match=f"holds a {held.what}"), new.reserved("."):
        pass


def test_a_sweep_does_not_begin_beside_an_answer(answers):
    answers["capacity"].save("out")
    with pytest.raises(InputError, match="holds a capacity count"):
        jsim.sweep(workload="fixed", alloc="paged", out="out")


def test_what_a_user_printed_is_neither_a_result_nor_replaced(answers, monkeypatch):
    Path("capacity.json").write_text(json.dumps(answers["capacity"].summaries))
    monkeypatch.setattr(capacities, "count_capacity", None)
    with pytest.raises(InputError, match="no part of a jsim capacity count"):
        jsim.capacity(out=".")
    answers["size"].save(".")
    assert isinstance(jsim.load("."), jsim.Sizing)


def test_neither_an_edited_table_nor_an_input_is_replaced(answers):
    answers["size"].save("out")
    with pytest.raises(InputError, match="an input"):
        jsim.size(ttft_p99=1, vary="trace=out/results.csv", out="out")
    Path("out/results.csv").write_text("mine")
    with pytest.raises(InputError, match="has changed since"):
        answers["size"].save("out")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("harm", [{"summaries": []}, {"summaries": [{"alloc": "paged"}]}, {"options": 3}])
def test_a_damaged_answer_is_an_input_error(name, harm, answers):
    answers[name].save("out")
    path = Path(f"out/{name}.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | harm))
    with pytest.raises(InputError, match="is damaged"):
        jsim.load("out")


@pytest.mark.parametrize(
    ("name", "draw", "column"),
    [
        ("size", plots.size_bars, "gpus"),
        ("search", plots.rate_bars, "request_rate"),
        ("capacity", plots.capacity_bars, "requests"),
    ],
)
def test_the_bars_are_the_answer(name, draw, column, answers):
    widths = [bar.get_width() for bar in draw(answers[name]).patches]
    assert widths == [each[column] or 0 for each in answers[name].summaries]
    with pytest.raises(InputError, match="this figure is of a"):
        draw(answers["search" if name == "size" else "size"])


@pytest.mark.usefixtures("unrendered")
def test_a_sizing_is_drawn_against_its_target_until_another_takes_its_place(answers):
    answers["size"].save("out")
    jsim.plot(folder="out", format="svg", columns=1)
    enough, short = pd.read_csv("out/figures/ttft_s_p99.csv").itertuples()
    assert enough.replicas == short.replicas + 1
    assert enough.ttft_s_p99 <= 0.1 < short.ttft_s_p99
    assert "No count is enough. tp 3" in Path("out/figures/notes.md").read_text()
    with pytest.raises(InputError, match="takes no --metric"):
        jsim.plot(folder="out", metric="waste")
    answers["size"].save("out")
    assert not list(Path("out/figures").glob("[!.]*"))


@pytest.mark.usefixtures("unrendered")
def test_a_sizing_without_any_count_is_drawn_too():
    jsim.size(**SERVER | LOAD | {"ttft_p99": 0.001}, num_requests=10, request_rate=1, out="out")
    jsim.plot(folder="out", format="svg", columns=1)
    assert Path("out/figures/table.md").read_text().splitlines()[-1].startswith("| - | - |")
