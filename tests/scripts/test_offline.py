"""scripts/offline_gpu.py: what a host sends back, and what its import makes of that."""

import json
import math
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import jsim
import offline_gpu
from jsim.gpu_validate.campaign import stages
from jsim.gpu_validate.campaign.host import Host
from jsim.gpu_validate.campaign.stages import Job, Stage
from jsim.timing.profile_file import load_profile, shipped_names
from offline import importing, packing, publishing

H200 = Path("benchmarks/data/h200")


def test_the_docs_and_the_shipped_profiles_are_what_the_committed_rows_give():
    assert publishing.PAGE.read_text(encoding="utf-8") == publishing.page()
    for gpu in shipped_names():
        shipped = {name: term for name, term in load_profile(gpu).own.items() if term.basis == "measured"}
        server = publishing.DATA / gpu / "server.toml"
        assert shipped == (load_profile(str(server)).own if server.exists() else {})


def test_a_bundle_carries_just_what_the_host_lacks():
    names = set(map(packing._name, packing.carried()))
    assert names >= {"simpy", "pydantic", "typer", "tomli-w", "filelock"}
    assert names.isdisjoint({"scipy", "numpy", "pandas", "matplotlib"})
    assert packing._name("python_dateutil-2.9.0-py3-none-any.whl") == "python-dateutil"


def test_packing_replaces_only_a_bundle(tmp_path):
    (tmp_path / "mine.whl").touch()
    with pytest.raises(jsim.InputError, match="holds more than a bundle"):
        packing.pack(tmp_path, "3.12")


def test_a_rehearsal_returns_one_archive_that_is_accepted_and_changes_nothing(tmp_path, monkeypatch, capsys):
    copies = Stage(1, "copies", 100, (Job("copies", "calibrate --only host_copy", 1),))
    monkeypatch.setattr(stages, "stages_for", lambda _: (copies, copies._replace(number=2)))
    monkeypatch.setattr(Host, "_try_kernels", lambda *_: ("torch", os.environ))
    monkeypatch.setattr(importing, "git", None)
    (results := tmp_path / "results").mkdir()

    assert offline_gpu.run_stages(results, tmp_path / "jobs", tmp_path / "flash", [2], "cpu", math.inf) == 0
    assert sorted(path.name for path in results.iterdir()) == ["campaign.log", "campaign.zip"]
    assert "Stages that it lacks: 1." in (results / "campaign.log").read_text()

    importing.import_archives([results / "campaign.zip"])
    printed = capsys.readouterr().out
    assert "Copies to and from the host" in printed
    assert "nothing was changed" in printed


def test_a_command_starts_no_second_stage_that_it_cannot_finish(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(Host, "run", lambda _, stage, seconds: started.append((stage.number, seconds)))
    monkeypatch.setattr(offline_gpu.time, "monotonic", lambda: sum(seconds for _, seconds in started))
    offline_gpu.run_stages(tmp_path, tmp_path / "jobs", tmp_path / "flash", [], "cuda", 590)
    offline_gpu.run_stages(tmp_path, tmp_path / "jobs", tmp_path / "flash", [3], "cuda", 660)
    assert started == [(1, 460), (3, 200)]


@pytest.mark.parametrize(("content", "message"), [(b"PK", "is damaged"), (None, "holds no job")])
def test_what_is_no_campaigns_archive_is_refused(tmp_path, content, message):
    zipfile.ZipFile(archive := tmp_path / "campaign.zip", "w").close()
    archive.write_bytes(content or archive.read_bytes())
    with pytest.raises(jsim.InputError, match=message):
        importing.import_archives([archive])


def test_a_stage_that_fits_less_does_not_replace_a_better_one(tmp_path):
    poorer = {"gpu": "h200", "device": "NVIDIA H200", "warnings": [], "measured": {"triton": {"gemm": {}}}}
    shutil.copytree(H200, earlier := tmp_path / "h200")
    with pytest.raises(jsim.InputError, match=r"rows that gave cached_prefix, .*elementwise"):
        importing._commit(poorer, tmp_path / "work", earlier)


def test_measured_terms_replace_the_shipped_ones_and_the_others_stay():
    own = publishing.with_measured("h100", H200 / "server.toml").own
    assert (own["elementwise"].basis, own["gemm"].basis) == ("measured", "fitted")


def archive_of(path, *jobs):
    record = {
        "format_version": 1,
        "jsim_version": "0",
        "date": "2026-12-25",
        "command": "x",
        "outcome": "done",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for job in jobs:
            archive.writestr(f"{job}/job.json", json.dumps(record))
            archive.writestr(f"{job}/log.txt", "/home/someone")
            for file in (H200 / job).iterdir():
                archive.write(file, file.relative_to(H200))
    return path


def test_an_import_commits_the_rows_the_profile_and_the_docs(tmp_path):
    clone, profile = tmp_path / "clone", "jsim/timing/profiles/h200.toml"
    for name in ("jsim", "scripts"):
        shutil.copytree(name, clone / name)
    for name in ("docs/reference", "benchmarks/data"):
        (clone / name).mkdir(parents=True)
    for name in ("docs/measurements.md", "docs/plugins.md", ".gitignore"):
        shutil.copy(name, clone / name)
    (clone / "README.md").write_text(Path("README.md").read_text().replace("64 completed", "outdated"))
    (clone / profile).write_text(Path(profile).read_text().replace("floor_us = 3.267", "floor_us = 9"))

    def run(*command):
        names = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        environment = os.environ | names | {"PYTHONPATH": "scripts", "GIT_CONFIG_GLOBAL": os.devnull}
        done = subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    def imported(*jobs):
        return run(sys.executable, "-m", "offline.importing", archive_of(tmp_path / "a.zip", *jobs))

    run("git", "init")
    run("git", "add", ".")
    assert "Commit or undo them first" in imported("1-calibration")
    run("git", "commit", "-m", "Start")
    assert "h200 now has these measured terms: elementwise." in imported("1-calibration")
    assert "Committed benchmarks/data/h200" in imported("2-check-tiny-jamba")

    assert not run("git", "status", "--porcelain")
    assert not run("git", "grep", "someone")
    for name in ("README.md", "docs/reference/gpus.md"):
        assert (clone / name).read_text() == Path(name).read_text()
    ours, shipped = (load_profile(str(each)).own["elementwise"].curve for each in (clone / profile, profile))
    assert vars(ours) == pytest.approx(vars(shipped), rel=0.01)
    page = (clone / "docs/measurements.md").read_text()
    assert "Of 11 checks, 11 passed" in page
    assert "| triton | split | 16 | 4 |" in page, "the stage that was imported first should have stayed"
