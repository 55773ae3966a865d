"""The pages of docs/reference/. Each module here yields the Markdown blocks of the page that has its name."""

from pathlib import Path

from reference import (
    allocators,
    commands,
    gpus,
    models,
    options,
    python,
    releases,
    routers,
    studies,
    workloads,
)

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
COMMAND = "python scripts/write_reference.py"

_MODULES = (commands, options, python, allocators, routers, workloads, models, gpus, releases, studies)


def pages() -> dict[Path, str]:
    """The text that each should have."""
    notice = f"<!-- Written from the code by `{COMMAND}`. Change the code, and not this page. -->"
    return {
        FOLDER / f"{module.__name__.rpartition('.')[2]}.md": "\n\n".join(
            filter(None, [notice, *module.page()])
        )
        + "\n"
        for module in _MODULES
    }
