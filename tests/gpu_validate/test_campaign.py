"""The campaign: its stages, how a host runs them, and what is concluded from their folders."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import jsim
from jsim.cli import app, harness
from jsim.gpu_validate.calibration.names import KINDS
from jsim.gpu_validate.campaign import conclusion, host, stages
from jsim.gpu_validate.campaign.host import Host
from jsim.gpu_validate.campaign.stages import STAGES, Job, Stage, stages_for
from jsim.timing.profile_file import load_profile

H200 = Path("benchmarks/data/h200")

# It takes the place of the trial and of `jsim`. A job's first word says what it does.
ACTOR = """
import os, pathlib, signal, sys, time
if len(sys.argv) == 3:
    uploads = "JSIM_NO_GRAPH_UPLOAD" not in os.environ
    broken = os.environ["BROKEN"].split()
    if ("flash" in broken and sys.argv[2] == "auto") or ("upload" in broken and uploads):
        os.kill(os.getpid(), signal.SIGSEGV)
    sys.exit(print("passed:", sys.argv[2].replace("auto", "flash4"), "\\na library's last words"))
if sys.argv[2] == "crash" or (sys.argv[2] == "crash-flash" and "flash4" in sys.argv):
    sys.exit("an illegal memory access")
if sys.argv[2] == "hang":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    time.sleep(60)
print("Warning: a case failed")
print("upload" * ("JSIM_NO_GRAPH_UPLOAD" not in os.environ))
"""


def options_of(job):
    verb, *words = job.command.split()
    context = get_command(getattr(harness, verb)()).make_context("jsim", words)
    return {name: value for name, value in context.params.items() if value}


def test_a_stage_fits_a_command_and_all_fit_a_visit():
    assert max(stage.seconds for stage in STAGES) + 2 * host._GRACE_S <= 8 * 60
    assert sum(stage.seconds for stage in STAGES) <= 26 * 60, "a host takes minutes to start"


def test_what_decides_between_allocators_is_timed_first_and_nothing_twice():
    kinds = [kind for job in STAGES[0].jobs for kind in options_of(job)["only"]]
    assert set(options_of(STAGES[1].jobs[-1])["only"]) < set(kinds)
    assert sorted(kinds) == sorted(set(KINDS) - {"mamba", "gdn"})
    placement = {"page_size", "page_first", "split", "slab_tables", "contiguous", "mapping", "state_copy"}
    assert set(kinds[: len(placement)]) == placement


def test_each_replay_has_time_to_finish_and_a_rehearsal():
    """At the worst that an H200 showed with the Triton kernel: 65 ms of the harness's work for a step."""
    models = set()
    for stage, rehearsal in zip(STAGES[2:], stages_for("cpu")[2:], strict=True):
        for job, tiny in zip(stage.jobs, rehearsal.jobs, strict=True):
            case = {name: value for name, value in options_of(job).items() if name != "backend"}
            summary = jsim.run(**case).summary
            assert (
                1.25 * summary["makespan_s"] + 0.065 * summary["steps"] + host._START_AND_END_S < job.seconds
            )
            assert options_of(tiny)["alloc"] == case["alloc"]
            assert options_of(tiny).get("model", "tiny").startswith("tiny")
            models.add(summary["model"]["name"])
    assert models == set(stages.REPLAYED_MODELS), "flash-attn is compiled for these"
    assert STAGES[2].jobs[0].command.removeprefix("validate") in Path("README.md").read_text()


@pytest.fixture
def act(tmp_path, monkeypatch):
    (tmp_path / "actor.py").write_text(ACTOR)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(host, "_JSIM", "actor")
    monkeypatch.setattr(host, "_TRIAL", "actor")
    monkeypatch.setattr(host, "_GRACE_S", 0.2)

    def run(*jobs, broken="", seconds=60):
        monkeypatch.setenv("BROKEN", broken)
        told, folder = [], tmp_path / "out"
        Host(folder, "cuda", "auto", told.append).run(Stage(1, "all", seconds, jobs), seconds)
        return {path.parent.name: json.loads(path.read_text()) for path in folder.glob("*/job.json")}, told

    return run


def test_a_job_that_crashes_or_hangs_fails_alone(act):
    jobs, told = act(Job("a", "hang", 1), Job("b", "crash", 60), Job("c", "work", 60))
    outcomes = [jobs[name]["outcome"] for name in ("1a-a", "1b-b", "1c-c")]
    assert outcomes == ["out of time", "failed with status 1", "done"]
    assert any(words.startswith("1b-b:") and words.endswith("an illegal memory access") for words in told)
    assert told[-1].endswith("Warning: a case failed")


def test_a_job_that_fails_under_flash_is_run_again_on_triton(act):
    jobs, told = act(Job("a", "crash-flash", 1), seconds=600)
    assert (jobs["1a-a"]["outcome"], jobs["1a-a-triton"]["outcome"]) == ("failed with status 1", "done")
    assert "Attention runs on flash4." in told


@pytest.mark.parametrize(
    ("broken", "backend", "uploads"),
    [
        ("", "flash4", True),
        ("flash", "triton", True),
        ("upload", "flash4", False),
        ("flash upload", "triton", False),
    ],
)
def test_untried_code_that_kills_its_trial_is_left_out_of_the_stage(act, tmp_path, broken, backend, uploads):
    jobs, _ = act(Job("a", "work", 1), Job("b", "work", 1, needs_flash=True), broken=broken)
    assert f"--backend {backend} " in jobs["1a-a"]["command"]
    assert ("upload" in (tmp_path / "out/1a-a/log.txt").read_text()) == uploads
    assert jobs["1b-b"]["outcome"] == ("done" if backend == "flash4" else "not needed")


def test_a_second_run_repeats_only_a_job_that_failed_with_nothing_measured(act, tmp_path):
    act(Job("a", "work", 1), Job("b", "crash", 1))
    (rows := tmp_path / "out/1a-a/rows.csv").write_text("measured")
    jobs, told = act(Job("a", "crash", 1), Job("b", "work", 1))
    assert (rows.read_text(), jobs["1a-a"]["outcome"], jobs["1b-b"]["outcome"]) == (
        "measured",
        "done",
        "done",
    )
    assert not any("1a-a" in words for words in told)


def test_one_command_runs_the_stages_and_writes_a_profile(tmp_path, monkeypatch):
    jobs = (
        Job("norms", "calibrate --only elementwise", 1),
        Job("typo", "calibrate --only elementwize", 1),
        Job("jenga", "validate --num-requests 3 --request-rate 500", 1),
    )
    monkeypatch.setattr(stages, "stages_for", lambda _: (Stage(1, "a few", 1, jobs),))
    result = CliRunner().invoke(app, ["gpu", "campaign", "--device", "cpu", "--out", str(tmp_path)])

    assert result.exit_code == 1
    assert "These jobs failed, and their folders have their logs: 1b-typo." in " ".join(result.stdout.split())
    assert "Did you mean 'elementwise'" in (tmp_path / "1b-typo/log.txt").read_text()
    assert load_profile(str(tmp_path / "profile.toml")).term("elementwise").basis == "measured"
    assert not (tmp_path / "server.toml").exists(), "a CPU says nothing of a server"
    before, after = (pd.read_csv(tmp_path / each / "1c-jenga/steps.csv") for each in (".", "replays"))
    assert before.drop(columns="predicted_s").equals(after.drop(columns="predicted_s"))
    assert (before["predicted_s"] != after["predicted_s"]).all()

    (tmp_path / "profile.toml").write_text("mine")
    with pytest.raises(jsim.InputError, match="has changed since jsim wrote it"):
        conclusion.conclude(tmp_path)


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "profile.toml").write_text("mine")
    with pytest.raises(jsim.InputError, match="is no campaign's"):
        jsim.run_gpu_campaign(device="cpu", out=tmp_path)


def copy_of(job, to, *changes):
    shutil.copytree(H200 / job, to)
    for path in to.glob("*.json"):
        text = path.read_text()
        for old, new in changes:
            text = text.replace(old, new)
        path.write_text(text)


@pytest.mark.usefixtures("unrendered")
def test_each_back_end_has_its_own_curves_and_predicts_its_own_replays(tmp_path):
    copy_of("1-calibration", tmp_path / "1-flash", ('"backend": "triton"', '"backend": "flash4"'))
    for path in (tmp_path / "1-flash").glob("*.csv"):
        rows = pd.read_csv(path)
        rows.assign(latency_us=rows["latency_us"] / 2).to_csv(path, index=False)
    copy_of("1-calibration", tmp_path / "2-triton")
    copy_of("4-fixed-vattention", tmp_path / "4-replay")

    summary = conclusion.conclude(tmp_path)

    assert summary["profiles"] == {"flash4": "profile.toml", "server": "server.toml", "triton": "triton.toml"}
    assert summary["for_a_server"] == ["elementwise"]
    assert "with flash4" in load_profile(str(tmp_path / "server.toml")).term("elementwise").source
    assert "1-flash: mapping was not fitted: 2 rows are too few." in summary["warnings"]
    on_the_host = json.loads((H200 / "4-fixed-vattention/validation.json").read_text())["step_error"]["all"]
    assert summary["replays"]["4-replay"]["step_error"] == pytest.approx(on_the_host, abs=0.003)


def test_a_replay_of_other_steps_is_not_predicted_again(tmp_path):
    copy_of("1-calibration", tmp_path / "1-calibration")
    copy_of("4-fixed-vattention", tmp_path / "4-replay", ('"input_len": 8000', '"input_len": 7000'))
    assert "schedules other steps" in conclusion.conclude(tmp_path)["warnings"][-1]
    assert not (tmp_path / "replays").exists()


def test_the_rows_of_two_devices_are_not_mixed(tmp_path):
    copy_of("2-check-tiny-jamba", tmp_path / "2-one")
    copy_of("2-check-tiny-jamba", tmp_path / "2-other", ("H200", "H100"))
    with pytest.raises(jsim.InputError, match=re.escape("several devices: NVIDIA H100 and NVIDIA H200")):
        conclusion.conclude(tmp_path)
