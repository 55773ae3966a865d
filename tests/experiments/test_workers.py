"""One worker, two, and a real Dask cluster on loopback give the same results."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import jsim
from jsim.experiments import workers
from jsim.experiments.sweep import folder as sweep_folder

TRACE = "arrived_at,num_prefill_tokens,num_decode_tokens\n" + "".join(
    f"{n},{500 + 37 * n % 900},{20 + n % 50}\n" for n in range(40)
)


@pytest.fixture
def options(tmp_path, monkeypatch):
    """With a trace, a model and two plug-ins at relative paths, which a worker elsewhere could not read."""
    (client := tmp_path / "client").mkdir()
    for path in ("examples/partitions.py", "examples/keep_hits.py", "jsim/models/presets/gemma-2-2b.toml"):
        shutil.copy(path, client)
    (client / "trace.csv").write_text(TRACE)
    monkeypatch.chdir(client)
    alloc, vary = (
        ["partitions.py", "jenga:evict=keep_hits.py"],
        {"request_rate": [5, 50], "window": [128, 512]},
    )
    return {"trace": "trace.csv", "model": "gemma-2-2b.toml", "alloc": alloc, "vary": vary, "seeds": 3}


@contextmanager
def cluster(folder, num_workers, env=None):
    """Yields the address, and the processes: the workers' and then the scheduler's."""
    pytest.importorskip("distributed")
    folder.mkdir()
    with ExitStack() as stack:

        def start(*arguments):
            common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *common]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        scheduler, file = start("scheduler", "--port", "0", "--scheduler-file", "at.json"), folder / "at.json"
        while not (file.exists() and file.read_text().strip().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        workers = [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(num_workers)]
        yield address, [*workers, scheduler]


def test_results_are_the_same_anywhere_even_if_a_worker_is_killed(options, tmp_path, monkeypatch):
    alone = jsim.sweep(**options, jobs=1, out="one")
    assert alone.results["error"].isna().all()
    jsim.sweep(**options, jobs=2, out="two")

    with cluster(tmp_path / "elsewhere", 2) as (address, processes):
        keep = sweep_folder.SweepFolder.keep

        def keep_and_kill(folder, record):
            keep(folder, record)
            if folder.sweep.manifest["finished"] == 8:
                processes[0].kill()

        monkeypatch.setattr(sweep_folder.SweepFolder, "keep", keep_and_kill)
        assert jsim.sweep(**options, cluster=address, out="dask").summaries == alone.summaries
        assert processes[0].wait() != 0

        monkeypatch.setattr(workers, "code_digest", lambda: "older")
        with pytest.raises(jsim.InputError, match="a worker has other code"):
            jsim.sweep(**options, cluster=address)

    for name in ("results.csv", "speedups.csv", "sweep.json"):
        assert len({Path(folder, name).read_bytes() for folder in ("one", "two", "dask")}) == 1


def test_a_cluster_without_jsim_ends_the_sweep_with_a_message(tmp_path):
    (tmp_path / "jsim.py").write_text("raise ModuleNotFoundError(\"No module named 'jsim'\")")
    with (
        cluster(tmp_path / "bare", 1, os.environ | {"PYTHONPATH": str(tmp_path)}) as (address, _),
        pytest.raises(jsim.InputError, match="cannot run jsim: No module named 'jsim'"),
    ):
        jsim.sweep(num_requests=4, alloc="paged", cluster=address)


def test_a_lost_scheduler_is_told_in_a_sentence_and_the_finished_runs_are_kept(tmp_path, monkeypatch, caplog):
    with cluster(tmp_path / "elsewhere", 1) as (address, (_, scheduler)):
        keep = sweep_folder.SweepFolder.keep

        def keep_and_kill(folder, record):
            keep(folder, record)
            scheduler.kill()

        monkeypatch.setattr(sweep_folder.SweepFolder, "keep", keep_and_kill)
        with pytest.raises(jsim.InputError, match=r"the scheduler at .* was lost"):
            jsim.sweep(num_requests=4, alloc="paged", seeds=50, cluster=address, out=tmp_path / "out")
    assert "Traceback" not in caplog.text
    assert 1 <= jsim.load(tmp_path / "out").manifest["finished"] < 50


def test_a_scheduler_that_is_lost_while_a_result_is_fetched_is_told_alike(tmp_path, monkeypatch, caplog):
    async def lost(*_, **__):
        raise ConnectionResetError

    with cluster(tmp_path / "elsewhere", 1) as (address, _):
        monkeypatch.setattr("distributed.Client._gather", lost)
        with pytest.raises(jsim.InputError, match=r"the scheduler at .* was lost"):
            jsim.sweep(num_requests=4, alloc="paged", seeds=3, cluster=address)
    assert "Traceback" not in caplog.text


def test_a_worker_that_dies_ends_the_sweep_with_a_message(tmp_path):
    fatal = "import os\nfrom jsim.allocators.paged import Paged\n"
    fatal += "class Fatal(Paged):\n    def take(self, *_): os._exit(1)\n"
    (plugin := tmp_path / "fatal.py").write_text(fatal)
    with pytest.raises(jsim.InputError, match="a worker was killed"):
        jsim.sweep(alloc=str(plugin), seeds=2, jobs=2)
