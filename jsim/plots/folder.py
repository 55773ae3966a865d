"""Writing a result's figures, their data and its table."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from jsim._version import __version__
from jsim.errors import InputError
from jsim.plots import canvas
from jsim.plots.choice import Choice
from jsim.plots.tables import markdown_text, table_of, to_latex, to_markdown
from jsim.results.files import Folder, read_json, write_csv, write_json

FORMATS = ("pdf", "svg", "png")
FORMAT_VERSION = 1

_INDEX = "figures.json"


def write_figures(
    choice: Choice, out: Path, formats: Sequence[str], widths: Sequence[int], on_done: Callable[[], None]
) -> list[Path]:
    """Only files that an earlier call wrote are replaced, and none until all are drawn."""
    pictures = {
        (name, columns): [f"{name}-{columns}col.{ending}" for ending in formats]
        for name in choice.figures
        for columns in widths
    }
    names = [
        *(file for files in pictures.values() for file in files),
        *(f"{name}.csv" for name in choice.figures),
    ]
    names += ["table.csv", "table.md", "table.tex", "notes.md"]
    folder = out.expanduser()
    earlier = (
        read_json(folder / _INDEX, FORMAT_VERSION).get("files", []) if (folder / _INDEX).exists() else []
    )
    for name in names:
        if name not in earlier and (folder / name).exists():
            raise InputError(f"{out / name} exists, and jsim plot did not write it. Choose another --out.")

    with Folder("folder of figures", (*names, _INDEX)).writing(out) as aside:
        for (name, columns), files in pictures.items():
            ax = choice.figures[name](ax=canvas.new_axes(columns))
            canvas.save(ax.figure, *(aside / file for file in files))
            _write_table(aside / f"{name}.csv", canvas.data_of(ax))
            on_done()
        table = table_of(choice.table, choice.axes, choice.baseline)
        notes = "".join(f"- {markdown_text(note)}\n" for note in choice.notes)
        _write_table(aside / "table.csv", choice.table)
        for name, text in (
            ("table.md", to_markdown(table)),
            ("table.tex", to_latex(table)),
            ("notes.md", notes),
        ):
            (aside / name).write_text(text, encoding="utf-8", errors="backslashreplace")
        stale = _outdated(folder, aside, choice.figures) & set(earlier) - set(names)
        versions = {"format_version": FORMAT_VERSION, "jsim_version": __version__}
        write_json(aside / _INDEX, versions | {"files": sorted({*earlier, *names} - stale)})
        for name in stale:
            (folder / name).unlink(missing_ok=True)
    return [out / name for name in names]


def _outdated(folder: Path, aside: Path, figures: Iterable[str]) -> set[str]:
    """The pictures, in any form, of figures whose data is about to change."""
    tables = {name: folder / f"{name}.csv" for name in figures}
    changed = (
        name
        for name, old in tables.items()
        if old.exists() and old.read_bytes() != (aside / old.name).read_bytes()
    )
    return {
        f"{name}-{columns}col.{ending}"
        for name in changed
        for columns in canvas.WIDTHS_IN
        for ending in FORMATS
    }


def _write_table(path: Path, data: pd.DataFrame) -> None:
    write_csv(path, {str(name): column.to_numpy() for name, column in data.items()})
