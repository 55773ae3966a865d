"""A legend in as few rows as fit, wherever it stands."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from jsim.plots.lettering import CHARACTER_IN, LINE_IN, literal, longest_line, wrapped

Key = tuple[Any, str]
"""What was drawn, and its name."""

_INSIDE = ("best", "upper left", "upper right", "lower left", "lower right")
PLACES = ("above", "below", "right", "none", *_INSIDE)

_KEY_IN, _AXIS_IN = 0.25, 0.36
_LOOK: dict[str, Any] = {
    "frameon": False,
    "fontsize": 7,
    "title_fontsize": 7,
    "borderaxespad": 0.2,
    "borderpad": 0.1,
    "columnspacing": 0.7,
    "handlelength": 1.5,
    "handletextpad": 0.3,
    "labelspacing": 0.2,
}


def of_axes(ax: Axes, keys: Sequence[Key], place: str, room_in: float, title: str) -> int:
    """Returns the lines that it adds to their height."""
    if place in _INSIDE:
        _legend(ax.legend, keys, 0, loc=place, frameon=True, edgecolor="none")
        return 0
    if place == "right":
        _legend(ax.legend, keys, 0, 16, loc="upper left", bbox_to_anchor=(1, 1))
        return 0
    under_axis = offset_copy(ax.transAxes, ax.figure.figure, y=-_AXIS_IN)
    anchor: dict[str, Any] = (
        {"loc": "lower right", "bbox_to_anchor": (1, 1), "title": title or None}
        if place == "above"
        else {"loc": "upper right", "bbox_to_anchor": (1, 0), "bbox_transform": under_axis}
    )
    box = _legend(ax.legend, keys, room_in, **anchor)
    return round(height_in(box) / LINE_IN) - len(title.splitlines())


def of_figure(figure: Any, keys: Sequence[Key], place: str) -> None:
    """Only a constrained layout makes room for one outside its panels."""
    sides = {"above": "upper center", "below": "lower center", "right": "right upper"}
    if place in _INSIDE or not figure.get_constrained_layout():
        loc = (sides | {"right": "center right", "best": "upper right"}).get(place, place)
    else:
        loc = f"outside {sides[place]}"
    _legend(figure.legend, keys, figure.get_figwidth() - 0.2 if place in ("above", "below") else 0, loc=loc)


def merged(keys: Iterable[Key]) -> list[Key]:
    """One for each name."""
    first: dict[str, Any] = {}
    for artist, name in keys:
        first.setdefault(name, artist)
    return [(artist, name) for name, artist in first.items()]


def height_in(box: Legend) -> float:
    return float(box.get_window_extent().height / box.figure.dpi)


def _legend(
    make: Callable[..., Legend], keys: Sequence[Key], room_in: float, letters: int = 44, **where: Any
) -> Legend:
    names = [wrapped(name, letters) for _, name in keys]
    widths = [_KEY_IN + CHARACTER_IN * longest_line(name) for name in names]
    columns = next((n for n in range(len(keys), 1, -1) if _width_in(widths, n) < room_in), 1)
    # matplotlib would drop a name that begins with an underscore
    box = make([artist for artist, _ in keys], ["x"] * len(keys), ncols=columns, **_LOOK | where)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)
    for key in box.legend_handles:
        if isinstance(key, Line2D):  # which may have been widened to show under another
            key.set(markersize=min(key.get_markersize(), 5), linewidth=min(key.get_linewidth(), 1.1))
    literal(box.get_title(), *box.get_texts())
    return box


def _width_in(widths: Sequence[float], columns: int) -> float:
    """matplotlib fills column by column, and the first ones take what is left over."""
    rows, longer = divmod(len(widths), columns)
    starts = [number * rows + min(number, longer) for number in range(columns + 1)]
    return sum(max(widths[starts[number] : starts[number + 1]]) for number in range(columns))
