"""A figure at a paper's size, with text that stays text, and the data that it was drawn from."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jsim.config.validation import require_known
from jsim.errors import InputError, file_errors
from jsim.plots import colour_scales, legends
from jsim.plots.legends import Key as Key
from jsim.plots.lettering import CHARACTER_IN, LINE_IN, literal
from jsim.plots.lettering import wrapped as wrapped
from jsim.report.phrases import printable

WIDTHS_IN = {1: 3.33, 2: 7.0}
"""A column and a page of the ACM and USENIX templates."""

_SETTINGS: Any = {
    "font.size": 8,
    "hatch.linewidth": 0.4,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "path",
    "svg.hashsalt": "jsim",
}
_PAPER: Any = _SETTINGS | {
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
}
_UNDATED = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}
_CAPTION_PT, _CAPTION_LETTERS = 6.5, 180
_MARGIN_IN, _PANEL_IN = 0.25, 2.0
_MOST_FOR_LEGEND = 0.2


class Drawn(NamedTuple):
    """What a figure shows."""

    data: pd.DataFrame
    general_notes: Callable[[], list[str]]
    """For its caption, on the runs behind it."""
    own_notes: Sequence[str] = ()
    """Those that no other figure of the runs need share."""


_drawn: WeakKeyDictionary[Axes, Drawn] = WeakKeyDictionary()
_keys: WeakKeyDictionary[Axes, Sequence[Key]] = WeakKeyDictionary()
_titles: WeakKeyDictionary[Axes, str] = WeakKeyDictionary()
_heights_in: WeakKeyDictionary[Axes, float] = WeakKeyDictionary()
"""Of the axes that we made: what the plot needs."""
_margins_in: WeakKeyDictionary[Axes, float] = WeakKeyDictionary()
"""And what its title and its legend need."""
_alone: WeakSet[Axes] = WeakSet()
"""Those that have a figure of ours to themselves."""


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Jupyter asks for this until pyplot has been used, and then draws the figure by itself."""
        with mpl.rc_context(_SETTINGS):
            self.savefig(image := io.BytesIO(), format="png", dpi=150)
        return image.getvalue()


def new_axes(columns: int = 1) -> Axes:
    """In a figure one or two columns wide, with type of 7 and 8 points. Its height suits the plot."""
    if columns not in WIDTHS_IN:
        raise InputError(f"columns must be 1 or 2, not {columns!r}.")
    with mpl.rc_context(_PAPER):
        ax = _Figure(figsize=(WIDTHS_IN[columns], 1.6 + 0.4 * columns), layout="constrained").add_subplot()
    ax.tick_params(labelsize=7)
    _heights_in[ax] = _root(ax).get_figheight()
    _alone.add(ax)
    return ax


def new_panels(wide: Sequence[bool]) -> list[Axes]:
    """In a figure two columns wide. A wide panel has a row to itself; the others share rows evenly."""
    rows: list[int] = []
    for is_wide, run in groupby(wide):
        count = len(list(run))
        across = 1 if is_wide else 2 if count in (2, 4) else 3
        rows += [min(across, count - done) for done in range(0, count, across)]
    with mpl.rc_context(_PAPER):
        figure = _Figure(figsize=(WIDTHS_IN[2], _PANEL_IN * len(rows)), layout="constrained")
        strips = figure.subfigures(len(rows), squeeze=False).ravel()
        panels = [
            ax for strip, n in zip(strips, rows, strict=True) for ax in strip.subplots(1, n, squeeze=False)[0]
        ]
    for ax in panels:
        ax.tick_params(labelsize=7)
        _heights_in[ax] = _PANEL_IN
    return panels


def data_of(ax: Axes) -> pd.DataFrame:
    """The numbers that one of this module's functions last drew on the axes."""
    return _drawn_on(ax).data


def notes_of(ax: Axes, *, general: bool = True) -> list[str]:
    """What its caption should say. Without `general`, only what other figures of the result need not."""
    drawn = _drawn_on(ax)
    return [*drawn.own_notes, *(drawn.general_notes() if general else ())]


def is_drawn(ax: Axes) -> bool:
    return ax in _drawn


def _drawn_on(ax: Axes) -> Drawn:
    if not is_drawn(ax):
        raise InputError("jsim.plots has drawn nothing on these axes.")
    return _drawn[ax]


def save(figure: Any, *paths: str | PathLike[str], dpi: int = 300) -> None:
    """As PDF, SVG or PNG, by each name's ending. A PDF embeds TrueType fonts; an SVG has outlines.

    None has a date, so the same figure gives the same bytes.
    """
    with file_errors(), mpl.rc_context(_SETTINGS), warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        for path in map(Path, paths):
            figure.savefig(path, dpi=dpi, metadata=_UNDATED.get(path.suffix))
    if _lacks_letters(raised):
        logging.getLogger("jsim").warning(
            "a label has letters that the font lacks. Set font.family in a matplotlibrc."
        )


@contextmanager
def drawing_for_a_browser() -> Iterator[Axes]:
    with mpl.rc_context(_PAPER), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(missing from|currently does not support)")
        yield new_axes()


def for_a_browser(figure: Any) -> tuple[bytes, str]:
    """As PNG, which is far smaller where there are hatches; or as SVG if the font lacks a letter, which the
    browser then finds. The second is the format."""
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        figure.savefig(content := io.BytesIO(), format="png", dpi=270)
        if not _lacks_letters(raised):
            return content.getvalue(), "png"
        mpl.rcParams["svg.fonttype"] = "none"
        figure.savefig(content := io.BytesIO(), format="svg", dpi=270, metadata=_UNDATED[".svg"])
        return content.getvalue(), "svg"


def _lacks_letters(raised: Iterable[warnings.WarningMessage]) -> bool:
    return any("missing from" in str(each.message) for each in raised)


@contextmanager
def drawing(ax: Axes | None, drawn: Drawn, height_in: float | None = None) -> Iterator[Axes]:
    """The caller's own axes keep their size and style."""
    ax = ax or new_axes()
    _drawn[ax] = drawn
    if height_in:
        ask_height(ax, height_in)
    with mpl.rc_context(_PAPER if ax in _heights_in else {}):
        yield ax


def ask_height(ax: Axes, height_in: float) -> None:
    if ax in _heights_in:
        _heights_in[ax] = height_in
        _fit(ax)


@contextmanager
def captioned(
    size_in: tuple[float, float], title: str, notes: Iterable[str], stem: Path | None
) -> Iterator[Figure]:
    """A figure that stands without a paper around it. With a `stem` it is then saved, as PNG and PDF."""
    lines = textwrap.wrap(printable(" ".join(notes)), _CAPTION_LETTERS)
    with mpl.rc_context(_PAPER):
        figure = _Figure(figsize=(size_in[0], size_in[1] + LINE_IN * len(lines)), layout="constrained")
        figure.suptitle(printable(title), fontweight="bold")
        figure.supxlabel("\n".join(lines), size=_CAPTION_PT)
        yield figure
    if stem:
        save(figure, stem.with_suffix(".png"), stem.with_suffix(".pdf"), dpi=150)


def whole_figure(ax: Axes) -> Any:
    """That of `new_panels`, finished: one legend, one scale of colours, and rows as tall as they need."""
    place_legend(figure := _root(ax))
    rows = [[each for each in strip.axes if each in _heights_in] for strip in figure.subfigs]
    heights = [max(_heights_in[each] + _margins_in.get(each, 0) for each in row) for row in rows]
    for row in rows:
        _name_rows_once(row)
    if rows:
        figure.subfigs[0]._subplotspec.get_gridspec().set_height_ratios(heights)
        figure.set_figheight(sum(heights) + sum(map(legends.height_in, figure.legends)))
    return figure


def _name_rows_once(panels: Sequence[Axes]) -> None:
    """Side by side, panels whose rows have the same names need them only on the left."""
    names = [[each.get_text() for each in ax.get_yticklabels() if ax.yaxis_inverted()] for ax in panels]
    for ax, (left, own) in zip(panels[1:], pairwise(names), strict=True):
        if own and own == left:
            ax.tick_params(labelleft=False)
            ax.set_ylabel("")


def _root(ax: Axes) -> Any:
    """The whole figure, if the axes are in a part of it."""
    return getattr(ax.figure, "figure", None) or ax.figure


def width_in(ax: Axes) -> float:
    """About what the axes have of their figure, with their labels."""
    spec = ax.get_subplotspec()
    share = len(spec.colspan) / spec.get_geometry()[1] if spec else 1
    return share * float(_root(ax).get_figwidth())


def label(ax: Axes, x: str, y: str) -> None:
    literal(ax.set_xlabel(x), ax.set_ylabel(y))


def ticks(set_ticks: Callable[..., Any], places: Iterable[float], texts: Sequence[str], **style: Any) -> None:
    set_ticks(list(places), list(texts), parse_math=False, usetex=False, **style)


def published(ax: Axes, places: Sequence[float], values: Sequence[float]) -> list[Key]:
    """Marks published figures, and returns their key, if there are any."""
    look: dict[str, Any] = {"ls": "none", "marker": "*", "ms": 7, "mfc": "w", "mec": "k", "mew": 0.6}
    return [(ax.plot(places, values, zorder=5, **look)[0], "published")] if len(values) else []


def legend(ax: Axes, keys: Sequence[Key], note: str = "") -> None:
    """Above the axes, where it hides nothing, and under a note on what they show."""
    _keys[ax], _titles[ax] = keys, note
    _place(ax, "above")


def place_legend(target: Any, place: str = "above") -> None:
    """Move the legend of axes: `above`, `below`, `right`, `none`, or inside, as `best` or `upper left`.

    Given a figure, its panels get one legend between them, and its heat maps one scale of colours.
    """
    require_known("place for a legend", legends.PLACES, place)
    for ax in [target] if isinstance(target, Axes) else target.axes:
        _keep_edited_title(ax)
    if isinstance(target, Axes):
        _drawn_on(target)
        _place(target, place)
        return
    panels = [ax for ax in target.axes if ax in _keys]
    keys = legends.merged(key for ax in panels for key in _keys[ax])
    for ax in panels:
        _place(ax, "none")
    for earlier in list(target.legends):
        earlier.remove()
    if keys and place != "none":
        legends.of_figure(target, keys, place)
    colour_scales.share(target.axes)


def _keep_edited_title(ax: Axes) -> None:
    title = box.get_title().get_text() if (box := ax.get_legend()) else ""
    if title and ax in _titles and "".join(title.split()) != "".join(printable(_titles[ax]).split()):
        _titles[ax] = title.replace("\n", " ")


def _place(ax: Axes, place: str) -> None:
    """The note is the title of a legend that stands above, and else the title of the axes."""
    if earlier := ax.get_legend():
        earlier.remove()
    keys, room_in = (
        _keys.get(ax, ()),
        _room_in(ax),
    )
    note = wrapped(_titles.get(ax, ""), int(room_in / CHARACTER_IN))
    is_heading = bool(keys) and place == "above"
    if note:
        literal(ax.set_title("" if is_heading else note, size=7))
    lines = len(note.splitlines())
    if keys and place != "none":
        lines += legends.of_axes(ax, keys, place, room_in, note * is_heading)
    _margins_in[ax] = LINE_IN * lines
    _fit(ax)


def _room_in(ax: Axes) -> float:
    """For a legend. It ends where the axes do, and in a figure of their own may reach over their labels."""
    has_column_beside = bool(ax.child_axes)
    return width_in(ax) - _MARGIN_IN * (1 + (ax not in _alone) + 2 * has_column_beside)


def _fit(ax: Axes) -> None:
    """A figure of ours grows with its legend, which takes nothing from the plot and stays a small part."""
    if ax in _alone:
        margin = _margins_in.get(ax, 0)
        _root(ax).set_figheight(max(_heights_in[ax] + margin, margin / _MOST_FOR_LEGEND))
