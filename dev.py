#!/usr/bin/env python3
"""Work in a fresh checkout with nothing but Python. Sets up .venv when it must, then:

python3 dev.py test [ARGS]     runs ruff, mypy, import-linter, mkdocs and pytest; ARGS go to pytest
python3 dev.py test --quick    runs ruff and the tests of the simulator's core, in under a minute
python3 dev.py ARGS            runs `jsim ARGS`
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
OLDEST_PYTHON = (3, 11)

QUICK_CHECKS = ("ruff check .", "ruff format --check .")
ALL_CHECKS = (*QUICK_CHECKS, "mypy", "lint-imports", "mkdocs build --strict --quiet")

IN_PARALLEL = ("--numprocesses=auto", "--maxprocesses=4")
CORE = ("tests/sim", "tests/allocators", "tests/policies", "tests/config", "tests/results")
QUICK_TESTS = (*CORE, "-m", "not slow", "--hypothesis-profile=quick", "--dist=worksteal")
ALL_TESTS = ("--dist=loadfile", "--no-loadscope-reorder")  # so a file's costly fixtures are made once


def set_up(extras: str) -> None:
    """Install the project, unless it is installed from this place and this pyproject.toml already."""
    stamp = VENV / f"installed{extras}"
    state = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == state:
        return
    print(f"Setting up {VENV} ...", file=sys.stderr)
    commands: tuple[list[str | Path], ...] = (
        [sys.executable, "-m", "venv", VENV],
        [
            BIN / "python",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "-e",
            f".{extras}",
        ],
        [BIN / "python", "-m", "compileall", "-q", "jsim"],  # pip does so only for an ordinary install
    )
    for command in commands:
        if subprocess.call(command, cwd=ROOT, stdout=sys.stderr):  # standard output may be jsim's JSON
            sys.exit("Error: the set-up failed; the cause is above. Run the command again once it is mended.")
    stamp.write_text(state)


def test(args: list[str]) -> int:
    """The other checks run beside pytest, as each uses one core. What a failed one printed comes last."""
    checks, selection = (QUICK_CHECKS, QUICK_TESTS) if "--quick" in args else (ALL_CHECKS, ALL_TESTS)
    pytest_args = ["-q", "-rs", *IN_PARALLEL, *selection, *(arg for arg in args if arg != "--quick")]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process that a test starts compiles anew
    with subprocess.Popen([BIN / "pytest", *pytest_args], cwd=ROOT) as tests:
        outcomes = [(check, run_quietly(check)) for check in checks]
    failed = ["pytest"] if tests.returncode else []
    for check, outcome in outcomes:
        if outcome.returncode:
            print(f"\n{check}:", flush=True)
            sys.stdout.buffer.write(outcome.stdout)
            failed.append(check)
    print(f"Failed: {', '.join(failed)}" if failed else f"Passed: pytest, {', '.join(checks)}")
    return bool(failed)


def run_quietly(command: str) -> subprocess.CompletedProcess[bytes]:
    tool, *args = command.split()
    return subprocess.run([BIN / tool, *args], cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def main(args: list[str]) -> int:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"Error: jsim needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    if not args:
        sys.exit(__doc__)
    if args[0] == "test":
        set_up("[dev]")
        return test(args[1:])
    set_up("")
    return subprocess.call([BIN / "jsim", *args])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
