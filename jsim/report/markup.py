"""A view as HTML, for a page and for a notebook. All text passes through `Markup`, which escapes it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from markupsafe import Markup
from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from jsim.report.layout import Bullets, PointTable, table
from jsim.report.ledger import Key, LedgerBar
from jsim.report.phrases import percent

_JOIN = Markup().join
_STYLES = ("bold", "dim", "red")


def styles() -> Markup:
    """They apply only within the class `jsim`."""
    return Markup(Path(__file__).with_name("markup.css").read_text(encoding="utf-8"))


def for_notebook(view: RenderableType) -> str:
    """The further classes keep it from reading what stands between dollar signs as mathematics."""
    return str(
        Markup('<style>{}</style><div class="jsim tex2jax_ignore mathjax_ignore">{}</div>').format(
            styles(), block(view)
        )
    )


def block(part: RenderableType, but: str = "") -> Markup:
    """A line that is all bold is a heading. `but` is one to leave out, as it stands above already."""
    match part:
        case Group():
            return Markup("<div>{}</div>\n").format(
                _JOIN(block(each, but) for each in part.renderables if each)
            )
        case Bullets():
            return _wrapped("ul", (_wrapped("li", [_inline(each)]) for each in part.columns[-1].cells))
        case PointTable():
            return block(table(part.headings, part.rows, range(part.names)))
        case Table():
            return _table(part)
        case Columns():
            return _wrapped("p", map(_inline, part.renderables))
        case Text(style="bold"):
            return _wrapped("h3", [part.plain]) * (part.plain != but)
    return _wrapped("p", [_inline(part)])


def _wrapped(tag: str, parts: Iterable[str]) -> Markup:
    return Markup("<{0}>{1}</{0}>\n").format(tag, _JOIN(parts))


def _table(whole: Table) -> Markup:
    """One of figures scrolls by itself where it is too wide. One of words only folds."""
    kinds = ["figure" if column.justify == "right" else "words" for column in whole.columns]

    def row(tag: str, cells: Sequence[RenderableType]) -> Markup:
        cell = Markup('<{0} class="{1}">{2}</{0}>')
        return _wrapped("tr", (cell.format(tag, *x) for x in zip(kinds, map(_inline, cells), strict=True)))

    head = [row("th", [column.header for column in whole.columns])] * whole.show_header
    body = (row("td", cells) for cells in zip(*(column.cells for column in whole.columns), strict=True))
    return Markup('<div class="{}"><table>{}{}</table></div>\n').format(
        "figures" if "figure" in kinds else "facts", _wrapped("thead", head), _wrapped("tbody", body)
    )


def _inline(part: RenderableType) -> Markup:
    match part:
        case LedgerBar():
            return _bar(part.shares)
        case Key():
            return Markup('<span class="key"><span class="{0}"></span>{0}</span> ').format(part.state)
        case Text():
            edges = sorted({0, len(part), *(edge for span in part.spans for edge in span[:2])})
            return _JOIN(_styled(part, *each) for each in pairwise(edges))
        case str():
            return _JOIN([part])
    return block(part)


def _styled(whole: Text, start: int, end: int) -> str:
    given = [whole.style, *(span.style for span in whole.spans if span.start <= start < span.end)]
    words, classes = whole.plain[start:end], [x for x in _STYLES if x in " ".join(map(str, given)).split()]
    return Markup('<span class="{}">{}</span>').format(" ".join(classes), words) if classes else words


def _bar(shares: Mapping[str, float]) -> Markup:
    told = {state: f"{percent(share)} {state}" for state, share in shares.items() if share > 0}
    piece = Markup('<span class="{}" style="width:{:.2%}" title="{}"></span>')
    return Markup('<span class="bar" role="img" aria-label="{}">{}</span>').format(
        ", ".join(told.values()), _JOIN(piece.format(state, shares[state], x) for state, x in told.items())
    )
