"""What views are made of. Any string may hold a user's text, so none is read as markup or sent raw.

Rich prints them, and `markup` makes HTML of them.
"""

import io
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from jsim.report.phrases import printable

Row = Iterable[RenderableType]

_GAP = "  "
_MOST_PROSE = 98
"""The longest line of running text, however wide the terminal is."""


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def bold(words: str) -> Text:
    return text(words, "bold")


def _literal(part: RenderableType, style: str = "") -> RenderableType:
    return text(part, style) if isinstance(part, str) else part


def lines(parts: Row, style: str = "") -> Group:
    """One under another, without those that are empty."""
    return Group(*(_literal(part, style) for part in parts if part))


def view(*paragraphs: RenderableType) -> Group:
    """With a blank line between them, and without those that are empty."""
    shown = (each for each in paragraphs if (each.renderables if isinstance(each, Group) else each))
    return Group(*[part for each in shown for part in ("", _literal(each))][1:])


def table(headings: Sequence[str], rows: Iterable[Row], left: Container[int] = (0,), width: int = 0) -> Table:
    """The columns whose numbers are in `left` hold words, and fold. Figures are at least `width` wide."""
    whole = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for number, heading in enumerate(headings):
        if number in left:
            whole.add_column(text(heading), overflow="fold")
        else:
            whole.add_column(text(heading), justify="right", no_wrap=True, min_width=width)
    for row in rows:
        whole.add_row(*map(_literal, row))
    return whole


@dataclass(frozen=True)
class PointTable:
    """A table whose first `axes` columns name a point. If it is too wide, each point gets a line of its own:

    window  pool    hits              hits
    1,024   8 GiB   5.0%        window 1,024, pool 8 GiB
                                      5.0%
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    axes: int
    names: int
    """How many columns on the left are words, and not figures."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        columns = zip_longest(self.headings, *self.rows, fillvalue="")
        widths = [max(text(cell).cell_len for cell in column) for column in columns]
        if sum(widths) + len(_GAP) * (len(widths) - 1) <= options.max_width or not self.axes:
            yield table(self.headings, self.rows, range(self.names))
            return
        yield self._after_the_point(self.headings, widths, "bold")
        for point, rows in groupby(self.rows, lambda row: row[: self.axes]):
            pairs = zip(self.headings, point, strict=False)
            yield lines([", ".join(f"{axis} {value}".strip() for axis, value in pairs if value)])
            yield from (self._after_the_point(row, widths) for row in rows)

    def _after_the_point(self, row: Sequence[str], widths: Sequence[int], style: str = "") -> Text:
        cells = [text(each, style) for each in row]
        for number, cell in enumerate(cells):
            cell.align("left" if number < self.names else "right", widths[number])
        return Text(_GAP).join([Text(), *cells[self.axes :]])


def facts(values: Mapping[str, RenderableType | None]) -> Table:
    """Each that is not empty, beside its label."""
    return table(("", ""), ((bold(label), each) for label, each in values.items() if each), left=(0, 1))


class Bullets(Table):
    """A list, whose last column has the paragraphs."""


def bullets(paragraphs: Iterable[str]) -> Table:
    """Each that is not empty, wrapped beside its dash."""
    whole = Bullets.grid(Column(no_wrap=True), Column(overflow="fold", max_width=_MOST_PROSE), padding=(0, 1))
    for each in filter(None, paragraphs):
        whole.add_row("-", text(each))
    return whole


def section(title: str, body: Table) -> Group:
    """Empty if its table is."""
    return lines([bold(title), body] if body.rows else ())


def plain_text(whole: RenderableType) -> str:
    written = io.StringIO()
    Console(file=written, width=80, color_system=None, force_jupyter=False).print(whole)
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())
