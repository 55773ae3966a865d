"""Running a stage's jobs on this machine, each in a process and a folder of its own."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from jsim._version import __version__
from jsim.errors import InputError
from jsim.gpu_validate.calibration.names import START_FILE, SUMMARY_FILE
from jsim.gpu_validate.campaign.stages import Job, Stage
from jsim.gpu_validate.environment import NO_UPLOAD_VARIABLE
from jsim.gpu_validate.prediction import NOT_CALIBRATED
from jsim.replacing import replace_text
from jsim.results.json_files import blamed, read_json, to_json
from jsim.timing.profile_file import ROOT

FORMAT_VERSION = 1
JOB_FILE, LOG_FILE = "job.json", "log.txt"
JOBS = "[0-9]*-*"
"""The pattern of their folders' names, which begin with the stage's number."""
RESULT_FILES = (SUMMARY_FILE, "check.json", "validation.json")

_DONE, _NOT_NEEDED = "done", "not needed"
_JSIM, _TRIAL = "jsim", "jsim.gpu_validate.campaign.trial"
_TRIAL_SHARE = 0.2
_START_AND_END_S = 10
"""What a command takes outside its own --time-budget."""
_GRACE_S = 8
"""Between Ctrl-C, at which a command saves what it has, and the kill."""
_MOST_LINES = 6


def has_failed(record: Mapping[str, object]) -> bool:
    return record["outcome"] not in (_DONE, _NOT_NEEDED)


def require_campaign(folder: Path) -> None:
    """Or a folder with nothing to lose."""
    if any(folder.glob("[!.]*")) and not any(folder.glob(f"[0-9]-trial-1/{LOG_FILE}")):
        raise InputError(f"{folder} holds files, and is no campaign's. Choose another --out.")


class Host:
    def __init__(self, folder: Path, device: str, backend: str, tell: Callable[[str], None]) -> None:
        """`tell` gets a few words as a stage begins, and as soon as a job's folder is complete."""
        self._folder, self._device, self._backend, self._tell = folder, device, backend, tell
        self.failed: list[str] = []
        # flash-attn 4 otherwise compiles its kernels anew in every process.
        self._environment = {"FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1", **os.environ}
        if device == "cpu":
            self._environment.setdefault("OMP_NUM_THREADS", "1")  # as jobs run side by side

    def jobs_left(self, stage: Stage) -> list[Job]:
        """Those that have not ended, or that failed with nothing measured."""

        def has_ended(folder: Path) -> bool:
            if not (folder / JOB_FILE).exists():
                return False
            with blamed(folder / JOB_FILE):
                went_wrong = has_failed(read_json(folder / JOB_FILE, FORMAT_VERSION))
            return not went_wrong or any((folder / name).exists() for name in RESULT_FILES)

        return [job for job in stage.in_folders() if not has_ended(self._folder / job.name)]

    def run(self, stage: Stage, seconds: float) -> None:
        """It ends within `seconds` and `_GRACE_S`."""
        if not (jobs := self.jobs_left(stage)):
            return
        self._tell(f"Stage {stage.number}: {stage.title}, for up to {seconds:.0f} s")
        end = time.monotonic() + seconds
        backend, environment = self._try_kernels(stage, _TRIAL_SHARE * seconds)
        self._tell(f"Attention runs on {backend}.")
        for job in [job for job in jobs if job.needs_flash and not backend.startswith("flash")]:
            self._record(job.name, [], _NOT_NEEDED, 0)
            jobs.remove(job)
        groups: list[list[Job]] = []
        for job in jobs:
            if not (groups and job.beside_previous):
                groups.append([])
            groups[-1].append(job)
        shares = [max(job.seconds for job in group) for group in groups]
        deadline = time.monotonic()
        pace = (end - deadline) / max(1.0, sum(shares))
        for group, share in zip(groups, shares, strict=True):
            deadline += pace * share
            failed = self._run_jobs(group, backend, environment, deadline)
            if backend.startswith("flash") and deadline - time.monotonic() > 2 * _START_AND_END_S:
                again = [
                    job._replace(name=f"{job.name}-triton")
                    for job in failed
                    if "--backend" not in job.command
                ]
                self._run_jobs(again, "triton", environment, deadline)

    def _try_kernels(self, stage: Stage, limit_s: float) -> tuple[str, Mapping[str, str]]:
        """The first back end and environment that pass the trial, or else the safest."""
        usual, plain = self._environment, self._environment | {NO_UPLOAD_VARIABLE: "1"}
        safest = self._backend if self._backend == "torch" else "triton"
        choices = [(self._backend, usual), (safest, usual), (self._backend, plain)]
        for number, (backend, environment) in enumerate(choices, 1):
            name = f"{stage.number}-trial-{number}"
            if not self._run(
                {name: [_TRIAL, self._device, backend]}, environment, time.monotonic() + limit_s
            ):
                return self._log_of(name).partition("passed:")[2].split()[0], environment
        return safest, plain

    def _run_jobs(
        self, jobs: Sequence[Job], backend: str, environment: Mapping[str, str], deadline: float
    ) -> list[Job]:
        """Returns those that failed."""
        failed = self._run(
            {job.name: self._command(job, backend, deadline) for job in jobs}, environment, deadline
        )
        self.failed += failed
        return [job for job in jobs if job.name in failed]

    def _command(self, job: Job, backend: str, deadline: float) -> list[str]:
        verb, *options = job.command.split()
        command = [_JSIM, "gpu", verb, "--device", self._device, "--backend", backend, *options]
        if verb != "check":
            command += ["--time-budget", f"{max(1, deadline - time.monotonic() - _START_AND_END_S):.0f}"]
        start = min(self._folder.glob(f"*/{START_FILE}"), default=ROOT if self._device == "cpu" else None)
        if verb == "validate" and start:
            command += ["--gpu", str(start)]  # or a GPU with no shipped profile would be calibrated again
        return [*command, "--out", str(self._folder / job.name)]

    def _run(
        self, commands: Mapping[str, Sequence[str]], environment: Mapping[str, str], deadline: float
    ) -> list[str]:
        """Modules with their arguments, side by side. Returns the names of those that failed."""
        began, outcomes = time.monotonic(), {}
        with ExitStack() as stack:
            processes = {}
            for name, command in commands.items():
                shutil.rmtree(self._folder / name, ignore_errors=True)  # of a job that is tried again
                (self._folder / name).mkdir(parents=True)
                log = stack.enter_context((self._folder / name / LOG_FILE).open("wb"))
                processes[name] = subprocess.Popen(
                    [sys.executable, "-m", *command], env=environment, stdout=log, stderr=log
                )
            stack.callback(_stop, list(processes.values()))
            _wait(list(processes.values()), deadline)
            for name, process in processes.items():
                status = process.returncode
                outcomes[name] = (
                    _DONE if status == 0 else f"failed with status {status}" if status else "out of time"
                )
        for name, outcome in outcomes.items():
            self._record(name, commands[name], outcome, time.monotonic() - began)
        return [name for name, outcome in outcomes.items() if outcome != _DONE]

    def _log_of(self, name: str) -> str:
        return (self._folder / name / LOG_FILE).read_text(errors="replace")

    def _record(self, name: str, command: Sequence[str], outcome: str, seconds: float) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "jsim_version": __version__,
            "date": datetime.now(UTC).date().isoformat(),
            "command": shlex.join(word.removeprefix(f"{self._folder}{os.sep}") for word in command),
            "outcome": outcome,
            "seconds": round(seconds, 1),
        }
        replace_text(self._folder / name / JOB_FILE, to_json(record) + "\n")
        lines = self._log_of(name).strip().splitlines() if command else []
        # A replay is predicted again at the end, so it does not matter what predicted it here.
        warnings = [each for each in lines if each.startswith("Warning") and NOT_CALIBRATED not in each]
        told = lines[-_MOST_LINES:] if has_failed(record) else warnings[:_MOST_LINES]
        self._tell("\n    ".join((f"{name}: {outcome}, {seconds:.0f} s", *told)))


def _wait(processes: Sequence[subprocess.Popen[bytes]], deadline: float) -> None:
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for stop in (signal.SIGINT, signal.SIGKILL):
        for process in processes:
            process.send_signal(stop)  # which does nothing to one that has ended
        _wait(processes, time.monotonic() + _GRACE_S)
