"""The colours of heat maps. In one figure, a colour stands for one value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm, Normalize
from matplotlib.text import Text

from jsim.plots.lettering import literal, wrapped
from jsim.plots.units import LEAST_RATIO, format_metric
from jsim.report.words import Quantity

_DIVERGING, _SEQUENTIAL = ("RdBu", "PRGn", "BrBG"), ("cividis", "magma", "Greens")
"""The later ones are for a figure that maps several quantities."""
_LUMINANCE = (0.3, 0.59, 0.11, 0)


class Painted(NamedTuple):
    quantity: Quantity
    values: Sequence[float]
    """That the scale must cover."""
    mesh: QuadMesh
    texts: Sequence[tuple[Text, float]]
    """In the cells, with their values."""


_maps: WeakKeyDictionary[Axes, Painted] = WeakKeyDictionary()


def paint(ax: Axes, painted: Painted) -> None:
    _maps[ax] = painted
    share([ax])


def share(axes: Iterable[Axes]) -> None:
    """Maps of one quantity get one scale, whose bar stands beside the last of them."""
    by_quantity = defaultdict(list)
    for ax in (ax for ax in axes if ax in _maps):
        by_quantity[_maps[ax].quantity].append(ax)
    for number, (quantity, own) in enumerate(by_quantity.items()):
        scale = _scale(quantity, [value for ax in own for value in _maps[ax].values])
        palettes = _DIVERGING if quantity.is_ratio else _SEQUENTIAL
        for ax in own:
            _colour(_maps[ax], scale, palettes[number % len(palettes)])
        _bar(own[-1])


def _scale(quantity: Quantity, values: Sequence[float]) -> Normalize:
    """A ratio's is centred on 1, with half as far from it as twice."""
    if not quantity.is_ratio:
        return Normalize(min(values, default=0), max(values, default=0))
    furthest = max([LEAST_RATIO, *(max(value, 1 / value) for value in values if value > 0)])
    return LogNorm(1 / furthest, furthest)


def _colour(painted: Painted, scale: Normalize, palette: str) -> None:
    if bar := painted.mesh.colorbar:
        bar.remove()
    painted.mesh.set(norm=scale, cmap=palette)
    for text, value in painted.texts:
        is_dark = np.dot(painted.mesh.to_rgba(np.array([value]))[0], _LUMINANCE) < 0.53
        text.set_color("w" if is_dark and not np.isnan(value) else "k")


def _bar(ax: Axes) -> None:
    quantity, _, mesh, _ = _maps[ax]
    bar = ax.figure.colorbar(mesh, ax=ax, aspect=14, pad=0.02)
    format_metric(bar.ax.yaxis, quantity)
    bar.ax.tick_params(labelsize=ax.get_xticklabels()[0].get_fontsize())
    literal(bar.ax.set_ylabel(wrapped(quantity.label, 24), size=ax.xaxis.label.get_fontsize()))
