"""The memory ledger as a bar of glyphs."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text


class _Look(NamedTuple):
    """Each state has a glyph of its own, so that the bar reads without colour too."""

    colour: str
    glyph: str
    ascii_glyph: str
    meaning: str


LOOKS = {
    "needed": _Look("green", "█", "#", "held, and a layer will read it"),
    "dead": _Look("red", "▒", "x", "held, and no layer will read it"),
    "padding": _Look("magenta", "▚", "p", "added to reach a common size"),
    "partial": _Look("yellow", "▌", "/", "the unfilled end of a last page"),
    "reserved": _Look("cyan", "▀", "r", "set aside ahead of use"),
    "stranded": _Look("bright_red", "▄", "s", "empty, but out of other layers' reach"),
    "cached": _Look("blue", "░", "c", "a prefix that no running request uses"),
    "free": _Look("bright_black", "·", ".", "available to anyone"),
}


@dataclass(frozen=True)
class LedgerBar:
    """As wide as there is room for, up to `width`."""

    shares: Mapping[str, float]
    width: int

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, self.width)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, bar = min(self.width, options.max_width), Text()
        sums = accumulate(self.shares.values(), initial=0.0)
        edges = [round(width * min(max(each, 0), 1)) for each in sums]
        for state, (left, right) in zip(self.shares, pairwise(edges), strict=True):
            look = LOOKS[state]
            bar.append((look.ascii_glyph if options.ascii_only else look.glyph) * (right - left), look.colour)
        yield bar


@dataclass(frozen=True)
class Key:
    """A state's glyph and its name."""

    state: str

    def __rich__(self) -> Table:
        pair = Table.grid(padding=(0, 1))
        pair.add_row(LedgerBar({self.state: 1}, 1), self.state)
        return pair
