"""jsim's own trace format, and `jsim trace`."""

import json
import subprocess
import sys

import pytest

import jsim
from jsim.traces.columns import Hints
from jsim.traces.reader import read_trace
from tests import DATA

VERSION_1 = DATA / "trace_v1.jsonl"
HEADER = '{"jsim_trace": 1}\n'


@pytest.mark.parametrize("name", ["made.jsonl", "made.jsonl.gz"])
def test_a_saved_workload_gives_the_same_run_and_the_same_bytes(tmp_path, name):
    options = {"workload": "sharegpt+mmmupro:repeat=0.5+mmlupro", "num_requests": 60, "request_rate": 5}
    path, again = tmp_path / name, tmp_path / "again" / name
    stats = jsim.write_trace(**options, out=path)
    jsim.write_trace(**options, out=again)
    assert path.read_bytes() == again.read_bytes()
    assert jsim.trace_stats(trace=path) | {"source": 0} == stats | {"source": 0}
    direct, replayed = jsim.run(**options), jsim.run(trace=path, model="llama-3.2-11b-vision")
    assert replayed.requests.equals(direct.requests)
    assert replayed.summary["source"]["stand_in"]
    assert (
        "counted for llama-3.2-11b-vision" in jsim.run(trace=path, model="gemma-3-12b").summary["warnings"][0]
    )


def test_a_file_of_version_1_keeps_its_meaning():
    requests = jsim.run(trace=VERSION_1, model="gemma-3-12b", block_size=1, step_time=1).requests
    assert requests["arrival_s"].tolist() == [0, 0.5, 7, 20]
    assert requests["cached_tokens"].tolist() == [0, 30, 44, 0]
    assert requests["image_tokens"].tolist() == [0, 0, 0, 256]


def test_priorities_are_saved_and_outlast_new_times(tmp_path):
    (tmp_path / "in.csv").write_text("isl,osl,priority\n9,1,-2\n9,1,0\n9,1,7\n")
    jsim.write_trace(trace=tmp_path / "in.csv", request_rate=5, out=tmp_path / "out")
    assert read_trace(tmp_path / "out", Hints()).trace.priority.tolist() == [-2, 0, 7]
    assert (tmp_path / "out").read_text().count('"priority"') == 2


def test_a_name_counts_only_after_the_same_pieces(tmp_path):
    rows = [{"input_len": 9, "output_len": 1, "prefix": [["a", length], ["b", 2]]} for length in (5, 3)]
    (path := tmp_path / "t").write_text(HEADER + "\n".join(map(json.dumps, rows)))
    assert jsim.trace_stats(trace=path)["ideal_hit_tokens"] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"jsim_trace": 3}', "line 1: .* Upgrade jsim"),
        ('{"jsim_trace": 1, "requests": 2}\n{"input_len": 1, "output_len": 1}', "ends after 1 requests"),
        (HEADER + '{"input_len": -1, "output_len": 1}', "line 2: input_len must be"),
        (HEADER + '{"input_len": 1, "output_len": 1, "after": 0}', "an earlier request"),
        (HEADER + '{"input_len": 1, "output_len": 1, "arrival_s": 0}', "Did you mean 'arrival_ns'"),
        (HEADER + '{"input_len": 5, "output_len": 1, "images": [5]}', "leave some"),
        (HEADER + '{"input_len": 5, "output_len": 1, "prefix": [[1, 7]]}', "within the request's tokens"),
    ],
)
def test_a_bad_file(tmp_path, text, message):
    (path := tmp_path / "t").write_text(text)
    with pytest.raises(jsim.InputError, match=message):
        jsim.trace_stats(trace=path)


def test_only_an_earlier_trace_is_replaced(tmp_path):
    (mine := tmp_path / "mine.csv").write_text("isl,osl\n1,2\n")
    for _ in range(2):
        jsim.write_trace(trace=mine, out=tmp_path / "out")
    for options in ({"workload": "fixed", "out": mine}, {"trace": tmp_path / "out", "out": tmp_path / "out"}):
        with pytest.raises(jsim.InputError, match="Choose another --out"):
            jsim.write_trace(**options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.csv", "out"]
    assert mine.read_text() == "isl,osl\n1,2\n"


def test_the_commands(tmp_path):
    def command(*args):
        done = subprocess.run(
            [sys.executable, "-m", "jsim", "trace", *args], capture_output=True, text=True, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        return done

    command("make", "--workload", "mmlupro", "--num-requests", "3", "--out", "a.jsonl")
    stats = jsim.trace_stats(trace=tmp_path / "a.jsonl")
    assert (stats["requests"], stats["source"]["stand_in"]) == (3, True)
    (tmp_path / "b.csv").write_text("arrival_ms,isl,osl\n0,10,2\n500,30,4\n")
    converted = command("convert", "b.csv", "--out", "b.jsonl")
    assert (
        converted.stderr
        == "Note: b.csv is read as table: prompts from isl, outputs from osl, arrival_ms in milliseconds.\n"
    )
    stats = json.loads(command("stats", "b.jsonl", "--json").stdout)
    assert [stats[key] for key in ("requests", "input_tokens", "output_tokens", "span_s")] == [2, 40, 6, 0.5]
