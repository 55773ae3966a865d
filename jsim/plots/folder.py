"""Writing a result's figures, their data and its table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from jsim.errors import InputError
from jsim.plots import canvas
from jsim.plots.choice import Choice
from jsim.plots.study import Again, draw_study
from jsim.plots.tables import ENDINGS
from jsim.replacing import explained, folder_aside
from jsim.report.captions import sweep_settings
from jsim.report.study import study_notes, study_table
from jsim.report.tables import markdown_text, to_latex, to_markdown
from jsim.results.folders import FIGURES_INDEX, STUDY_FOLDER, drawn_from, move_in, plotted
from jsim.results.json_files import versions, write_json
from jsim.results.ownership import Written, locked
from jsim.results.paths import relative
from jsim.results.study import Panel, StudyData
from jsim.results.tables import columns_in, write_csv

FORMATS = ("pdf", "svg", "png")
FORMAT_VERSION = 1


def write_figures(
    choice: Choice,
    source: Path,
    out: Path,
    formats: Sequence[str],
    widths: Sequence[int],
    legend: str,
    on_done: Callable[[], None],
) -> list[Path]:
    """Only files that an earlier call wrote are replaced, and none until all are drawn.

    `source` is the result's folder.
    """
    names = [file for name in choice.figures for file in _pictures(name, widths, formats)]
    names += [f"{name}.csv" for name in choice.figures]
    names += [*(name + ending for name in choice.tables for ending in ENDINGS), "notes.md"]
    with locked(out, partial(_require_ours, names)) as folder, explained(out), folder_aside(folder) as aside:
        own_notes = {name: table.own_notes for name, table in choice.tables.items()}
        for name, columns in product(choice.figures, widths):
            ax = choice.figures[name](ax=canvas.new_axes(columns))
            canvas.place_legend(ax, legend)
            own_notes[name] = canvas.notes_of(ax, general=False)
            canvas.save(ax.figure, *(aside / file for file in _pictures(name, [columns], formats)))
            write_csv(aside / f"{name}.csv", columns_in(canvas.data_of(ax)))
            on_done()
        for name, table in choice.tables.items():
            table.save(*(aside / (name + ending) for ending in ENDINGS))
        write_csv(aside / "table.csv", columns_in(choice.tables["table"].data))  # which programs read
        _write_notes(aside, choice.notes, own_notes)
        earlier = set(plotted(folder)) - {FIGURES_INDEX}
        stale = _outdated(folder, aside, choice.figures) & earlier - set(names)
        index = {
            "files": sorted({*earlier, *names} - stale),
            "results": sorted({*drawn_from(folder), relative(folder.resolve(), str(source.absolute()))}),
        }
        write_json(aside / FIGURES_INDEX, versions(FORMAT_VERSION) | index)
        move_in([*names, FIGURES_INDEX], aside, folder, [folder / name for name in stale])
    return [out / name for name in names]


def _pictures(name: str, widths: Iterable[int], formats: Iterable[str]) -> list[str]:
    return [f"{name}-{columns}col.{ending}" for columns, ending in product(widths, formats)]


def _outdated(folder: Path, aside: Path, figures: Iterable[str]) -> set[str]:
    """The pictures, in any form, of figures whose data is about to change."""
    pictures = set[str]()
    for name in figures:
        if (old := folder / f"{name}.csv").exists() and old.read_bytes() != (aside / old.name).read_bytes():
            pictures.update(_pictures(name, canvas.WIDTHS_IN, FORMATS))
    return pictures


def _require_ours(names: Sequence[str], folder: Path) -> None:
    earlier, written = plotted(folder), Written(folder)
    for name in (*names, FIGURES_INDEX):
        if name not in earlier and (folder / name).exists():
            written.require_unchanged(name)
            raise InputError(f"{folder / name} exists, and jsim plot did not write it. Choose another --out.")


def write_study(study: StudyData, panels: Sequence[Panel], out: Path, again: Again) -> None:
    figure, data = draw_study(study, panels, again)
    table, settings = study_table(study), sweep_settings(study.sweep.manifest, study.sweep.summaries)
    panels_drawn = [ax for ax in figure.axes if canvas.is_drawn(ax)]
    own_notes = {f"panel {n}": canvas.notes_of(ax, general=False) for n, ax in enumerate(panels_drawn, 1)}
    with STUDY_FOLDER.writing(out) as aside:
        canvas.save(figure, *(aside / f"figure.{ending}" for ending in FORMATS))
        write_csv(aside / "figure.csv", columns_in(data))
        write_csv(aside / "table.csv", study.columns())
        (aside / "table.md").write_text(to_markdown(table), encoding="utf-8")
        (aside / "table.tex").write_text(to_latex(table), encoding="utf-8")
        _write_notes(aside, [*study_notes(study), *settings], own_notes)
        write_json(aside / STUDY_FOLDER.mark, study.summary)


def _write_notes(folder: Path, general: Iterable[str], own: Mapping[str, Sequence[str]]) -> None:
    """Those on all figures and tables, and then each one's own."""
    lines = [*dict.fromkeys(general), *(f"{name}: {' '.join(notes)}" for name, notes in own.items() if notes)]
    (folder / "notes.md").write_text(
        "".join(f"- {markdown_text(each)}\n" for each in lines), encoding="utf-8"
    )
