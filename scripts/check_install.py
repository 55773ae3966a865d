#!/usr/bin/env python3
"""Install jsim as a user would, in a new environment outside the checkout, and run the README's commands.

python3 scripts/check_install.py wheel     a wheel, built from the sdist
python3 scripts/check_install.py git       the last commit, from a git URL
python3 scripts/check_install.py lowest    the wheel with the oldest dependencies that it allows, and tests

Each needs a package index, and takes a few minutes.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXTRAS = ("cluster", "data")
JOBS = (
    "--help",
    "run --workload fixed --num-requests 8 --out run",
    "study jenga-batch --quick --jobs 1 --out study",
    "plot run --format png --columns 1",
    "model",
    "profile l4",
)
"""What is run after the README's commands, to reach the shipped files that those do not read."""
TESTS = ("api", "cli", "compare", "datasets", "plots", "profiles", "search", "traces", "workers")
"""Between them these use every dependency."""


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.call(sys.executable, "-m", "venv", "venv")
        self.bin = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")

    def call(self, *command: str | Path, cwd: Path | None = None) -> str:
        print("$", shlex.join(map(str, command)), flush=True)
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=cwd or self.folder, env=clean, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"{done.stdout}Error: that command failed.")
        return done.stdout

    def python(self, *args: str | Path) -> str:
        return self.call(self.bin / "python", *args)

    def install(self, *requirements: str) -> None:
        self.python("-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements)


def build_wheel(folder: Path) -> Path:
    folder.mkdir()
    builder = Environment(folder)
    builder.install("build")
    builder.python("-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def floors() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = [each for extra in EXTRAS for each in project["optional-dependencies"][extra]]
    return [re.sub(r">=([^,;]+)[^;]*", r"==\1", each) for each in project["dependencies"] + optional]


def readme_commands() -> list[list[str]]:
    """The arguments of each that runs jsim, whether through dev.py or as installed."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "README.md").read_text(encoding="utf-8"), re.M | re.S)
    lines = re.findall(r"^(?:jsim|python3 dev\.py) (?!test\b)(.+)", "".join(blocks).replace("\\\n", ""), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def require_every_file(environment: Environment) -> None:
    """Presets, profiles, studies and py.typed among them."""
    installed = Path(environment.python("-c", "import jsim; print(jsim.__path__[0])").strip()).parent
    tracked = environment.call("git", "ls-files", "jsim", cwd=ROOT).splitlines()
    if missing := [name for name in tracked if not (installed / name).exists()]:
        sys.exit(f"Error: not installed: {', '.join(missing)}")


def check(source: str, folder: Path) -> None:
    environment = Environment(folder)
    if source == "git":
        environment.install(f"git+{ROOT.as_uri()}")
    elif source == "wheel":
        environment.install(str(build_wheel(folder / "dist")))
    else:
        wheel = build_wheel(folder / "dist")
        environment.install(f"{wheel}[{','.join(EXTRAS)}]", *floors(), "pytest", "hypothesis")
    require_every_file(environment)
    if "torch==" in environment.python("-m", "pip", "freeze"):
        sys.exit("Error: torch was installed.")
    for arguments in (*readme_commands(), *map(str.split, JOBS)):
        environment.call(environment.bin / "jsim", *arguments)
    if source == "lowest":
        # Old releases warn of what their own dependencies have since deprecated.
        pytest = (environment.bin / "pytest", "-q", "-o", "filterwarnings=")
        print(
            environment.call(
                *pytest, *(str(next(ROOT.glob(f"tests/*/test_{name}.py"))) for name in TESTS), cwd=ROOT
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", choices=("wheel", "git", "lowest"))
    source = parser.parse_args().source
    with tempfile.TemporaryDirectory() as folder:
        check(source, Path(folder))
    print("Passed.")


if __name__ == "__main__":
    main()
