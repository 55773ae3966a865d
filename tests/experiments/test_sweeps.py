"""Axes, pairing and intervals, the folder, and resuming."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import jsim
from jsim import plots
from jsim.allocators.jenga import Jenga
from jsim.allocators.paged import Paged
from jsim.allocators.registry import ALLOCATORS, AllocatorSpec
from jsim.cli import app
from jsim.experiments.sweep import run as sweeping
from jsim.traces import reader

SMALL = {"num_requests": 8, "input_len": 3000, "kv_cache_memory_bytes": "1GiB", "jobs": 1}
PAIR = {"alloc": ["paged", "jenga"], **SMALL}
TRACE = "arrived_at,num_prefill_tokens,num_decode_tokens\n0,100,5\n1,200,7\n"


@pytest.fixture
def simulations(monkeypatch):
    """The allocator of each run that this process makes."""
    made, simulate = [], sweeping.contend
    monkeypatch.setattr(
        sweeping, "contend", lambda *given, **more: made.append(given[1]) or simulate(*given, **more)
    )
    return made


def test_each_row_is_the_run_that_its_options_give_and_speed_ups_are_paired():
    sweep = jsim.sweep(vary={"window": ["1K", 256]}, seeds=3, seed=5, **PAIR)
    rows = sweep.results.set_index(["window", "alloc", "seed"])
    assert list(rows.index) == [(w, a, s) for w in (1024, 256) for a in ("paged", "jenga") for s in (5, 6, 7)]
    plain = {key: value for key, value in SMALL.items() if key != "jobs"}
    assert (
        rows.loc[(256, "jenga", 6), "waste"]
        == jsim.run(window=256, alloc="jenga", seed=6, **plain).summary["waste"]
    )

    rates = rows["requests_per_s"].sort_index()
    ratios = rates[256, "jenga"] / rates[256, "paged"]
    logs = stats.ttest_1samp(np.log(ratios), 0).confidence_interval(0.95)
    told = sweep.speedups.set_index(["window", "alloc"]).loc[256, "jenga"]
    assert told[["speedup", "speedup_low", "speedup_high"]].tolist() == pytest.approx(
        [stats.gmean(ratios), *np.exp(logs)]
    )
    assert told["speedup_low"] < told["speedup"]


def test_one_seed_has_no_interval_and_seeds_that_change_nothing_are_pointed_out():
    assert jsim.sweep(**PAIR).speedups["speedup_low"].isna().all()
    assert "The seeds changed nothing" in str(jsim.sweep(workload="fixed", seeds=2, **PAIR))
    assert "The seeds changed nothing" not in str(jsim.sweep(seeds=2, **PAIR))


def test_an_allocators_setting_is_varied_where_it_applies_and_the_others_run_once(simulations):
    sweep = jsim.sweep(
        vary=["lag=0,64", "jenga:reclaim=false,true"], alloc=["paged", "gcd", "jenga"], **SMALL
    )
    assert (len(sweep.results), [simulations.count(name) for name in ("paged", "gcd", "jenga")]) == (
        12,
        [1, 2, 4],
    )
    assert sweep.results["settings"].tolist()[-3:] == ["paged", "gcd:lag=64", "jenga:lag=64,reclaim=true"]


def test_matched_policies_follow_the_axis():
    sweep = jsim.sweep(vary="lag=0,64", alloc=["vllm", "jenga"], matched=True, **SMALL)
    assert [each["allocator"]["options"]["lag"] for each in sweep.summaries] == [0, 0, 64, 64]


@pytest.mark.parametrize(
    ("vary", "column", "values"),
    [
        ("tp=1,2", "tensor_parallel_size", [1, 2]),
        ("--enable-prefix-caching=True,false", "enable_prefix_caching", [True, False]),
        ("request-rate=0.5, default", "request_rate", [0.5, None]),
        ("arxivqa:questions=default,2", "arxivqa:questions", [None, 2]),
        ("gpu=h100,a100", "gpu", ["h100", "a100"]),
        (
            'workload=fixed,"arxivqa:questions=2,question_len=9"',
            "workload",
            ["fixed", "arxivqa:questions=2,question_len=9"],
        ),
        ("arxivqa:questions=1,4", "arxivqa:questions", [1, 4]),
        ({"block_size": np.array([8, 32])}, "block_size", [8, 32]),
    ],
)
def test_any_option_is_an_axis(vary, column, values):
    sweep = jsim.sweep(vary=vary, alloc="jenga", **SMALL)
    assert sweep.axes == {column: values}
    assert sweep.results["error"].isna().all()
    assert len(sweep.results[["makespan_s", "waste"]].drop_duplicates()) == 2


def test_an_option_may_need_one_that_is_varied():
    configs = [
        each["config"] for each in jsim.sweep(vary="request-rate=1,2", burstiness=0.5, **PAIR).summaries
    ]
    assert {(each["request_rate"], each["burstiness"]) for each in configs} == {(1, 0.5), (2, 0.5)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": "windwo=1,2"}, "Did you mean 'window'"),
        ({"vary": "window"}, "NAME=V1,V2"),
        ({"vary": "window=1K,big"}, "'big' is not a size"),
        ({"vary": "window=1K,,2K"}, "empty value"),
        ({"vary": "window=1K,1024"}, "a value twice"),
        ({"vary": "window=1,024"}, "thousands marks"),
        ({"vary": ["tp=1", "tensor-parallel-size=2"]}, "twice"),
        ({"vary": "image-share=0.5,2"}, "from 0 to 1"),
        ({"vary": "request-rate=1,nan"}, "must be a number"),
        ({"vary": "model=ministral-8b,minstral"}, "unknown model"),
        ({"vary": "gpu=h100,h900"}, "unknown GPU"),
        ({"vary": "scheduling-policy=fcfs,missing.py"}, "cannot read missing.py"),
        ({"vary": "quantization=fp8,fp9"}, "fp9"),
        ({"vary": "workload=fixed,chat"}, "unknown workload"),
        ({"vary": "lag=0,soon"}, "jenga:lag must be"),
        ({"vary": "evict=lru,fifo"}, "unknown eviction order"),
        ({"vary": "jenga:page=2MB"}, "unknown jenga option"),
        ({"vary": "gcd:lag=0"}, "neither a workload nor"),
        ({"vary": "sharegpt:think_time=1,2"}, "the workload is arxivqa"),
        ({"vary": "jenga:lag=0,8", "matched": True}, "Vary lag, not"),
        ({"vary": "seed=1,2"}, "--seeds"),
        ({"vary": "input-len=10,20"}, "both given and varied"),
        ({"vary": "lag=0,1", "alloc": "jenga:lag=5"}, "two places"),
        ({"vary": "burstiness=0.5,2"}, "goes with --request-rate"),
        ({"vary": "window=1K,2K", "model": "llama-3.1-8b"}, "nothing to change"),
        ({"vary": {"window": range(1, 400), "block_size": range(1, 400)}}, "the limit is 100,000"),
        ({"cluster": "inproc://none"}, "cannot be used with"),
    ],
)
def test_bad_input_is_refused_before_the_first_run(options, message, simulations, tmp_path):
    with pytest.raises(jsim.InputError, match=message):
        jsim.sweep(**PAIR | options, out=tmp_path / "out")
    assert not simulations
    assert not (tmp_path / "out").exists()


def test_a_point_that_cannot_run_is_a_row_with_its_reason():
    sweep = jsim.sweep(
        vary="model=llama-3.1-70b,llama-3.1-8b",
        alloc=["reserve", "jenga"],
        workload="fixed",
        num_requests=2,
        gpu="l4",
        jobs=1,
    )
    errors = sweep.results["error"].fillna("").tolist()
    assert ["for its weights" in each for each in errors] == [True, True, False, False]
    assert errors[2].startswith("reserve needs")
    assert math.isnan(sweep.results["speedup"].astype(float)[3]), "its baseline did not run"
    assert "2 could not run" in str(sweep)


def test_turning_requests_away_is_no_speed_up():
    sweep = jsim.sweep(
        **PAIR | {"window": 64, "kv_cache_memory_bytes": "450MiB", "max_num_batched_tokens": 256}
    )
    paged, jenga = sweep.summaries
    assert paged["rejected"] > jenga["rejected"]
    assert jenga["speedup"] is None
    assert sweep.speedups["requests_per_s"].isna().tolist() == [True, False]
    assert "rejects 4" in str(sweep)


def test_a_point_that_rejected_the_long_requests_is_on_no_line_with_one_that_served_them(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("input_len,output_len\n" + "100,5\n3000,5\n" * 4)
    sweep = jsim.sweep(trace=trace, alloc=["paged", "jenga"], vary={"max_model_len": [1000, 4000]}, jobs=1)
    assert sweep.results["comparable"].tolist() == [False, False, True, True]
    for metric in ("requests_per_s", "speedup"):
        drawn = plots.data_of(plots.metric_lines(sweep, metric))
        assert drawn[metric].isna().tolist() == [True, True, False, False]
    all_alike = jsim.sweep(
        trace=trace, alloc="paged", max_model_len=1000, vary={"block_size": [8, 16]}, jobs=1
    )
    assert all_alike.speedups["requests_per_s"].notna().all()
    (other := tmp_path / "other.csv").write_text("input_len,output_len\n100,5\n")
    apart = jsim.sweep(alloc="paged", max_model_len=1000, vary={"trace": [str(trace), str(other)]}, jobs=1)
    assert apart.results["comparable"].all(), "as the other trace never had those requests"


@pytest.mark.parametrize("command", [partial(jsim.sweep, seeds=4, jobs=1), jsim.compare])
def test_a_finished_run_is_freed_before_the_next(command, monkeypatch):
    allocators, alive, build = weakref.WeakSet(), [], AllocatorSpec.build

    def counting(spec, setup):
        alive.append(len(allocators))
        allocators.add(allocator := build(spec, setup))
        return allocator

    monkeypatch.setattr(AllocatorSpec, "build", counting)
    command(
        workload="fixed", num_requests=4, model="gemma-2-2b", alloc=["jenga", "reserve:length=known", "slab"]
    )
    assert len(alive) >= 3
    assert not any(alive)


def test_a_failed_seed_leaves_no_mean_and_a_fault_is_tried_again(tmp_path, monkeypatch):
    simulate, faults = sweeping.contend, iter([False, True])

    def flaky(*given, **more):
        if next(faults, False):
            raise OSError("Too many open files")
        return simulate(*given, **more)

    monkeypatch.setattr(sweeping, "contend", flaky)
    sweep = jsim.sweep(seeds=3, out=tmp_path, **PAIR)
    assert sweep.results["error"].dropna().str.match(
        r"OSError: Too many .*test_sweeps.py, line"
    ).tolist() == [True]
    assert sweep.speedups[["speedup", "waste"]].isna().values.tolist() == [[False, False], [True, True]]
    assert "No means" in str(sweep)

    again = jsim.sweep(seeds=3, out=tmp_path, **PAIR)
    assert (again.manifest["finished"], again.speedups["seeds"].tolist()) == (6, [3, 3])
    assert jsim.load(tmp_path).summaries == again.summaries


def test_a_change_to_a_registered_plug_in_is_noticed(tmp_path, monkeypatch):
    for base in (Paged, Jenga):
        monkeypatch.setitem(ALLOCATORS._classes, "mine", type("Mine", (base,), {"__module__": "notebook"}))
        with pytest.raises(jsim.InputError, match="Mine has changed") if base is Jenga else nullcontext():
            jsim.sweep(alloc="mine", out=tmp_path, **SMALL)


def test_repeating_a_saved_sweep_warns_of_a_changed_input_and_a_flag_displaces_its_rival(tmp_path, caplog):
    (trace := tmp_path / "trace.csv").write_text(TRACE)
    jsim.sweep(trace=trace, alloc="jenga", out=tmp_path / "out")
    jsim.sweep(file=tmp_path / "out/sweep.toml")
    assert "is not what" not in caplog.text
    trace.write_text(TRACE + "2,5,5\n")
    jsim.sweep(file=tmp_path / "out/sweep.toml")
    assert "trace.csv is not what" in caplog.text
    assert jsim.sweep(file=tmp_path / "out/sweep.toml", workload="fixed").summaries[0]["completed"] == 4000


def test_a_trace_is_read_once(tmp_path, monkeypatch):
    (trace := tmp_path / "trace.csv").write_text(TRACE)
    reads, read = [], reader.read_trace
    monkeypatch.setattr(reader, "read_trace", lambda *given: reads.append(1) or read(*given))
    sweep = jsim.sweep(trace=trace, vary="time-scale=1,3", seeds=2, alloc="jenga", jobs=1)
    assert (len(reads), [round(each["source"]["span_s"]) for each in sweep.summaries]) == (1, [1, 1, 3, 3])


def test_the_folder_is_plain_data_and_opens_again(tmp_path):
    sweep = jsim.sweep(vary="window=256,1K", seeds=2, out=tmp_path, **PAIR)
    assert {path.suffix for path in tmp_path.glob("[!.]*")} == {".csv", ".json", ".jsonl", ".toml"}
    manifest = json.loads((tmp_path / "sweep.json").read_text())
    assert (manifest["format_version"], manifest["runs"], manifest["finished"]) == (2, 8, 8)
    written = pd.read_csv(tmp_path / "results.csv")
    assert written["ttft_s_p50"].tolist() == pytest.approx(sweep.results["ttft_s_p50"].tolist())
    assert jsim.load(tmp_path).summaries == sweep.summaries


def test_resuming_repeats_nothing_and_survives_a_torn_line(tmp_path, simulations):
    options = {"vary": "window=256,1K", "seeds": 2, "out": tmp_path, **PAIR}
    jsim.sweep(**options)
    whole, lines = (
        (tmp_path / "results.csv").read_bytes(),
        (tmp_path / "runs.jsonl").read_text().splitlines(True),
    )
    jsim.sweep(**options)
    assert len(simulations) == 8

    (tmp_path / "runs.jsonl").write_text("".join(lines[:5]) + lines[5][:100])
    with pytest.raises(jsim.InputError, match="cut short"):
        jsim.load(tmp_path)
    jsim.sweep(**options)
    assert len(simulations) == 8 + 3
    assert (tmp_path / "results.csv").read_bytes() == whole


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_the_same_command_goes_on_after_ctrl_c_or_a_kill(tmp_path, stop):
    flags = ["--alloc=paged", "--alloc=jenga", "--num-requests=16", "--vary=window=1K,2K,4K,8K", "--seeds=4"]
    command, journal = (
        [sys.executable, "-m", "jsim", "sweep", *flags, "--jobs=2", f"--out={tmp_path}"],
        tmp_path / "runs.jsonl",
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(command, start_new_session=True, preexec_fn=heed_ctrl_c, **pipes) as first:
        while not (journal.exists() and journal.read_text().count("\n") >= 3):
            assert first.poll() is None
            time.sleep(0.01)
        if stop == "SIGINT":  # a terminal sends it to the workers too
            os.killpg(first.pid, signal.SIGINT)
        else:
            first.kill()
        assert "Traceback" not in first.communicate(timeout=60)[1], "and no worker lives on to hold the pipes"
    before = journal.read_text()
    assert 3 <= before.count("\n") < 32

    assert "of the 32 runs already" in subprocess.run(command, check=True, **pipes).stderr
    assert journal.read_text().startswith(before[: before.rfind("\n")])
    assert journal.read_text().count("\n") == len(pd.read_csv(tmp_path / "results.csv")) == 32


def test_a_different_sweep_never_touches_the_folder(tmp_path, monkeypatch):
    trace, model, plugin, out = (tmp_path / name for name in ("trace.csv", "model.toml", "mine.py", "out"))
    trace.write_text(TRACE)
    shutil.copy("jsim/models/presets/llama-3.2-1b.toml", model)
    shutil.copy("examples/partitions.py", plugin)
    options = {
        "trace": trace,
        "model": model,
        "alloc": str(plugin),
        "vary": "block-size=8,16",
        "out": out,
        "jobs": 1,
    }
    jsim.sweep(**options)
    before = {path: path.read_bytes() for path in out.iterdir()}

    def refused(why, **changes):
        with pytest.raises(jsim.InputError, match=f"holds another sweep: .*{why}"):
            jsim.sweep(**options | changes)
        assert {path: path.read_bytes() for path in out.iterdir()} == before

    refused("seed was 0, and is now 1", seed=1)
    refused("the axis block_size", vary="block-size=8,32")
    refused("max_num_seqs was null", max_num_seqs=4)
    for path, old, new in ((trace, "200", "201"), (model, "= 8192", "= 4096"), (plugin, "import", "import ")):
        path.write_text((text := path.read_text()).replace(old, new))
        refused(f"{path.name} has changed")
        path.write_text(text)
    for name, value, why in (
        ("jsim.results.json_files.__version__", "9", "jsim_version was"),
        ("jsim.experiments.sweep.folder.code_digest", str, "code has changed"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(name, value)
            refused(why)
    assert len(jsim.sweep(**options).results) == 2


def test_a_file_that_changes_while_the_sweep_runs_stops_it(tmp_path, monkeypatch):
    shutil.copy("jsim/models/presets/ministral-8b.toml", model := tmp_path / "model.toml")
    simulate = sweeping.contend
    monkeypatch.setattr(
        sweeping,
        "contend",
        lambda *given, **more: model.write_text(model.read_text() + "\n") and simulate(*given, **more),
    )
    with pytest.raises(jsim.InputError, match="changed while the sweep ran"):
        jsim.sweep(model=model, seeds=2, out=tmp_path / "out", **PAIR)
    assert jsim.load(tmp_path / "out").manifest["finished"] == 2


def test_other_peoples_files_and_another_running_sweep_are_left_alone(tmp_path, monkeypatch):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(jsim.InputError, match=r"results\.csv exists"):
        jsim.sweep(out=tmp_path, **PAIR)
    assert (tmp_path / "results.csv").read_text() == "mine"

    def meanwhile(*_, **__):
        with ThreadPoolExecutor() as other:
            other.submit(jsim.sweep, out=tmp_path / "out", **PAIR).result()

    monkeypatch.setattr(sweeping, "contend", meanwhile)
    with pytest.raises(jsim.InputError, match="another command is writing"):
        jsim.sweep(out=tmp_path / "out", **PAIR)
    with pytest.raises(jsim.InputError, match="holds a sweep"):
        jsim.run(out=tmp_path / "out")


def test_a_toml_file_is_overridden_by_flags_and_the_saved_one_repeats_the_sweep(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "trace.csv").write_text(TRACE)
    shutil.copy("examples/keep_hits.py", project)
    (project / "plan.toml").write_bytes(
        b'\xef\xbb\xbftrace = "trace.csv"\r\n'
        b'alloc = ["paged", "jenga:evict=keep_hits.py"]\r\nblock-size = 32\r\n'
        b'out = "out"\r\n[vary]\r\njenga.lag = [0, 8]\r\nmax_num_seqs = [1, 2]\r\ngpu = ["l40s"]\r\n'
    )
    monkeypatch.chdir(tmp_path)
    flags = ["--block-size=16", "--max-num-seqs=3", "--vary=gpu=h100,a100", "--jobs=1", "--json"]
    rows = json.loads(CliRunner().invoke(app, ["sweep", "project/plan.toml", *flags]).stdout)
    assert {(each["config"]["block_size"], each["config"]["max_num_seqs"]) for each in rows} == {(16, 3)}
    assert rows[-1]["point"] == {"jenga:lag": 8, "gpu": "a100"}

    monkeypatch.chdir(shutil.move(project, tmp_path / "moved") / "out")
    again = jsim.sweep(file="sweep.toml", jobs=1).summaries
    assert [each["makespan_s"] for each in again] == [each["makespan_s"] for each in rows]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("windwo = 3", "Did you mean 'window'"),
        ("seeds = 0", "plan.toml: --seeds must be"),
        ("vary = 3", "must be a table"),
        ("format_version = 2", "Upgrade jsim"),
        ("[vary]\nwindow = []", "empty value"),
        ("[vary]\nwindow = [[1]]", "not a list"),
        ("[vary]\nlag = [2026-01-01]", "must be"),
    ],
)
def test_a_bad_toml_file_is_refused(tmp_path, text, message):
    (path := tmp_path / "plan.toml").write_text(text)
    with pytest.raises(jsim.InputError, match=message):
        jsim.sweep(file=path)


def test_a_name_is_not_run_as_a_formula(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("=1+1.csv", "plain.csv"):
        Path(name).write_text(TRACE)
    jsim.sweep(vary="trace==1+1.csv,plain.csv", alloc="jenga", out="out", jobs=1)
    for table in ("results", "speedups"):
        assert pd.read_csv(f"out/{table}.csv")["trace"].tolist() == ["'=1+1.csv", "plain.csv"]
    assert jsim.load("out").axes["trace"][0] == "=1+1.csv"
