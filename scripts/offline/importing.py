"""From the archives that a host returned to a commit of their rows, the shipped profile and the docs."""

import json
import logging
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsim.api.calls import warn
from jsim.errors import InputError, file_errors
from jsim.gpu_validate.calibration.names import CAMPAIGN_FILE, PROFILE_FILE, SERVER_FILE
from jsim.gpu_validate.campaign.conclusion import conclude, device_of
from jsim.gpu_validate.campaign.host import JOB_FILE, JOBS, LOG_FILE
from jsim.results.validation import is_cpu
from jsim.timing.profile_file import shipped_names
from offline.clone import ROOT, git
from offline.publishing import DATA, PAGE, PROFILES, README, REFERENCE, renew_docs, ship, with_measured
from offline.tables import NOTES_FILE, section

_NOT_COMMITTED = ("**/.*", "**/*.pdf", *(f"{JOBS}/{name}" for name in (LOG_FILE, PROFILE_FILE, SERVER_FILE)))
"""A log names the host's folders, and one job's profiles have only that job's terms."""


def import_archives(archives: Sequence[Path]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary, "rehearsal")
        for number, archive in enumerate(reversed(archives)):
            _add_stages(_unpacked(archive, Path(temporary, str(number))), work)
        if is_cpu(device := device_of(work)):
            warn(conclude(work)["warnings"])
            print(
                f"{section(work)}\nThe archive is accepted. It is a CPU's rehearsal, so nothing was changed."
            )
            return
        if changes := git("status", "--porcelain", "--", DATA, PROFILES, PAGE, README, REFERENCE):
            raise InputError(
                f"the import would commit these changes too. Commit or undo them first.\n{changes}"
            )
        if earlier := _folder_of(device):
            _add_stages(earlier, work)
        _commit(conclude(work), work, earlier)


def _unpacked(archive: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(archive) as reader:
            reader.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(f"{archive} is damaged, or is not the campaign.zip that `run` writes.") from None
    if not any(folder.glob(f"{JOBS}/{JOB_FILE}")):
        raise InputError(f"{archive} holds no job of a campaign.")
    return folder


def _add_stages(source: Path, work: Path) -> None:
    """Those that `work` lacks. A stage is taken whole, so that its fits are of one host's rows."""
    present = {job.name[0] for job in work.glob(JOBS) if "trial" not in job.name}
    for job in (job for job in source.glob(JOBS) if job.name[0] not in present):
        shutil.copytree(job, work / job.name, dirs_exist_ok=True)
    if "1" not in present and (source / NOTES_FILE).exists():
        shutil.copy(source / NOTES_FILE, work)


def _folder_of(device: str) -> Path | None:
    summaries = DATA.glob(f"*/{CAMPAIGN_FILE}")
    return next(
        (path.parent for path in summaries if json.loads(path.read_bytes())["device"] == device), None
    )


def _fitted(summary: dict[str, Any]) -> set[str]:
    return {name for terms in summary["measured"].values() for name in terms}


def _commit(summary: dict[str, Any], work: Path, earlier: Path | None) -> None:
    warn(summary["warnings"])
    gpu, device = summary["gpu"], summary["device"]
    if earlier and (lost := _fitted(json.loads((earlier / CAMPAIGN_FILE).read_bytes())) - _fitted(summary)):
        raise InputError(
            f"this would replace rows that gave {', '.join(sorted(lost))} with rows that do not. Run "
            "that stage again. Nothing was changed."
        )
    profile = with_measured(gpu, work / SERVER_FILE) if gpu in shipped_names() else None
    folder = earlier or DATA / (gpu if profile else re.sub(r"\W+", "-", device.lower()))
    if earlier:
        shutil.rmtree(earlier)
    shutil.copytree(work, folder)
    for path in [path for pattern in _NOT_COMMITTED for path in folder.glob(pattern)]:
        path.unlink()
    if profile:
        ship(profile)
    renew_docs()
    paths = (folder, PROFILES, PAGE, README, REFERENCE)
    git("add", "--", *paths)
    if not git("status", "--porcelain", "--", *paths):
        print("These archives have been imported already.")
        return
    git("commit", "-m", f"Add what the campaign measured on the {device}", "--", *paths)
    print(f"Committed {folder.relative_to(ROOT)} and {PAGE.relative_to(ROOT)}.")
    if profile:
        print(
            f"{gpu} now has these measured terms: {', '.join(summary['for_a_server']) or 'none'}. The docs' "
            "simulated figures rest on it: docs/campaign.md says which to work out again."
        )


def main(*archives: str) -> None:
    logging.basicConfig(format="Warning: %(message)s")
    try:
        with file_errors():
            import_archives(list(map(Path, archives)))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
