"""Each allocator's look and each state's, which are the same in every figure."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, cycle
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb

from jsim.allocators.plugins import split_label, split_settings
from jsim.report.phrases import LOSSES

Look = Mapping[str, Any]
"""Keywords of matplotlib's."""

_NEAR, _LEAST_HIDDEN, _DEEPEST = 0.02, 0.1, 2.5
"""Curves coincide if they are within that share of the plot's height, for that share of their length."""


def fill(colour: str, hatch: str = "") -> Look:
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "k", "lw": 0.3}


STATE_FILLS = {
    "needed": fill("#009e73"),
    "dead": fill("#d55e00", "////"),
    "padding": fill("#cc79a7", "\\\\\\\\"),
    "partial": fill("#f0e442"),
    "reserved": fill("#0072b2", "...."),
    "stranded": fill("#e69f00", "xxxx"),
    "cached": fill("#a6d5f2"),
    "free": fill("#f2f2f2"),
}
"""A colour of Okabe and Ito's, and a hatch that tells it from its neighbours in grey."""
HIT_FILLS = {"hit": fill("#404040"), "loaded from the host": fill("#808080")}
LOSS_FILLS = {
    loss: fill("#c8c8c8", hatch)
    for loss, hatch in zip(LOSSES, ("", "\\\\\\\\", "xxxx", "////", "....", "||||"), strict=True)
}


class Style(NamedTuple):
    colour: str
    marker: Any
    hatch: str
    line: Any = "-"

    @property
    def fill(self) -> Look:
        return fill(self.colour, self.hatch)

    @property
    def curve(self) -> Look:
        return {"color": self.colour, "ls": self.line, "marker": self.marker, "mec": "k", "mew": 0.3}


# Paul Tol's muted colours, which stay apart under the common kinds of colour blindness.
_ALLOCATORS = {
    "paged": Style("#cc6677", "o", "//////"),
    "gcd": Style("#ddcc77", "v", "\\\\\\\\\\\\"),
    "max": Style("#88ccee", "^", "------"),
    "jenga": Style("#332288", "s", ""),
    "vattention": Style("#882255", "P", "||||||"),
    "marconi": Style("#117733", "X", "++++"),
    "vllm": Style("#44aa99", "D", "......"),
    "static": Style("#999933", "<", "xxxxxx"),
    "reserve": Style("#aa4499", ">", "oooo"),
    "slab": Style("#cc3311", "h", "\\\\.."),
    "ideal": Style("#999999", "*", "***", ":"),
}
_ROUTERS = {
    "round-robin": Style("#999999", "o", ""),
    "random": Style("#ddcc77", "v", "......"),
    "least-loaded": Style("#44aa99", "^", "------"),
    "session": Style("#aa4499", "P", "||||||"),
    "prefix": Style("#cc6677", "D", "//////"),
    "kv-aware": Style("#332288", "s", ""),
}
_PLUGIN_COLOURS = ("#ee7733", "#0077bb", "#555555", "#ee3377", "#66cc33", "#8c510a", "#00ccee", "#bb99ff")
_VARIANTS = (
    ("p", "///...", "--"),
    ((3, 1, 0), "\\\\\\---", "-."),
    ("d", "xxx", (0, (5, 1))),
    ((5, 1, 180), "|||...", (0, (1, 1))),
    ("8", "OOO", (0, (3, 1, 1, 1, 1, 1))),
    ((4, 1, 0), "///---", (0, (2, 2))),
    ((6, 1, 0), "...", (0, (6, 2))),
)
_SHADES = (("w", 0.5), ("k", 0.45), ("w", 0.75), ("w", 0.27), ("k", 0.7), ("k", 0.22))
"""What is mixed in, and how much of it. The first are the easiest to tell from the colour itself."""


def allocator_styles(allocs: Iterable[str]) -> dict[str, Style]:
    """Of all the allocators of a result, so that each looks the same in all of its figures.

    A colour follows from the allocator's name, whatever its label and settings. Only where a result has one
    name several times do the others take shades of it, with markers, hatches and dashes of their own.
    """
    namesakes = defaultdict(list)
    for alloc in sorted(allocs := list(allocs), key=split_label):
        namesakes[split_settings(alloc)[0]].append(alloc)
    styles, variants, spare = {}, cycle(_VARIANTS), list[str]()
    for name, (first, *others) in namesakes.items():
        if not (style := (_ALLOCATORS | _ROUTERS).get(name)):
            spare = spare or list(_PLUGIN_COLOURS)
            style = Style(_colour_among(spare, PurePath(name).name), *next(variants))
        styles[first] = style
        for number, alloc in enumerate(others):
            styles[alloc] = Style(_shade(style.colour, number), *next(variants))
    return {alloc: styles[alloc] for alloc in allocs}


def _colour_among(spare: list[str], name: str) -> str:
    """A plug-in's own, or the next that is still spare. It is then taken."""
    luck = zlib.crc32(name.encode(errors="replace")) % len(_PLUGIN_COLOURS)
    colour = next(each for each in _PLUGIN_COLOURS[luck:] + _PLUGIN_COLOURS if each in spare)
    spare.remove(colour)
    return colour


def _shade(colour: str, number: int) -> str:
    turn, place = divmod(number, len(_SHADES))
    other, share = _SHADES[place]
    mixed = np.average([to_rgb(colour), to_rgb(other)], 0, [1 - (share := share * 0.85**turn), share])
    return to_hex(tuple(mixed))


def layered(curves: Sequence[tuple[Any, Any]], ax: Axes) -> list[Look]:
    """For curves in the order of drawing, on axes whose height is settled. One that a later one would hide
    is wider, and shows around it."""
    scale = ax.yaxis.get_transform()
    curves = [(x, scale.transform(np.asarray(y, float))) for x, y in curves]
    near = _NEAR * np.ptp(scale.transform(np.array(ax.get_ylim())))
    depths = [0] * len(curves)
    for under, over in reversed(list(combinations(range(len(curves)), 2))):
        if _coincide(curves[under], curves[over], near):
            depths[under] = max(depths[under], depths[over] + 1)
    step = min(1.0, _DEEPEST / max([1, *depths]))
    return [{"lw": 1 + 0.8 * step * depth, "ms": 3.6 + 1.3 * step * depth} for depth in depths]


def _coincide(one: tuple[Any, Any], other: tuple[Any, Any], near: float) -> bool:
    if not (len(one[0]) and len(other[0])):
        return False
    is_near = np.abs(np.interp(one[0], *other, left=np.nan, right=np.nan) - np.asarray(one[1])) <= near
    stretches = is_near[1:] & is_near[:-1] if len(is_near) > 1 else is_near
    return bool(stretches.mean() > _LEAST_HIDDEN)
