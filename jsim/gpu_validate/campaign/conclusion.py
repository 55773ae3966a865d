"""From the folders of a campaign's jobs to its profiles and errors. The jobs' files stay as they are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jsim._version import __version__
from jsim.errors import InputError
from jsim.gpu_validate.calibration.names import CAMPAIGN_FILE, PROFILE_FILE, SERVER_FILE, START_FILE
from jsim.gpu_validate.calibration.profiles import Fits
from jsim.gpu_validate.campaign.host import FORMAT_VERSION, JOB_FILE, JOBS, RESULT_FILES, has_failed
from jsim.gpu_validate.campaign.recording import predicted_again
from jsim.plots.validation import draw_validation
from jsim.replacing import folder_aside
from jsim.results.folders import move_in
from jsim.results.json_files import blamed, read_json, to_json
from jsim.results.ownership import Written
from jsim.results.validation import is_cpu
from jsim.timing.profile_file import load_profile, to_toml

REPLAYS = "replays"

_Stored = Mapping[Path, dict[str, Any]]
"""One kind of JSON file, by the folder of the job that wrote it."""


def _stored(folder: Path, name: str) -> _Stored:
    return {path.parent: read_json(path, FORMAT_VERSION) for path in sorted(folder.glob(f"{JOBS}/{name}"))}


def device_of(folder: Path) -> str:
    with blamed(folder):
        devices = sorted({each["device"] for name in RESULT_FILES for each in _stored(folder, name).values()})
    if len(devices) != 1:
        cause = f"is of several devices: {' and '.join(devices)}" if devices else "has no measurement"
        raise InputError(f"the campaign {cause}. The logs of its jobs say more.")
    return str(devices[0])


def conclude(folder: Path) -> dict[str, Any]:
    """Write the profiles, the replays as those predict them, and the summary, which is returned."""
    device, jobs = device_of(folder), _stored(folder, JOB_FILE)
    calibrations, checks, replays = (_stored(folder, name) for name in RESULT_FILES)
    results = [*calibrations.values(), *checks.values(), *replays.values()]
    with blamed(folder):
        fits = _fits(calibrations)
        profiles = {
            each.backend: _write(
                folder / (f"{each.backend}.toml" if nth else PROFILE_FILE), to_toml(each.harness())
            )
            for nth, each in enumerate(fits)
        }
        server = fits[0].server(*fits[1:]) if fits and not is_cpu(device) else None
        if server:
            profiles["server"] = _write(folder / SERVER_FILE, to_toml(server))
        warnings = [f"{job.name}: {each['outcome']}." for job, each in jobs.items() if has_failed(each)]
        warnings += [
            f"{job.name}: {told}" for job, each in calibrations.items() for told in each.get("warnings", ())
        ]
        summary = {
            "format_version": FORMAT_VERSION,
            "jsim_version": __version__,
            "device": device,
            "gpu": fits[0].start.name if fits else None,
            "dates": sorted({each["date"] for each in (*jobs.values(), *calibrations.values())}),
            "drivers": sorted({each["driver"] for each in results}),
            "versions": sorted(
                {f"{name} {version}" for each in results for name, version in each["versions"].items()}
            ),
            "jobs": {job.name: each["outcome"] for job, each in jobs.items()},
            "failed": [
                job.name for job, each in jobs.items() if has_failed(each) and "trial" not in job.name
            ],
            "cases": {job.name: [_num_rows(job), each["cases"]] for job, each in calibrations.items()},
            "profiles": {name: file.name for name, file in profiles.items()},
            "measured": {each.backend: each.errors for each in fits},
            "for_a_server": list(server.own) if server else [],
            "checks": [run for each in checks.values() for run in each["runs"]],
            "replays": {job.name: _replay(job, each, profiles, warnings) for job, each in replays.items()},
            "warnings": warnings,
        }
    _write(folder / CAMPAIGN_FILE, to_json(summary) + "\n")
    return summary


def _num_rows(job: Path) -> int:
    """The summary of a job that was killed does not have them."""
    return sum(len(path.read_bytes().splitlines()) - 1 for path in job.glob("*.csv"))


def _write(path: Path, text: str) -> Path:
    """A profile that its user has edited since the last stage is theirs."""
    Written(path.parent).require_unchanged(path.name)
    with folder_aside(path.parent) as aside:
        (aside / path.name).write_text(text, encoding="utf-8")
        move_in([path.name], aside, path.parent)
    return path


def _fits(calibrations: _Stored) -> list[Fits]:
    """Of each back end, flash-attn first, as the times of two kernels make no one curve."""
    fits: list[Fits] = []
    backends = dict.fromkeys(summary["backend"] for summary in calibrations.values())
    for backend in sorted(backends, key=lambda name: not name.startswith("flash")):
        own = {job: summary for job, summary in calibrations.items() if summary["backend"] == backend}
        job, summary = next(iter(own.items()))
        start = load_profile(str(job / START_FILE))
        each = Fits(start, summary["device"], backend, fits[0].fitted if fits else start)
        for job, summary in own.items():
            each = each.with_rows(job, summary)
        fits += [each] if each.errors else []
    return fits


def _replay(
    job: Path, summary: dict[str, Any], profiles: Mapping[str, Path], warnings: list[str]
) -> dict[str, Any]:
    backend = summary["backend"].partition("+")[0]
    profile = profiles.get(backend)
    if validation := profile and predicted_again(summary, job / "steps.csv", profile.absolute()):
        validation.write(job.parent / REPLAYS / job.name, draw_validation)
        summary = validation.summary
    else:
        cause = "this version of jsim schedules other steps" if profile else f"{backend} was not calibrated"
        warnings.append(f"{job.name} keeps the prediction of {summary['hardware']['gpu']}, as {cause}.")
    real = summary["measured"]
    return {
        "alloc": summary["alloc"],
        "workload": summary["source"]["name"],
        "model": summary["model"]["name"],
        "backend": summary["backend"],
        "profile": summary["hardware"]["gpu"],
        "step_error": summary["step_error"]["all"],
        "throughput_error": real and summary["predicted"]["requests_per_s"] / real["requests_per_s"] - 1,
        "ledger_mismatches": summary["ledger_mismatches"],
    }
