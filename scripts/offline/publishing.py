"""Bringing the shipped profiles and the docs in line with the campaigns in benchmarks/data."""

import os
import re
import subprocess
import sys
from pathlib import Path

import reference
from jsim.gpu_validate.calibration.names import CAMPAIGN_FILE
from jsim.timing.profile import Profile
from jsim.timing.profile_file import load_profile, to_toml
from offline.clone import ROOT
from offline.tables import section

DATA, PROFILES = ROOT / "benchmarks/data", ROOT / "jsim/timing/profiles"
PAGE, README = ROOT / "docs/measurements.md", ROOT / "README.md"
REFERENCE = reference.FOLDER / "gpus.md"

_MARK = "<!-- scripts/offline_gpu.py import writes all that follows. -->\n"
_README_COMMAND = ("run", "--workload", "arxivqa", "--alloc", "jenga")


def with_measured(gpu: str, server: Path) -> Profile:
    """The shipped profile with a campaign's terms."""
    return load_profile(gpu).with_terms(load_profile(str(server)).own)


def ship(profile: Profile) -> None:
    (PROFILES / f"{profile.name}.toml").write_text(to_toml(profile), encoding="utf-8")


def page() -> str:
    """docs/measurements.md as it should be."""
    head = PAGE.read_text(encoding="utf-8").partition(_MARK)[0]
    sections = (section(path.parent) for path in sorted(DATA.glob(f"*/{CAMPAIGN_FILE}")))
    return "\n".join((head + _MARK, *sections))


def renew_docs() -> None:
    """The reference lists a shipped profile's measured terms, and the README's run rests on them."""
    PAGE.write_text(page(), encoding="utf-8")
    REFERENCE.write_text(reference.pages()[REFERENCE], encoding="utf-8")
    printed = subprocess.check_output(
        [sys.executable, "-m", "jsim", *_README_COMMAND],
        cwd=ROOT,
        env=os.environ | {"COLUMNS": "80", "PYTHONIOENCODING": "utf-8"},
        encoding="utf-8",
    )
    shown = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
    text = README.read_text(encoding="utf-8")
    README.write_text(
        re.sub(r"(?s)(?<=\n\n```\n).*?(?=```)", lambda _: shown, text, count=1), encoding="utf-8"
    )
